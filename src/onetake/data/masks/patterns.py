"""Which files `--masks PATTERN` names for each clip. Only names are looked at."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Literal

from onetake.data.names import file_of, folder_of, stem_of, without_extension
from onetake.data.wording import listed
from onetake.errors import ConfigError, DataError

_FIELD = re.compile(r"\{(?:stem|frame[01])\}")
_FRAME = re.compile(r"\{frame([01])\}")
_DIGITS = re.compile(r"[0-9]+")
_FURTHER = re.compile(r"[-_. ]\(?[0-9]+\)?$")
_WORD_START = re.compile(r"(?<=[-_. ])(?=[^-_. ])|(?<=[^\W\d_])(?=\d)")
_WORD_END = re.compile(r"(?<=[^-_. ])(?=[-_. ])")
_MOST_WORDS = 3  # that are dropped from either end of a clip's name


@dataclass
class MaskPaths:
    """A clip's mask, by names relative to DATA."""

    name: str
    # Each file, and the frame that it outlines: all, one by its place from 0, or one by the name of its file.
    files: dict[str, int | str | None] = field(default_factory=dict)
    kind: Literal["files", "folder", "outlines"] = "files"  # a folder's files are yet to be given frames


class Listing:
    """Finds files and folders in any case, with or without their extensions."""

    def __init__(self, files: Iterable[str], folders: Mapping[str, list[str]]) -> None:
        self.files, self.folders = list(dict.fromkeys(map(file_of, files))), folders
        self._by_path = {name.lower(): name for name in folders}
        self._by_path |= {without_extension(name).lower(): name for name in reversed(self.files)}
        self._by_path |= {name.lower(): name for name in self.files}

    def named(self, name: str) -> MaskPaths:
        if name in self.folders:
            return MaskPaths(name, dict.fromkeys(self.folders[name]), "folder")
        return MaskPaths(name, {name: None})

    def find(self, pattern: str, clip: str, stem: str) -> MaskPaths | None:
        """The pattern starts at the clip's folder, or one above it."""
        folders, counted = folder_of(clip).split("/"), _FRAME.search(pattern)
        wanted = _FRAME.sub("\0", pattern.replace("\\", "/")).replace("{stem}", stem)
        for depth in range(len(folders), -1, -1):
            path = posixpath.normpath(posixpath.join(*folders[:depth], wanted)).lower()
            if counted and (frames := self._by_number.get(path)):
                return MaskPaths(min(frames), {name: at - int(counted[1]) for name, at in frames.items()})
            if (name := self._by_path.get(path)) and name != file_of(clip):
                found = self.named(name)
                # a_mask_1 adds an object to a_mask, but masks/a_1 is the mask of another clip.
                if found.kind == "files" and not without_extension(pattern).endswith("{stem}"):
                    found.files |= dict.fromkeys(self._further.get(without_extension(name), ()))
                return found
        return None

    @cached_property
    def _by_number(self) -> dict[str, dict[str, int]]:
        found: dict[str, dict[str, int]] = defaultdict(dict)
        for name in self.files:
            for path in {name.lower(), without_extension(name).lower()}:
                for number in _DIGITS.finditer(path):
                    found[f"{path[: number.start()]}\0{path[number.end() :]}"][name] = int(number[0])
        return found

    @cached_property
    def _further(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.files:
            if number := _FURTHER.search(path := without_extension(name)):
                found[path[: number.start()]].append(name)
        return found


def by_pattern(
    pattern: str, clips: Mapping[str, list[str]], listing: Listing
) -> tuple[dict[str, MaskPaths], str]:
    """Each clip's mask, and what was dropped from a name to find it. `clips` gives the files of frames."""
    if "{stem}" not in pattern or {"{", "}"} & set(_FIELD.sub("", pattern)):
        raise ConfigError(
            f"--masks '{pattern}' names no table of outlines and no DICOM segmentations, so it must hold "
            "{stem}, the clip's name without its extension, as in '{stem}_gt' or 'masks/{stem}'. Other "
            "braces can only be {frame0} or {frame1}: a frame's number, counted from 0 or from 1."
        )
    for before, after in sorted(product(range(_MOST_WORDS + 1), repeat=2), key=sum):
        found = dict(_shortened(pattern, clips, listing, before, after))
        masks = {file for named in found.values() for file in (named.name, *named.files)}
        best = {clip: named for clip, named in found.items() if file_of(clip) not in masks}
        best = {clip: named for clip, named in best.items() if masks.isdisjoint(clips[clip])}
        if best:
            break
    else:
        raise DataError(
            f"--masks '{pattern}' names no file for any clip, such as {next(iter(clips))}. {{stem}} is the "
            "clip's name without its extension, and the pattern starts at the clip's folder or one above it."
        )
    if not (before or after):
        return best, ""
    owners: dict[str, dict[str, None]] = defaultdict(dict)
    for clip, named in best.items():
        owners[named.name][file_of(clip)] = None
    for mask, files in owners.items():
        if len(files) > 1:
            raise DataError(
                f"--masks '{pattern}' fits only a part of the clips' names, and {mask} could then belong "
                f"to {listed(list(files), 3)}. Choose the clips with --include, or list the masks in a table."
            )
    return best, next(f"{clip} has {named.name}" for clip, named in best.items())


def _shortened(
    pattern: str, clips: Mapping[str, list[str]], listing: Listing, before: int, after: int
) -> Iterator[tuple[str, MaskPaths]]:
    """With so many words dropped from each name's start and end, as in img_001 or cine_001_0000."""

    def find(name: str) -> MaskPaths | None:
        stem = stem_of(name)
        starts = [0, *(each.start() for each in _WORD_START.finditer(stem))] if before else [0]
        ends = (
            [len(stem), *reversed([each.start() for each in _WORD_END.finditer(stem)])] if after else [None]
        )
        kept = stem[starts[before] : ends[after]] if before < len(starts) and after < len(ends) else ""
        return listing.find(pattern, name, kept) if kept else None

    for clip, frames in clips.items():
        own = {frame.rpartition("/")[2]: named for frame in frames if (named := find(frame))}
        whole = find(clip)
        if whole and not set(whole.files) & set(frames):
            yield clip, whole
        elif own:
            files: dict[str, int | str | None] = {f: frame for frame, each in own.items() for f in each.files}
            first = next(iter(files))
            is_apart = folder_of(first) not in ("", folder_of(frames[0]))
            yield clip, MaskPaths(folder_of(first) if is_apart else first, files)
