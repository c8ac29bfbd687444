"""NIfTI, through nibabel."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from onetake.errors import DataError
from onetake.media.limits import check_side
from onetake.media.readers import Contents
from onetake.media.readers.stack import Stack
from onetake.media.readers.volumes import Grid, volume_stack

_BEST_DEFLATION = 1032  # gzip's greatest ratio
_FROM_RAS = np.array([[-1], [-1], [1]])


def _load(path: Path) -> tuple[Any, Grid]:
    # Kept open, or a compressed file is inflated from its start for every frame.
    image: Any = nibabel.load(path, mmap=False, keep_file_open=True)
    header = image.header
    # Only the fourth axis has a unit of time; the step of a third is in millimetres.
    space, time = header.get_xyzt_units()
    grid = Grid(image.shape, header.get_zooms(), _directions(image), time, space_unit=space)
    check_side(*grid.shape[1::-1])
    most = path.stat().st_size * (_BEST_DEFLATION if path.suffix.lower() == ".gz" else 1)
    if math.prod(map(int, grid.shape)) * header.get_data_dtype().itemsize > most:
        raise DataError(
            f"it is cut off, or too small for the shape {grid.shape} that it declares; copy it again"
        )
    return image, grid


def _directions(image: Any) -> np.ndarray | None:
    if not (image.header["sform_code"] or image.header["qform_code"]):  # the standard attaches none then
        return None
    affine = image.affine[:3]
    # np.eye(4), scaled or not, is what people pass when they save an array that has no orientation.
    is_placeholder = (affine >= 0).all() and np.count_nonzero(affine) == np.count_nonzero(affine.diagonal())
    return None if is_placeholder else affine[:, :2] * _FROM_RAS


def peek(path: Path) -> Contents:
    return _load(path)[1].contents()


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    image, grid = _load(path)

    def picture(position: tuple[int, ...]) -> np.ndarray:
        pixels = image.dataobj[(slice(None), slice(None), *position)].reshape(grid.shape[:2])
        return structured_to_unstructured(pixels) if pixels.dtype.names else pixels

    yield volume_stack(grid, index, picture)
