"""Lay a mask's voxels on its clip's: by the geometry of both headers, or else voxel for voxel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onetake.errors import DataError
from onetake.media.clip import ClipInfo, Source
from onetake.media.failures import reading
from onetake.media.readers import container, reader_for, stack
from onetake.media.readers.volumes import Grid
from onetake.media.reading import decoder_of

BY_HEADERS = "placed by the headers' geometry"
ON_GRID = "laid on the clip's voxels, for want of a geometry of its own"
ELSEWHERE = "laid on the clip's voxels, though the headers give the two other origins or spacings"

UNORDERED = "nothing says which of its slices is the clip's; give it the geometry of the DICOM series"

_TOLERANCE = 0.51  # voxels


@dataclass
class ClipGeometry:
    """A clip as a mask is placed on it. x and y are its stored axes, before it is turned upright."""

    frames: int
    shape: tuple[int, int]  # x, y
    shown_width: int  # once its pixels are square
    index: int = 0  # among the clips of its file or folder
    is_slice: bool = False  # of a volume for each moment
    is_ordered: bool = True  # False where only the names of DICOM files give `index`
    grid: Grid | None = None  # of a NIfTI, NRRD or MetaImage file
    affine: np.ndarray | None = None  # as in Grid
    z: int | None = 0  # its slice; None if its frames go along z
    slices: int | None = None  # of its file, where that is a volume
    files: list[str] = field(default_factory=list)  # that of each frame, if it has one for each
    headers: list[Any] = field(default_factory=list)  # of each frame, in DICOM

    def shown(self, pixels: np.ndarray) -> np.ndarray:
        return self.grid.shown(pixels) if self.grid else pixels.swapaxes(0, 1)


def geometry_of(source: Source, info: ClipInfo) -> ClipGeometry:
    (whole, _), path = info.uncropped(), source.paths[0]
    index = source.plane[1] if source.plane else source.index or 0
    target = ClipGeometry(info.frames, (whole.width, whole.height), whole.width, index, bool(source.plane))
    target.files = list(source.files)
    with reading(source.path):
        reader, decoder = reader_for(path), decoder_of(source)
        if hasattr(reader, "open_volume"):
            grid = target.grid = reader.open_volume(path)[0]
            target.shape, target.affine = (grid.shape[0], grid.shape[1]), grid.affine
            target.z = index if source.plane or len(grid.shape) != 3 else None
            target.slices = grid.frames if source.plane else grid.slices
        elif source.format == "dicom":
            add_dicom(target, reader.frames_of(source))
            target.is_ordered = not source.files or bool(source.plane)
        elif decoder is stack:
            clip = source.plane[0] if source.plane else 0 if source.files else index
            with reader.open_stack(path, clip) as one:
                target.shape = (one.width, one.height)
        elif not info.orientation:
            with container.open_video(path) as (_, stream):
                target.shape = (stream.width, whole.height)
    return target


def is_volume_without_place(source: Source, info: ClipInfo) -> bool:
    target = geometry_of(source, info)
    return bool(target.grid) and (target.affine is None or _is_placeholder(target.affine))


def add_dicom(target: ClipGeometry, frames: list[Any]) -> None:
    first, last = frames[0].affine(), frames[-1].affine()
    target.headers, target.affine = frames, first
    target.shape = (frames[0].header.Columns, frames[0].header.Rows)
    if target.files:
        target.files = [Path(frame.header.filename).name for frame in frames]
    if first is not None and last is not None and np.abs(last - first)[:, 3].max() > 0.1:  # a sweep
        first[:, 2], target.z = (last - first)[:, 3] / (len(frames) - 1), None


class Placement(NamedTuple):
    """For each of the clip's x, y and frames, the mask's index along `axes`. -1 is outside the mask."""

    axes: tuple[int, ...]
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    rule: str | None  # "" where the headers agree that nothing moves, and None where none can tell

    def frames(self, voxels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """From (x, y, z, t, channels), each frame that the mask reaches, as (x, y, channels)."""
        voxels, is_inside = voxels.transpose(*self.axes, 3, 4), (self.x >= 0)[:, None] & (self.y >= 0)
        for frame, z in enumerate(self.z.tolist()):
            if z >= 0:
                plane = voxels[:, :, z, frame if voxels.shape[3] > 1 else 0]
                yield frame, plane[self.x][:, self.y] * is_inside[..., None]


def place(shape: tuple[int, ...], affine: np.ndarray | None, target: ClipGeometry, frames: int) -> Placement:
    """`shape` is the mask's (x, y, z, t). It covers `frames` of the clip: all, or one."""
    rule: str | None = None
    if affine is not None and target.affine is not None:
        if found := _by_geometry(shape, affine, target, frames):
            return found
        rule = None if _is_placeholder(affine) or _is_placeholder(target.affine) else ELSEWHERE
        axes = 3 if shape[2] > 1 and target.grid else 2
        if rule and not (shape[:2] == target.shape and _point_alike(affine, target.affine, axes)):
            raise DataError(
                "by their headers it does not lie on its clip; give it the clip's geometry, or resample it"
            )
    z = _slices_on_grid(shape, target, frames)
    if z is not None and shape[2] > 1 and shape[3] == frames and not target.is_ordered:
        raise DataError(UNORDERED)
    if shape[:2] != target.shape or z is None:
        raise misfit((max(shape[2:]) if min(shape[2:]) == 1 else shape[3], shape[1], shape[0]), target, shape)
    return Placement((0, 1, 2), np.arange(shape[0]), np.arange(shape[1]), z, rule)


def misfit(found: tuple[int, ...], target: ClipGeometry, voxels: tuple[int, ...] = ()) -> DataError:
    own, clip = ("x".join(map(str, each)) for each in (found, (target.frames, *target.shape[::-1])))
    slices = f" in {voxels[2]} slices" if voxels and min(voxels[2:]) > 1 else ""
    return DataError(
        f"it is {own} (frames, height, width){slices}, and the clip {clip}; give it the clip's shape, with "
        "blank frames where nothing was outlined, or name its frame in --masks by {frame0} or {frame1}"
    )


def _slices_on_grid(shape: tuple[int, ...], target: ClipGeometry, frames: int) -> np.ndarray | None:
    depth, length = shape[2:]
    if length == frames and (depth == target.slices or (target.slices is None and target.index < depth)):
        return np.full(frames, target.index)
    if target.slices in (None, 1) and sorted((depth, length)) == [1, frames]:  # either axis may be time
        return np.arange(frames) % depth
    return None


def _by_geometry(
    shape: tuple[int, ...], affine: np.ndarray, target: ClipGeometry, frames: int
) -> Placement | None:
    """None unless the two grids are parallel, and one lies within the other."""
    assert target.affine is not None
    own, clip = _square(affine), _square(target.affine)
    if not (np.isfinite([own, clip]).all() and abs(np.linalg.det(own)) > 1e-30):
        return None
    to_mask = np.linalg.solve(own, clip)[:3]  # from a voxel of the clip to one of the mask
    across, down = np.abs(to_mask[:, :2]).argmax(0).tolist()
    if across == down:
        return None
    axes = (across, down, 3 - across - down)
    to_mask, sides, length = to_mask[list(axes)], [shape[axis] for axis in axes], shape[3]
    moves = target.z is None and length == 1 and frames > 1  # the clip's frames are the mask's slices
    counts = np.array([*target.shape, frames if moves else 1])
    steps, start = to_mask[:, :3], to_mask[:, 3] + to_mask[:, 2] * (target.z or 0)
    if (np.abs(steps - np.diag(steps.diagonal())) * (counts - 1)).max() > _TOLERANCE:
        return None
    # A header that lost its origin still overlaps the clip's. A real crop has another shape, and a place.
    is_whole = _is_placeholder(affine) or shape[:2] == target.shape or tuple(sides[:2]) == target.shape
    indices = []
    for axis in range(2 + moves):
        must_cover = is_whole if axis < 2 else _is_placeholder(affine) or sides[2] == frames
        if (found := _along(start[axis], steps[axis, axis], counts[axis], sides[axis], must_cover)) is None:
            return None
        indices.append(found)
    z, depth = round(start[2]), sides[2]
    if moves:
        depths = indices[2]
    elif length == frames:
        is_inside = 0 <= z < depth
        if depth == target.slices:  # as many slices must be the same ones
            are_same = _along(to_mask[2, 3], to_mask[2, 2], depth, depth, True) is not None
            is_inside = are_same or (is_inside and depth == 1)
        if not is_inside and (target.slices in (1, depth) or _is_placeholder(affine)):
            return None
        depths = np.full(frames, z if is_inside else -1)
    elif length == 1 and depth == frames and target.slices in (None, 1) and z in (0, frames - 1):
        # Its third axis is time, and starts at the clip's plane.
        depths = np.arange(frames)[:: -1 if z else 1]
    else:
        return None
    x, y = indices[:2]
    is_moved = axes != (0, 1, 2) or tuple(sides[:2]) != target.shape or min(steps[0, 0], steps[1, 1]) < 0
    is_moved |= bool((depths != _slices_on_grid(shape, target, frames)).any())
    return Placement(axes, x, y, depths, BY_HEADERS if is_moved else "")


def _along(start: float, step: float, count: int, side: int, must_cover: bool) -> np.ndarray | None:
    """The mask's index for each of the clip's `count` voxels along one axis."""
    low, high = sorted((start - step / 2, start + step * (count - 0.5)))
    before, after = np.array([-0.5 - low, high - (side - 0.5)]) / max(1, abs(step))  # the clip's overhang
    is_within, is_around = min(before, after) > -_TOLERANCE, max(before, after) < _TOLERANCE
    if not ((is_within and is_around) if must_cover else (is_within or is_around)):
        return None
    indices = np.floor(start + step * np.arange(count) + 0.501).astype(int)
    return np.where((indices >= 0) & (indices < side), indices, -1)


def _square(affine: np.ndarray) -> np.ndarray:
    """(4, 4). A single plane may state no step out of itself."""
    square = np.vstack([affine, (0, 0, 0, 1)])
    if not affine[:, 2].any():
        square[:3, 2] = np.cross(affine[:, 0], affine[:, 1])
    return square


def _is_placeholder(affine: np.ndarray) -> bool:
    """What nibabel's users pass, or what ITK writes, for an array that has no place."""
    is_diagonal = np.count_nonzero(affine) == np.count_nonzero(affine.diagonal())
    return bool(is_diagonal and affine[0, 0] * affine[1, 1] > 0 and affine[2, 2] >= 0)


def _point_alike(affine: np.ndarray, other: np.ndarray, axes: int) -> bool:
    one, two = (_square(each)[:3, :axes] for each in (affine, other))
    return bool(((one * two).sum(0) > 0.99 * np.linalg.norm(one, axis=0) * np.linalg.norm(two, axis=0)).all())
