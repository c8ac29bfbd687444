"""The catalog: every usable clip under DATA with its shape, content hash, labels and split."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from onetake.config.schema import DataSettings
from onetake.data.catalog import describing
from onetake.data.catalog.gathering import AS_RELEASED, Gathered, gather, no_clip
from onetake.data.catalog.not_clips import MASK, not_clips
from onetake.data.catalog.probe_index import Probed, ProbeIndex
from onetake.data.catalog.probing import probe_clips
from onetake.data.labels.captions import FIRST_OF_LIST, first_of_list
from onetake.data.labels.matching import Labelling, label_from
from onetake.data.labels.splits import Split
from onetake.data.labels.stored_copy import COPY, CopiedRow, LabelCopy
from onetake.data.names import file_of
from onetake.data.wording import about_clips, counted, listed
from onetake.media import ClipInfo, Skipped, Source
from onetake.media.clip import LONG_STEP, RATE_DOUBTS
from onetake.media.masks import MaskFile
from onetake.media.text.blanking import blanked

_RATE_FROM_LABELS = "timed by the rate among the labels"


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # posix, relative to DATA, unique; `file.nii#0` for one of several clips in a file
    source: Source
    info: ClipInfo
    digest: str  # of the content, so a renamed clip keeps it
    labels: dict[str, float | str | None]
    split: Split
    group: str = ""  # the clips of one stay on one side of a split that is drawn
    mask: str | None = None  # named like a clip
    mask_file: MaskFile | None = None  # None if that mask is excluded
    caption: str | None = None
    caption_rule: str | None = None  # how it was found, if earlier releases did not find it so


@dataclass(frozen=True)
class Catalog:
    entries: list[Entry]
    skipped: list[Skipped]
    notes: list[str]  # what the user should look into
    explanations: list[str] = field(default_factory=list)  # how the folder was understood
    kept: LabelCopy = field(default_factory=LabelCopy)
    unread: Collection[str] = ()  # for want of time; their `info` is another clip's

    @property
    def clips(self) -> list[Entry]:
        """As a folder of latents calls its own."""
        return self.entries


def build_catalog(
    path: Path | str,
    *,
    columns: Sequence[str] | None = None,
    index: Path | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    labels: Path | str | None = None,
    kept: LabelCopy | None = None,
    earlier: Mapping[str, Split] | None = {},
    seconds: float = math.inf,
    **settings: Any,
) -> Catalog:
    """Find, probe and label the clips. `settings` are the other fields of `DataSettings`.

    `index` is a file in which probes are kept for the next call. `kept` serves if its tables are gone.
    `earlier` holds the splits that stay, by name or digest; None draws them as earlier releases did.
    `seconds` limits the probing.
    """
    path = Path(path).absolute()
    data = DataSettings(labels=str(labels) if labels else None, **settings)
    root, kept = path if path.is_dir() else path.parent, kept or LabelCopy()
    lost = kept.lost(root, [Path(table) for table in (data.labels, *data.joined_labels) if table])
    memory = ProbeIndex(index, root)
    found = gather(path, data, columns, memory.peek, kept.as_tables() if lost else None)
    label = partial(
        label_from,
        sources=found.sources,
        columns=[] if lost else columns,
        group=None if lost else data.group,
        val_fraction=data.val_fraction,
        fold=data.fold,
        caption=None if lost else data.caption,
        unknown=data.unknown,
    )
    if data.use_layout:  # before any decoding, so that a slip in a table does not cost an hour
        label(list(found.named), strict=False)

    probed, unreadable = probe_clips(found.named, memory, data, on_progress, seconds)
    whole = {name: each.info for name, each in probed.items()}
    left_out, overruled = _left_out(data, whole, found)
    skipped = sorted([*found.skipped, *unreadable, *_by_file(left_out, whole)], key=lambda file: file.path)
    if not (names := [name for name in probed if name not in left_out]):
        raise no_clip(path, skipped)

    stays = None if earlier is None else [earlier.get(probed[n].digest) or earlier.get(n) for n in names]
    labelling = label(names, earlier=stays)
    if lost:
        labelling = _as_kept(labelling, names, kept, columns or ())
        labelling.notes.append(
            f"{listed(lost)} is gone, so {COPY} of the labels is used. --labels gives others."
        )
    pairing = found.pairing
    in_tables = zip(names, labelling.masks, strict=True)
    masks = {name: pairing.listing.named(file) for name, file in in_tables if file}
    masks |= {name: pairing.masks[name] for name in names if name in pairing.masks}
    mask_files, mask_notes = pairing.mask_files(masks, whole)
    if masks and (bare := [name for name in names if name not in masks]):
        mask_notes.append(counted("clip", "without a mask", bare))
    entries, rows, of_lists = [], {}, []
    for at, name in enumerate(names):
        own, split, group = labelling.labels[at], labelling.splits[at], labelling.groups[at]
        cell, rate, mask = labelling.captions[at], labelling.rates[at], labelling.masks[at]
        rows[name] = CopiedRow(split=split, group=group, labels=own, caption=cell, fps=rate, mask=mask)
        caption = found.captions.texts.get(name, first_of_list(cell) if cell else None)
        if is_list := cell and caption != cell:
            of_lists.append(name)
        info = _as_used(probed[name], data, rate)
        entry = Entry(
            *(name, found.named[name], info, probed[name].digest, own, split, group),
            mask=pairing.shown_name(name, masks[name]) if name in masks else None,
            mask_file=mask_files.get(name),
            caption=caption,
            caption_rule=FIRST_OF_LIST if is_list else found.captions.rules.get(name),
        )
        entries.append(entry)

    infos = {entry.name: entry.info for entry in entries}
    explanations = [
        *found.explanations,
        *describing.explanations(infos, found.named),
        *labelling.explanations,
    ]
    if of_lists:
        explanations.append(counted("clip", "with a list of captions, of which the first is used", of_lists))
    notes = [*found.notes, *overruled, *labelling.notes, *mask_notes]
    notes += describing.doubts(infos, found.named, is_cropped=bool(data.crop or data.auto_crop))
    tables = kept.tables if lost else [link.name for link in found.sources.tables.links]
    kept = LabelCopy(tables=tables, rows=rows)
    return Catalog(entries, skipped, notes, explanations, kept, {n for n in names if not probed[n].stamp})


def _as_kept(found: Labelling, names: Sequence[str], kept: LabelCopy, columns: Sequence[str]) -> Labelling:
    new = zip(names, found.splits, found.groups, strict=True)
    rows = [kept.rows.get(name) or CopiedRow(split=split, group=group) for name, split, group in new]
    labels = [{column: row.labels.get(column) for column in columns} for row in rows]
    return replace(found, labels=labels, groups=[r.group for r in rows], captions=[r.caption for r in rows])


def _as_used(probed: Probed, data: DataSettings, labelled_rate: float | None) -> ClipInfo:
    info = probed.scan if data.auto_crop and probed.scan else probed.info
    if data.blanks_text:
        info = blanked(info, probed.text or (), data.crop)
    if labelled_rate and (not info.fps or LONG_STEP in info.doubts) and info.frames > 1:
        doubts = tuple(doubt for doubt in info.doubts if doubt not in RATE_DOUBTS)
        decoding_rules = (*info.decoding_rules, _RATE_FROM_LABELS)
        return replace(info, fps=labelled_rate, decoding_rules=decoding_rules, doubts=doubts)
    return info


def _left_out(
    data: DataSettings, infos: Mapping[str, ClipInfo], found: Gathered
) -> tuple[dict[str, str], list[str]]:
    """What decodes but is no clip, with the reason; and a note if the settings keep such files."""
    judged = not_clips(infos, found.named, found.sources.tables.listed)
    if not judged or (data.use_layout and not data.include):
        return judged, []
    cause = "--include names them" if data.use_layout else AS_RELEASED
    kinds = "masks" if set(judged.values()) == {MASK} else "masks, stills or volumes beside the cines"
    doubt = f"These look like {kinds}, and are taken since {cause}. --exclude leaves them out."
    return {}, [about_clips(list(judged), doubt)]


def _by_file(reasons: Mapping[str, str], names: Collection[str]) -> list[Skipped]:
    """A file whose clips are all left out for one reason is named once."""
    verdicts: dict[str, set[str | None]] = {}
    for name in names:
        verdicts.setdefault(file_of(name), set()).add(reasons.get(name))
    found = {
        file_of(name) if len(verdicts[file_of(name)]) == 1 else name: why for name, why in reasons.items()
    }
    return [Skipped(name, why) for name, why in found.items()]
