"""Read a mask with its clip: the frames that are outlined, each on the clip's upright frame."""

from collections import UserDict
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from onetake.errors import DataError
from onetake.media.clip import ClipInfo, Source
from onetake.media.failures import reading
from onetake.media.finding.discovery import peek_header
from onetake.media.masks.classes import coded, numbers_of
from onetake.media.masks.files import MaskFile, MaskFrame, Outline, Part, segment_names, stored_frames
from onetake.media.masks.placing import (
    BY_HEADERS,
    ON_GRID,
    UNORDERED,
    ClipGeometry,
    add_dicom,
    geometry_of,
    misfit,
    place,
)
from onetake.media.masks.values import drawn, is_blank
from onetake.media.readers import format_by_name, reader_for
from onetake.media.readers.volumes import Grid, merged

SHARPENED = "soft edges or compression given to the nearest class"
MERGED = "merged from several files"
RENUMBERED = "segments numbered as the other masks number their names"

Frames = Iterator[tuple[int, MaskFrame]]


class RunLengths(UserDict):
    """Masks by frame, run-length encoded, so that those of a long clip fit in memory."""

    def __setitem__(self, frame: int, codes: np.ndarray) -> None:
        flat = codes.ravel()
        ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), len(flat) - 1)
        self.data[frame] = flat[ends], np.diff(ends, prepend=-1), codes.shape

    def __getitem__(self, frame: int) -> np.ndarray:
        values, lengths, shape = self.data[frame]
        return values.repeat(lengths).reshape(shape)


@dataclass
class Outlined:
    frames: MutableMapping[int, np.ndarray] = field(default_factory=RunLengths)  # codes (H, W), by frame
    is_blurred: bool = False  # its shades may be a little off
    rules: set[str] = field(default_factory=set)  # what was done to it, in a few words each
    is_assumed: bool = False  # only one of the two has a geometry, so nothing proves which way up it is


def read_mask(source: Source, info: ClipInfo) -> Iterator[np.ndarray]:
    """A mask that has no clip: each frame as codes (H, W), upright."""
    for frame in stored_frames(source):
        with reading(source.path):
            yield drawn(frame)[0]


def read_outlined(
    mask: MaskFile, clip: Source, info: ClipInfo, choose: Callable[[list[int]], Sequence[int]]
) -> Outlined:
    """`choose` picks among the outlined frames. A clip's blank frame is not outlined, but a still's is."""
    if mask.fault:
        raise DataError(mask.fault)
    target, found = geometry_of(clip, info), Outlined()

    def layers() -> Frames:
        yield from _filled(mask.outlines, target)
        for part in mask.parts:
            yield from _placed(part, target, found)

    # Read twice, so that memory does not grow with a long clip.
    numbers = sorted({at for at, frame in layers() if info.frames == 1 or not is_blank(frame)})
    chosen = set(choose(numbers))
    for at, frame in layers():
        if at in chosen:
            codes, is_blurred = drawn(frame)
            found.is_blurred |= is_blurred
            if at in found.frames:
                codes = _on_top(codes, found.frames[at])
                found.rules.add(MERGED)
            found.frames[at] = codes
    for at in sorted(found.frames):  # which also puts them in order
        codes = found.frames.pop(at)
        found.frames[at] = _renumbered(codes, mask.renumbered) if mask.renumbered else codes
    found.rules |= {RENUMBERED} if mask.renumbered else set()
    found.rules |= {SHARPENED} if found.is_blurred else set()
    return found


def _on_top(layer: np.ndarray, below: np.ndarray) -> np.ndarray:
    is_drawn, was_drawn = (each != np.median(each[[0, -1]]) for each in (layer, below))
    if 2 * (is_drawn & was_drawn).sum() > max(1, (is_drawn | was_drawn).sum()):
        raise DataError("its files outline the same thing, as two raters' do; leave one out with --exclude")
    return np.where(is_drawn, layer, below)


def _renumbered(codes: np.ndarray, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    numbers = numbers_of(codes)
    return coded(np.select([numbers == old for old, _ in pairs], [new for _, new in pairs], numbers))


def _filled(outlines: Sequence[Outline], target: ClipGeometry) -> Frames:
    size = target.shown(np.empty(target.shape, bool)).shape[::-1]
    for frame, own in groupby(sorted(outlines, key=lambda each: each.frame), lambda each: each.frame):
        segments = []
        for _, number, points in own:
            if not 0 <= frame < target.frames:
                raise DataError(f"it outlines frame {frame}, from 0, and the clip has {target.frames}")
            if (np.abs(points / size - 0.5) > 0.6).any() or np.ptp(points, axis=0).max() <= 1:
                raise DataError(f"its points are no pixels of the clip, which is {size[1]}x{size[0]}")
            ImageDraw.Draw(area := Image.new("1", size)).polygon(points.round().ravel().tolist(), fill=1)
            segments.append((number, np.asarray(area)))
        yield frame, MaskFrame(merged(segments))


def _placed(part: Part, target: ClipGeometry, found: Outlined) -> Frames:
    path, frame = part.source.paths[0], part.frame
    frame = target.files.index(frame) if isinstance(frame, str) else frame
    if frame is not None and target.z is None:  # one picture of a volume that is played as a clip
        affine = None if target.affine is None else target.affine.copy()
        if affine is not None:
            affine[:, 3] += frame * affine[:, 2]
        target = replace(target, affine=affine, z=0)
    count = target.frames if frame is None else 1
    if part.source.format == "dicom" and segment_names(path):
        from onetake.media.masks.segmentation import BY_REFERENCES, segmented_frames

        found.rules.add(BY_REFERENCES)
        yield from ((at, MaskFrame(numbers)) for at, numbers in segmented_frames(path, target))
        return
    with reading(path):
        reader = reader_for(path)
    if hasattr(reader, "open_volume") and not part.source.files:
        frames = _of_volume(path, target, count, found)
    else:
        read = _of_dicom if part.source.format == "dicom" else _of_pictures
        frames = read(part, target, count, found)
    yield from ((at + (frame or 0), stored) for at, stored in frames)


def _of_volume(path: Path, target: ClipGeometry, count: int, found: Outlined) -> Frames:
    with reading(path):
        grid, voxels = _volume(path, path.stat().st_ctime_ns)
    affine = grid.affine
    if target.affine is None and not target.grid:  # the clip is as it is shown, so the mask is shown too
        voxels, affine = grid.shown(voxels).swapaxes(0, 1), None
    placement = place(voxels.shape[:4], affine, target, count)
    own_turns = grid.turns if affine is not None or target.grid else ((), False)
    is_turned_apart = own_turns != (target.grid.turns if target.grid else ((), False))
    found.is_assumed |= placement.rule is None and (is_turned_apart or not target.grid)
    if rule := placement.rule or is_turned_apart * (ON_GRID if placement.rule is None else BY_HEADERS):
        found.rules.add(rule)
    return ((at, MaskFrame(target.shown(pixels))) for at, pixels in placement.frames(voxels))


@lru_cache(maxsize=1)
def _volume(path: Path, _changed: int) -> tuple[Grid, np.ndarray]:
    """(x, y, z, t, channels). It is remembered, since each slice of a cine asks for it."""
    grid, load = reader_for(path).open_volume(path)
    grid.check_memory()
    return grid, load().reshape(*(*grid.shape, 1, 1)[:4], -1)


def _of_dicom(part: Part, target: ClipGeometry, count: int, found: Outlined) -> Frames:
    """Plain pictures of class numbers. Each slice of the mask is asked whether it lies on the clip."""
    source = part.source
    with reading(source.path):
        headers = reader_for(source.paths[0]).frames_of(source)
    add_dicom(own := ClipGeometry(len(headers), (0, 0), 0), headers)
    if own.affine is None or target.affine is None:
        if source.index in (None, target.index):
            yield from _of_pictures(part, target, count, found)
        return
    shape = (*own.shape, own.frames, 1) if own.z is None else (*own.shape, 1, own.frames)
    placement = place(
        shape, own.affine, replace(target, slices=None) if source.index is not None else target, count
    )
    if placement.z.max() >= 0:
        found.rules |= {BY_HEADERS} if placement.rule or source.index is not None else set()
        voxels = np.stack([frame.pixels.swapaxes(0, 1) for frame in stored_frames(source)], axis=2)
        for at, pixels in placement.frames(voxels.reshape(*shape, -1)):
            yield at, MaskFrame(target.shown(pixels))


def _of_pictures(part: Part, target: ClipGeometry, count: int, found: Outlined) -> Frames:
    source, known = part.source, format_by_name(part.source.path.name)
    may_hold_several = source.index is None and not source.files and (known is None or known.peeks)
    if may_hold_several and (clips := peek_header(source.path).clips) > 1:
        if not target.is_ordered:
            raise DataError(UNORDERED)
        if target.index >= clips or target.slices not in (None, clips):
            raise DataError(f"it holds {clips} slices or channels, which are not those of its clip")
        source = replace(source, index=target.index)
    # A file for one moment of a volume holds all the slices.
    is_stack = part.frame is not None and target.is_slice
    total, shape = 0, (0, 0)
    upright = target.shown(np.empty(target.shape, bool)).shape
    for total, frame in enumerate(stored_frames(source), start=1):
        shape = frame.pixels.shape[:2]
        if shape[::-1] == target.shape and target.grid:
            frame = frame._replace(pixels=target.shown(frame.pixels.swapaxes(0, 1)))
            found.rules |= {ON_GRID} if any(target.grid.turns) else set()
        elif shape not in (upright, (upright[0], target.shown_width)):
            count = -1
        if total - 1 == target.index if is_stack else total <= count:
            yield 0 if is_stack else total - 1, frame
    found.is_assumed |= target.grid is not None
    if count < 0 or (total <= target.index if is_stack else total != count):
        raise misfit((total, *shape), target)
