"""What NIfTI, MetaImage and NRRD share: axes (x, y), (x, y, t) or (x, y, z, t), with a clip per slice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onetake.errors import DataError
from onetake.media.clip import NO_TIME_UNIT, Volume
from onetake.media.limits import check_memory
from onetake.media.readers import Contents
from onetake.media.readers.stack import Stack, in_millimetres, positive
from onetake.media.timeline import seconds_in

_MAX_SLICES = 32_767  # NIfTI-1's own limit; a damaged header can claim billions
_MAX_PICTURES = 10_000_000  # slices times frames
_SQUARE_ON = 0.9  # the cosine above which an axis is not oblique
# DICOM shows the patient's left to the right, and the back or the feet downwards or to the right.
_DISPLAYED = np.array([1, 1, -1])

_TURNED = "turned as the header's directions say"
_PLACEHOLDER = "a time step of exactly 1 taken as unknown"
_TIMED = "timed by the times that the header lists"


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, ...]
    steps: Sequence[object]  # along each axis
    # (3, 4): the steps along x, y and z and the first voxel's place, towards the patient's left, back and
    # head. None if the file does not say.
    affine: np.ndarray | None
    time_unit: object = None
    third_is_time: bool = False
    space_unit: object = "mm"  # as ITK, which writes most such files, takes it
    is_oriented: bool = True  # False if the affine is only what a library writes when it is given none
    times: Sequence[float] = ()  # in seconds, if each frame has its own
    attached: tuple[str, ...] = ()  # the file beside the header that holds its pixels

    def __post_init__(self) -> None:
        has_clip_axes = len(self.shape) >= 2 and all(side == 1 for side in self.shape[4:])
        if not (has_clip_axes and 0 < self.slices <= _MAX_SLICES):
            raise DataError(f"a volume of shape {self.shape} is no clip; save (x, y, t) or (x, y, z, t)")
        if self.slices * self.frames > _MAX_PICTURES:
            raise DataError(
                f"it declares {self.slices:,} slices of {self.frames:,} frames, and the limit is "
                f"{_MAX_PICTURES:,} pictures; divide it, or copy it again"
            )

    @property
    def slices(self) -> int:
        return int(self.shape[2]) if len(self.shape) >= 4 else 1

    @property
    def frames(self) -> int:
        return int(self.shape[min(len(self.shape), 4) - 1]) if len(self.shape) > 2 else 1

    @property
    def time_axis(self) -> int | None:
        return 3 if len(self.shape) >= 4 else 2 if self.third_is_time else None

    @cached_property
    def turns(self) -> tuple[tuple[int, ...], bool]:
        return _turns(self.affine[:, :2] if self.affine is not None and self.is_oriented else None)

    def shown(self, pixels: np.ndarray) -> np.ndarray:
        """(x, y, ...) as stored to (rows, columns, ...)."""
        flips, transposed = self.turns
        return np.flip(pixels, flips) if transposed else np.flip(pixels, flips).swapaxes(0, 1)

    def contents(self) -> Contents:
        may_be_volume = len(self.shape) == 3 and self.time_axis is None and not self.attached
        return Contents(clips=self.slices, depth=self.frames * may_be_volume, attached=self.attached)

    def check_memory(self) -> None:
        """Before it is loaded whole, at up to 8 bytes a voxel."""
        check_memory((self.slices * self.frames, self.shape[1], self.shape[0], 8))


def attached_file(header: Path, name: str) -> tuple[str, ...]:
    """The file of pixels that a header names. Only a neighbour is opened, whatever a header asks for."""
    name = name.removeprefix("./")
    if "/" in name or "\\" in name or "%" in name or name.split()[:1] == ["LIST"]:
        raise DataError("its pixels must be in itself, or in one file in the same folder")
    if not header.with_name(name).is_file():
        raise DataError(f"its pixels are in {name}, which is not beside it")
    return (name,)


def merged(segments: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
    """Each one's number and where it is, to class numbers. Where they overlap, the smaller lies on top."""
    by_size = sorted(segments, key=lambda segment: -np.count_nonzero(segment[1]))
    classes = np.zeros(by_size[0][1].shape, np.uint16)
    for number, is_inside in by_size:
        classes[is_inside] = number
    return classes


def loaded_stack(index: int, grid: Grid, load: Callable[[], Any]) -> Stack:
    """For a library that reads a file whole. `load` gives the grid's axes, and then any channels."""

    @cache
    def pixels() -> Any:
        grid.check_memory()
        return load()

    return volume_stack(grid, index, lambda position: pixels()[(slice(None), slice(None), *position)])


def volume_stack(grid: Grid, index: int, picture: Callable[[tuple[int, ...]], np.ndarray]) -> Stack:
    """`picture` takes a position on the axes after x and y, and gives (x, y) or (x, y, channels)."""
    flips, transposed = grid.turns

    def read(indices: Sequence[int]) -> Iterator[np.ndarray]:
        for frame in indices:
            position = (index, frame) if len(grid.shape) >= 4 else (frame,)[: len(grid.shape) - 2]
            yield grid.shown(picture(position))

    step = positive(grid.steps[grid.time_axis]) if grid.time_axis and grid.frames > 1 else None
    unit = seconds_in(grid.time_unit)
    # ITK and nibabel write a step of 1 where they were given none.
    is_placeholder = step == 1
    volume = Volume.NO
    if grid.time_axis is None and len(grid.shape) == 3:
        volume = Volume.MAYBE if positive(grid.steps[2]) in (None, 1) else Volume.LIKELY
    across, down = (1, 0) if transposed else (0, 1)
    wide, high = positive(grid.steps[across]), positive(grid.steps[down])
    is_timed = len(grid.times) > 1
    decoding_rules = {_TURNED: flips or transposed, _PLACEHOLDER: is_placeholder and unit, _TIMED: is_timed}
    return Stack(
        count=grid.frames,
        height=int(grid.shape[down]),
        width=int(grid.shape[across]),
        read=read,
        fps=1 / (step * unit) if step and unit and not is_placeholder else None,
        pixel_aspect=wide / high if wide and high else 1.0,
        times=grid.times,
        decoding_rules=tuple(rule for rule, applies in decoding_rules.items() if applies),
        doubts=(NO_TIME_UNIT,) * bool(step and not unit and not is_placeholder and not is_timed),
        volume=volume,
        pixel_size=in_millimetres(high, grid.space_unit),
    )


def _turns(directions: np.ndarray | None) -> tuple[tuple[int, ...], bool]:
    """Which of x and y to reverse, and whether to exchange them, to show a slice as DICOM stores it."""
    if directions is None or not np.isfinite(directions).all() or not np.cross(*directions.T).any():
        return (), False
    directions = directions / np.linalg.norm(directions, axis=0)
    # The body's two axes that lie most nearly in the slice: first the one that runs across the screen.
    shown = np.delete(np.arange(3), np.abs(np.cross(*directions.T)).argmax())
    cosines = (directions * _DISPLAYED[:, None])[shown]
    crossed = np.abs(cosines[::-1].diagonal())
    is_crossed = crossed.sum() > np.abs(cosines.diagonal()).sum()
    along = (cosines[::-1] if is_crossed else cosines).diagonal()
    # An oblique slice keeps its axes, as it does in the DICOM file that it came from.
    return tuple(np.flatnonzero(along < 0).tolist()), bool(crossed.min() > _SQUARE_ON)
