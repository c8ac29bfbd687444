"""`seen.json`: every clip that a run's generator has trained on, whatever became of it in the data since."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from onetake.config.schema import RunConfig
from onetake.data.caches.frames import FrameCache
from onetake.data.caches.latents import LatentClip
from onetake.data.catalog import Entry
from onetake.data.windows import cache_key
from onetake.evaluation.real_clips import EarlierClip, RealClips
from onetake.pipeline.folder import read_json, validated
from onetake.system.storage import check_version, write_json

SEEN_FILE, SEEN_FORMAT_VERSION = "seen.json", 1


class SeenClip(BaseModel, frozen=True):
    name: str
    digest: str
    key: str | None = None  # of its frames in the cache
    cache: str | None = None  # the initial run's cache of frames, for a clip that only that run had


class Seen(BaseModel):
    format_version: int = SEEN_FORMAT_VERSION
    clips: list[SeenClip] = []
    initial: Literal["known", "unknown"] = "known"  # the clips of the model that it started from, if any
    is_late: bool = False  # this list was begun after some training, by the run or by its initial one

    @classmethod
    def read(cls, run: Path) -> "Seen | None":
        if not (path := run / SEEN_FILE).exists():
            return None
        content = read_json(path, cure := "Restore it, or remove it and have copies unknown.")
        check_version(content.get("format_version"), SEEN_FORMAT_VERSION, str(path))
        return validated(cls, content, path, cure)

    @classmethod
    def from_record(
        cls, recorded: Mapping[str, tuple[str, str]], clips: Sequence[Entry | LatentClip], config: RunConfig
    ) -> "Seen":
        """For a run without the file. Any clip of its last command counts, unless it is known as held out."""
        # As val or as test, since the table may have moved a clip from one to the other.
        held_out = {(c.digest, cache_key(c.labels, split)) for c in clips for split in ("val", "test")}
        seen = [
            SeenClip(name=name, digest=digests[0])
            for name, digests in recorded.items()
            if digests not in held_out
        ]
        return cls(clips=seen, initial="unknown" if config.init else "known", is_late=True)

    def write(self, run: Path) -> None:
        write_json(run / SEEN_FILE, self.model_dump(mode="json"))

    def with_clips(self, clips: Sequence[SeenClip]) -> "Seen":
        return self.model_copy(update={"clips": list(dict.fromkeys([*self.clips, *clips]))})

    def handed_on(self, frames: FrameCache) -> "Seen":
        """For a run that starts from this one, whose cache is `frames`."""
        folder = str(frames.folder.absolute())
        clips = [clip.model_copy(update={"cache": clip.cache or folder}) for clip in self.clips]
        return self.model_copy(update={"clips": clips})

    def applied_to(self, real: RealClips) -> RealClips:
        """Correct the split: a clip that was ever trained on is not held out, and nor is its group."""
        digests = {clip.digest for clip in self.clips}
        names = {clip.name for clip in self.clips if clip.cache is None}
        trained = [clip.entry for clip in real.clips if clip.entry.digest in digests]
        groups = {entry.group for entry in trained if entry.group}
        clips = [
            replace(clip, entry=replace(clip.entry, split="train")) if clip.entry.digest in digests else clip
            for clip in real.clips
            if clip.entry.split == "train"
            or clip.entry.digest in digests
            or not (clip.entry.name in names or clip.entry.group in groups)
        ]
        spent = len(real.split("val", "test")) - sum(clip.entry.split != "train" for clip in clips)
        earlier, lost = self.find_earlier(real)
        return replace(
            real,
            clips=clips,
            no_longer_unseen=spent,
            earlier=earlier,
            unsearchable=[*self._unsearchable(len(lost))],
            has_whole_history=not self.is_late,
        )

    def find_earlier(self, real: RealClips) -> tuple[list[EarlierClip], list[SeenClip]]:
        """What was seen other than as it is in the data now, and the clips that are nowhere to be found."""
        keys_in = cache(lambda folder: FrameCache(folder).keys())
        present, found = {clip.key for clip in real.clips}, {clip.entry.digest for clip in real.clips}
        earlier = {}
        for clip in self.clips:
            folder = Path(clip.cache) if clip.cache else real.cache.folder
            if clip.key and clip.key not in present and clip.key in keys_in(folder):
                earlier[clip.key] = EarlierClip(clip.name, FrameCache(folder), clip.key)
                found.add(clip.digest)
        return list(earlier.values()), [*{c.digest: c for c in self.clips if c.digest not in found}.values()]

    def _unsearchable(self, lost: int) -> Iterator[str]:
        if lost:
            yield f"The model was also trained on clips that are in neither the data nor a cache ({lost:,})."
        if self.initial == "unknown":
            yield "The model started from another, whose training clips are not known."
