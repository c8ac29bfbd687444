"""NRRD, through pynrrd. Its header gives each axis a kind, so time and colour may be any of them."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import nrrd
import numpy as np

from onetake.errors import DataError
from onetake.media.readers import Contents
from onetake.media.readers.stack import Stack
from onetake.media.readers.volumes import Grid, attached_file, loaded_stack, merged
from onetake.media.timeline import seconds_in

_COLOUR_KINDS = ("rgb-color", "rgba-color", "3-color", "4-color", "vector")
_TIME_KINDS = ("time", "list", "vector")  # 3D Slicer saves a sequence as a list, and ITK as a vector
_TO_LPS = {
    "left-posterior-superior": (1, 1, 1),
    "left-anterior-superior": (1, -1, 1),
    "right-anterior-superior": (-1, -1, 1),
    "lps": (1, 1, 1),
    "las": (1, -1, 1),
    "ras": (-1, -1, 1),
}


class _Segment(NamedTuple):
    name: str
    layer: int
    value: int  # in its layer
    number: int  # once the layers are merged


def _segments(header: Any) -> list[_Segment]:
    """Those of a 3D Slicer segmentation. Its older files give each a layer, and state no values."""
    keys = [key.removesuffix("Name") for key in header if re.fullmatch("Segment[0-9]+_Name", key)]
    keys.sort(key=lambda key: (len(key), key))
    values = [int(header.get(f"{key}LabelValue", 1)) for key in keys]
    numbers = values if len(set(values)) == len(values) else range(1, len(values) + 1)
    return [
        _Segment(header[f"{key}Name"], int(header.get(f"{key}Layer", at)), values[at], numbers[at])
        for at, key in enumerate(keys)
    ]


def open_volume(path: Path) -> tuple[Grid, Callable[[], np.ndarray]]:
    header: Any = nrrd.read_header(str(path))
    named = header.get("data file") or header.get("datafile")
    sizes = header["sizes"].tolist()
    kinds = [kind.lower() for kind in header.get("kinds") or ["domain"] * len(sizes)]
    axes = range(len(sizes))
    colour = [axis for axis in axes if kinds[axis] in _COLOUR_KINDS and sizes[axis] in (3, 4)]
    time = [axis for axis in axes if kinds[axis] in _TIME_KINDS and axis not in colour]
    order = [axis for axis in axes if axis not in colour + time] + time
    segments = _segments(header)
    layers = time if segments else []
    if layers:
        order, time = order[:-1], []
    if len(colour) > 1 or len(time) > 1 or len(order) - len(time) < 2:
        raise DataError(f"its axes ({', '.join(kinds)}) make no clip; save (x, y, t) or (x, y, z, t)")

    vectors = np.array(header.get("space directions", np.full((len(sizes), 3), np.nan)), float)[order]
    spacings = np.array(header.get("spacings", [np.nan] * len(sizes)), float)[order]
    signs = _TO_LPS.get(header.get("space", "").lower().removesuffix("-time").removesuffix("t"))
    time_unit = header["units"][order[-1]] if "units" in header else None
    affine = np.zeros((3, 4))
    if signs:
        affine[:, : min(len(order), 3)] = np.nan_to_num(vectors[:3, :3].T)
        affine[:, 3] = header.get("space origin", (0, 0, 0))[:3]
    # 3D Slicer lists the time of each item of a sequence.
    listed, seconds = header.get(f"axis {order[-1]} index values", ""), seconds_in(time_unit)
    is_timed = header.get(f"axis {order[-1]} index type") == "numeric"
    grid = Grid(
        shape=tuple(sizes[axis] for axis in order),
        steps=np.where(np.isnan(spacings), np.linalg.norm(vectors, axis=1), np.abs(spacings)).tolist(),
        space_unit=next(iter(header.get("space units") or ()), "mm"),
        affine=(affine.T * signs).T if signs else None,
        time_unit=time_unit,
        times=[float(each) * seconds for each in listed.split()] if is_timed and seconds else (),
        third_is_time=bool(time),
        attached=attached_file(path, named) if named else (),
    )

    def load() -> np.ndarray:
        voxels = nrrd.read(str(path))[0].transpose(order + colour + layers)
        if not segments or voxels.ndim == len(grid.shape):
            return voxels
        return merged((each.number, voxels[..., each.layer] == each.value) for each in segments)

    return grid, load


def peek(path: Path) -> Contents:
    return open_volume(path)[0].contents()


def segment_names(path: Path) -> dict[int, str]:
    return {each.number: each.name for each in _segments(nrrd.read_header(str(path)))}


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    yield loaded_stack(index, *open_volume(path))
