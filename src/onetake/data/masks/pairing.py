"""Pair clips with their masks, by `--masks` or by a table's column, and match the masks' files to frames."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from onetake.data.labels.tables import TABLE_SUFFIXES
from onetake.data.masks.outlines import read_outlines
from onetake.data.masks.patterns import Listing, MaskPaths, by_pattern
from onetake.data.names import file_of, folder_of, stem_of
from onetake.data.wording import about_clips, counted
from onetake.errors import DataError
from onetake.media import ClipInfo, Skipped, Source
from onetake.media.clip import SEGMENTATION
from onetake.media.finding.selection import Selection
from onetake.media.finding.sequences import natural_key
from onetake.media.masks import MaskFile, Outline, Part
from onetake.media.masks.files import segment_names
from onetake.media.readers import format_by_name
from onetake.system.storage import stamp

_DIGITS = re.compile(r"[0-9]+")
_FROM_ZERO = (
    "Nothing shows whether their masks count frames from 0 or from 1, and 0 is assumed. If it is 1, write "
    "--masks like 'masks/{stem}/{frame1}', or lower the numbers in the table."
)


def is_table(pattern: str | None) -> bool:
    return bool(pattern and "{" not in pattern and pattern.lower().endswith(TABLE_SUFFIXES))


def frame_files(source: Source, root: Path) -> list[str]:
    folder = source.path.parts[len(root.parts) :]
    return ["/".join((*folder, file)) for file in source.files]


class Pairing:
    """What is known of the masks before a clip is decoded."""

    def __init__(
        self,
        root: Path,
        sources: Mapping[str, Source],  # all that was found, the masks too
        skipped: Sequence[Skipped],
        selection: Selection,
        pattern: str | None,  # that of `--masks`
    ) -> None:
        self.root, self.sources, self.skipped, self.selection = root, sources, skipped, selection
        self.frames = {name: frame_files(source, root) for name, source in sources.items()}
        self.outlines: dict[str, list[Outline]] = {}
        self.explanations, self.notes = list[str](), list[str]()
        self.masks = self._find(pattern) if pattern else {}  # by clip

    @cached_property
    def listing(self) -> Listing:
        # DICOM's headers order a series, so it is one mask. Any other folder is a mask for each file.
        series = {name for name, source in self.sources.items() if source.files and source.format == "dicom"}
        loose = [frame for name, frames in self.frames.items() if name not in series for frame in frames]
        whole = [name for name, frames in self.frames.items() if name in series or not frames]
        files = [*whole, *loose, *(file.path for file in self.skipped)]
        folders: dict[str, dict[str, None]] = defaultdict(dict)
        for name in files:
            if folder_of(name) and format_by_name(file_of(name)):
                folders[folder_of(name)][file_of(name)] = None
        return Listing(files, {name: sorted(own, key=natural_key) for name, own in folders.items()})

    def _find(self, pattern: str) -> dict[str, MaskPaths]:
        if is_table(pattern):
            path = self.root / pattern if (self.root / pattern).exists() else Path(pattern)
            self.outlines, self.explanations, self.notes = read_outlines(path, list(self.sources))
            return {clip: MaskPaths(pattern, kind="outlines") for clip in self.outlines}
        if "{" not in pattern and (masks := self._by_references(Selection([pattern]))):
            return masks
        masks, example = by_pattern(pattern, self.frames, self.listing)
        if example:
            self.explanations.append(f"Masks are named for a part of their clips' names: {example}.")
        return masks

    def _by_references(self, wanted: Selection) -> dict[str, MaskPaths]:
        files = [
            f.path for f in self.skipped if f.reason == SEGMENTATION and not wanted.reason_against(f.path)
        ]
        if not files:
            return {}
        from onetake.media.masks.segmentation import referenced
        from onetake.media.readers.dicom import frames_of

        by_instance, found = defaultdict(list), {}
        for name in files:
            for uid in referenced(self.root / name):
                by_instance[uid].append(name)
        for clip, source in self.sources.items():
            with suppress(DataError):  # the probe gives the reason
                frames = frames_of(source) if source.format == "dicom" else ()
                uids = {each.header.get("SOPInstanceUID") for each in frames}
                if own := sorted({name for uid in uids for name in by_instance.get(uid, ())}):
                    found[clip] = MaskPaths(own[0], dict.fromkeys(own))
        if spare := sorted(set(files) - {name for named in found.values() for name in named.files}):
            self.notes.append(counted("DICOM segmentation", "whose frames refer to none of the clips", spare))
        if not found:
            raise DataError(f"{self.notes[-1]} Keep each with the files that it was drawn on.")
        return found

    def mask_files(
        self, masks: Mapping[str, MaskPaths], infos: Mapping[str, ClipInfo]
    ) -> tuple[dict[str, MaskFile], list[str]]:
        """For those clips whose masks are not excluded, and notes."""
        kept = {clip: self._included(named) for clip, named in masks.items()}
        kept = {clip: named for clip, named in kept.items() if named.files or named.kind == "outlines"}
        counted_frames = {clip: self._counted(clip, named, infos[clip]) for clip, named in kept.items()}
        counted_frames = {clip: numbers for clip, numbers in counted_frames.items() if numbers}
        has_zero = any(0 in numbers for numbers in counted_frames.values())
        has_last = any(infos[clip].frames in numbers for clip, numbers in counted_frames.items())
        first = int(has_last and not has_zero)
        is_open = counted_frames and not (has_zero or has_last)
        notes = [about_clips(list(counted_frames), _FROM_ZERO)] if is_open else []
        renumbered = _renumbered({file: self.root / file for named in kept.values() for file in named.files})
        found = {}
        for clip, named in kept.items():
            parts, outlines, fault = tuple[Part, ...](), tuple[Outline, ...](), ""
            try:
                parts = self._parts(clip, named, infos[clip], first)
                outlines = self._outlines(clip, infos[clip], first)
            except DataError as error:
                fault = str(error)
            pairs = next((renumbered[file] for file in named.files if file in renumbered), ())
            # Masks are read again if their files are touched, which costs less than hashing them each time.
            state = [(stamp(part.source.paths), part.source.index, part.frame) for part in parts]
            shapes = [(each.frame, each.number, each.points.tobytes()) for each in outlines]
            digest = hashlib.sha256(repr((state, shapes, pairs, fault)).encode()).hexdigest()[:32]
            found[clip] = MaskFile(digest, parts, outlines, pairs, fault)
        if lost := [named.name for clip, named in masks.items() if clip not in kept]:
            notes.append(counted("mask", "excluded, so that the clip trains without", lost))
        return found, notes

    def shown_name(self, clip: str, named: MaskPaths) -> str:
        own_slice = named.name + clip.removeprefix(file_of(clip))
        return own_slice if own_slice in self.sources else named.name

    def _included(self, named: MaskPaths) -> MaskPaths:
        files = {file: frame for file, frame in named.files.items() if not self.selection.excluded(file)}
        return MaskPaths(named.name, files, named.kind)

    def _counted(self, clip: str, named: MaskPaths, info: ClipInfo) -> Collection[int]:
        """The frames' numbers, where only those tell which frames are outlined."""
        if named.kind == "outlines":
            return {each.frame for each in self.outlines[clip]} - {-1}
        is_counted = named.kind == "folder" and len(named.files) != info.frames and not self._has_names(clip)
        return _counters(named.files) if is_counted else ()

    def _has_names(self, clip: str) -> bool:
        """Whether the names of its files count its frames."""
        return bool(self.frames[clip]) and self.sources[clip].format != "dicom"

    def _outlines(self, clip: str, info: ClipInfo, first: int) -> tuple[Outline, ...]:
        own = self.outlines.get(clip, ())
        if info.frames > 1 and any(each.frame == -1 for each in own):
            raise DataError("it does not say which frame is outlined; add a column named frame")
        return tuple(each._replace(frame=0 if each.frame == -1 else each.frame - first) for each in own)

    def _parts(self, clip: str, named: MaskPaths, info: ClipInfo, first: int) -> tuple[Part, ...]:
        files = named.files
        if named.kind == "folder":
            files = self._frames_in_folder(clip, list(files), info, first)
        for file, frame in files.items():
            if isinstance(frame, int) and not 0 <= frame < info.frames:
                raise DataError(f"{file} is of frame {frame}, from 0, and the clip has {info.frames}")
            if (path := self.root / file).is_symlink() and not path.exists():
                raise DataError(f"{file} is a broken link; restore what it points to")
        return tuple(Part(source, frame) for file, frame in files.items() for source in self._sources(file))

    def _sources(self, file: str) -> list[Source]:
        """DICOM's slices come in no order, so all are offered to each clip. Other files are opened whole."""
        if file in self.sources:
            return [self.sources[file]]
        slices = takewhile(self.sources.__contains__, (f"{file}#{index}" for index in count()))
        dicom = [self.sources[name] for name in slices if self.sources[name].format == "dicom"]
        return dicom or [Source(self.root / file)]

    def _frames_in_folder(
        self, clip: str, files: list[str], info: ClipInfo, first: int
    ) -> dict[str, int | str | None]:
        own = [frame.rpartition("/")[2] for frame in self.frames[clip]]
        keys: list[tuple[dict[Any, str], list[Any]]] = [
            ({stem_of(name): name for name in own}, [stem_of(file) for file in files])
        ]
        if self._has_names(clip):
            keys.append((dict(zip(_counters(own), own, strict=False)), _counters(files)))
        for frames, wanted in keys:
            if wanted and set(wanted) <= frames.keys():
                return {file: frames[key] for file, key in zip(files, wanted, strict=True)}
        numbers = _counters(files)
        if len(files) == info.frames and (numbers or info.frames == 1):
            return {file: at for at, file in enumerate(files)}
        if not numbers or self._has_names(clip):
            raise DataError("the names of its files do not tell their frames; number them as the clip's are")
        return {file: number - first for file, number in zip(files, numbers, strict=True)}


def _counters(names: Iterable[str]) -> list[int]:
    """The last number in their names that differs for all, or nothing."""
    numbers = [[int(each) for each in reversed(_DIGITS.findall(stem_of(name)))] for name in names]
    return next((list(each) for each in zip(*numbers, strict=False) if len(set(each)) == len(each)), [])


def _renumbered(paths: Mapping[str, Path]) -> dict[str, tuple[tuple[int, int], ...]]:
    """A tool numbers segments in the order of drawing, so one name may have other numbers in other files."""
    names = {}
    for file, path in sorted(paths.items()):
        with suppress(DataError):  # reading the mask gives the reason
            names[file] = {at: name.strip().casefold() for at, name in segment_names(path).items() if at}
    counts = Counter((name, number) for own in names.values() for number, name in own.items())
    if len({name for name, _ in counts}) == len(counts):
        return {}
    agreed: dict[str, int] = {}
    for (name, number), _ in counts.most_common():
        if name not in agreed:
            agreed[name] = max(agreed.values()) + 1 if number in agreed.values() else number
    pairs = {file: [(at, agreed[name]) for at, name in own.items()] for file, own in names.items()}
    return {file: tuple(own) for file, own in pairs.items() if any(old != new for old, new in own)}
