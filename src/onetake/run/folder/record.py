"""A run's folder: its config, and the record of what it was trained on."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import yaml
from pydantic import BaseModel, NonNegativeInt

from onetake.config.migration import current_spec, is_earlier
from onetake.config.schema import RUN_FORMAT_VERSION, RunConfig
from onetake.config.tree import read_tree
from onetake.data.caches.latents import LatentClip
from onetake.data.catalog import Entry
from onetake.data.labels.splits import Split
from onetake.data.labels.stored_copy import LabelCopy
from onetake.data.windows import cache_key
from onetake.data.wording import listed
from onetake.errors import DataError
from onetake.pipeline import ModelSpec
from onetake.pipeline.consistency import check_spec
from onetake.pipeline.folder import read_json, validated
from onetake.run.setup.settings import restore_or_restart
from onetake.system.storage import check_version, write_json, write_text

logger = logging.getLogger(__name__)

NAMED = 5
READING_RULES = 3  # raise it when the same files would give other clips, frames, labels or splits


def cache_folder(shared: str | None, run: Path) -> Path:
    return Path(shared) if shared else run / "cache"


def write_config(folder: Path, config: RunConfig) -> None:
    write_text(folder / "config.yaml", yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False))


def began_earlier(folder: Path) -> bool:
    """Whether a run was begun in an earlier format."""
    return any(folder.glob("config-v[0-9].yaml")) or is_earlier(read_tree(folder / "config.yaml"))


def keep_earlier_config(folder: Path, is_new: bool) -> None:
    """Before the present format replaces it, since it alone says how the run began."""
    path = folder / "config.yaml"
    if is_new or not is_earlier(tree := read_tree(path)):
        return
    kept = folder / f"config-v{tree['format_version']}.yaml"
    write_text(kept, path.read_text(encoding="utf-8"))
    logger.warning(
        "An earlier release began this run. It keeps its networks and continues with the present stages: "
        "the generator gets all the time that is left, and there is no finishing. Its first settings are "
        "kept in %s. For the present recipe, start a run with another --out.",
        kept,
    )


def clip_digests(clips: Iterable[Entry | LatentClip]) -> dict[str, tuple[str, str]]:
    """By name, digests of the content and of the labels and split."""
    return {clip.name: (clip.digest, cache_key(clip.labels, clip.split)) for clip in clips}


def decoding_rules_of(clips: Iterable[Entry | LatentClip]) -> dict[str, str]:
    """By name, the rules that give a clip other frames or another caption than the first release did."""
    entries = (clip for clip in clips if isinstance(clip, Entry))
    rules = {entry.name: filter(None, (*entry.info.decoding_rules, entry.caption_rule)) for entry in entries}
    return {name: text for name, own in rules.items() if (text := ", ".join(own))}


class Record(BaseModel):
    """`record.json`. The tokenizer and the spec are fixed once the generator starts."""

    format_version: int = RUN_FORMAT_VERSION
    clips: dict[str, tuple[str, str]] = {}  # from `clip_digests`
    decoding_rules: dict[str, str] = {}  # from `decoding_rules_of`
    mask_rules: dict[str, str] = {}  # by clip, what was done to place its mask and find its classes
    reading_rules: int = READING_RULES  # by which those were found
    encoder: str | None = None
    tokenizer: str | None = None
    tokenizer_revision: str | None = None  # of one from the Hub
    spec: ModelSpec | None = None
    kept: LabelCopy | None = None  # earlier releases kept none
    place: str | None = None  # the run's folder when its config was written
    made_with: list[dict[str, str]] = []  # each set of versions and hardware that has made an update
    # Only runs of format versions 1 and 2 have these.
    clusters: dict[str, NonNegativeInt] = {}  # by latent cache key
    finishing_start: str | None = None  # the digest of the generator that finishing began with
    finishing_network: str | None = None  # the pretrained network that it trained against, if it had one

    @classmethod
    def read(cls, folder: Path) -> "Record":
        path = folder / "record.json"
        if not path.exists():
            return cls()
        cure = restore_or_restart(folder)
        content = read_json(path, cure)
        check_version(content.get("format_version"), RUN_FORMAT_VERSION, str(path))
        spec = current_spec(content.get("spec"), content.pop("format_version"))
        earlier = {"reading_rules": 1, "decoding_rules": content.get("treatments", {})}
        record = validated(cls, earlier | content | {"spec": spec}, path, cure)
        if record.spec:
            check_spec(record.spec, path, cure)
        return record

    def write(self, folder: Path) -> None:
        write_json(folder / "record.json", self.model_dump(mode="json"))

    def notice_masks(self, rules: dict[str, str]) -> None:
        """Name the masks that are read in another way than when the run learned from them."""
        changed = defaultdict(list)
        for name, rule in rules.items():
            if self.spec and self.spec.masks and rule != self.mask_rules.get(name):
                changed[rule].append(name)
        for rule, names in changed.items():
            logger.warning("The masks of %s are read differently now: %s.", listed(names, NAMED), rule)
        self.mask_rules = rules

    def splits(self, at_first: Mapping[str, Split]) -> Mapping[str, Split] | None:
        """Those that stay, by a clip's name and by its digest. None if an earlier release drew them."""
        if not self.kept:
            return None if self.clips else at_first
        rows = self.kept.rows.items()
        return {key: row.split for name, row in rows for key in (name, *self.clips.get(name, ())[:1])}

    def notice_clips(self, found: Sequence[Entry | LatentClip], folder: Path) -> None:
        """Name what changed since the last command. Other data altogether is refused."""
        before, rules_before = self.clips, self.decoding_rules
        clips = self.clips = clip_digests(found)
        self.decoding_rules = decoding_rules_of(found)
        is_older, self.reading_rules = self.reading_rules < READING_RULES, READING_RULES
        if not before:
            return
        if not {content for content, _ in before.values()} & {content for content, _ in clips.values()}:
            regrouped = (
                " If the files are the same, this version of Onetake divides them into other clips: "
                f"it reads {listed(list(clips), NAMED)}, where the run had {listed(list(before), NAMED)}."
            )
            raise DataError(
                f"None of these clips is among those that {folder} was trained on.{regrouped * is_older} "
                f"Give another --out (with --init {folder} to start from its weights)."
            )
        kept = [name for name in clips if name in before]
        changes = {
            "added": [name for name in clips if name not in before],
            "removed": [name for name in before if name not in clips],
            "changed": [name for name in kept if clips[name][0] != before[name][0]],
            "relabelled or in another split": [name for name in kept if clips[name][1] != before[name][1]],
        }
        for name in kept:
            rules = self.decoding_rules.get(name)
            if clips[name][0] == before[name][0] and rules != rules_before.get(name):
                changes.setdefault(f"read by another rule: {rules or 'as stored'}", []).append(name)
        cause = "The data changed under this run"
        if is_older:
            cause = "This version of Onetake reads the data differently, or it changed under this run"
        for change, names in changes.items():
            if names:
                logger.warning("%s: %d %s (%s).", cause, len(names), change, listed(names, NAMED))
