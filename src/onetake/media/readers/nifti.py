"""NIfTI, through nibabel."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from onetake.errors import DataError
from onetake.media.clip import LONG_STEP, REPETITION_TIME
from onetake.media.limits import check_side
from onetake.media.readers import Contents
from onetake.media.readers.stack import Stack
from onetake.media.readers.volumes import Grid, volume_stack

_BEST_DEFLATION = 1032  # gzip's greatest ratio
_FROM_RAS = np.array([[-1], [-1], [1]])
_COLOURS = ((3,), (4,))
_SHORTEST_FRAME, _LONGEST_FRAME = 0.015, 5  # seconds; a step outside them is doubted
_UNTIMED = "a repetition time not taken for the time between frames"


def _load(path: Path) -> tuple[Any, Grid]:
    # Kept open, or a compressed file is inflated from its start for every frame.
    image: Any = nibabel.load(path, mmap=False, keep_file_open=True)
    header, shape = image.header, image.shape
    if shape[4:] in _COLOURS:  # the fifth axis holds a voxel's values, and ITK pads the axes before it
        shape = shape[: 4 if shape[3] > 1 else 3]
    # Only the fourth axis has a unit of time; the step of a third is in millimetres.
    space, time = header.get_xyzt_units()
    affine = image.affine[:3]
    # np.eye(4), scaled or not, is what people pass when they save an array that has no orientation.
    is_placeholder = (affine >= 0).all() and np.count_nonzero(affine) == np.count_nonzero(affine.diagonal())
    stated = affine * _FROM_RAS if header["sform_code"] or header["qform_code"] else None
    grid = Grid(shape, header.get_zooms(), stated, time, space_unit=space, is_oriented=not is_placeholder)
    check_side(*grid.shape[1::-1])
    most = path.stat().st_size * (_BEST_DEFLATION if path.suffix.lower() == ".gz" else 1)
    if math.prod(map(int, grid.shape)) * header.get_data_dtype().itemsize > most:
        raise DataError(
            f"it is cut off, or too small for the shape {grid.shape} that it declares; copy it again"
        )
    return image, grid


def _voxels(image: Any, position: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    pixels = np.asarray(image.dataobj[(slice(None), slice(None), *position)])
    if pixels.dtype.names:
        return structured_to_unstructured(pixels.reshape(shape))
    return pixels.reshape(shape + image.shape[4:] * (image.shape[4:] in _COLOURS))


def peek(path: Path) -> Contents:
    return _load(path)[1].contents()


def open_volume(path: Path) -> tuple[Grid, Callable[[], np.ndarray]]:
    image, grid = _load(path)
    return grid, lambda: _voxels(image, (), grid.shape)


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    image, grid = _load(path)
    stack = volume_stack(grid, index, lambda position: _voxels(image, position, grid.shape[:2]))
    step = 1 / stack.fps if stack.fps else None
    if step and step < _SHORTEST_FRAME and _is_repetition_time(step, path, image.header):
        stack = replace(
            stack, fps=None, decoding_rules=(*stack.decoding_rules, _UNTIMED), doubts=(REPETITION_TIME,)
        )
    elif step and step > _LONGEST_FRAME and grid.time_unit == "sec":
        stack = replace(stack, doubts=(LONG_STEP,))
    yield stack


def _is_repetition_time(step: float, path: Path, header: Any) -> bool:
    """Converters from MRI put the echo time into the description, and both times into a JSON file."""
    beside = path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")
    with suppress(OSError, ValueError, LookupError, TypeError):
        return math.isclose(json.loads(beside.read_bytes())["RepetitionTime"], step, rel_tol=0.01)
    return b"TE=" in header["descrip"].item()
