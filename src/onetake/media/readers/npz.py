"""NumPy archives, with a clip for each array that has the shape of one. They are never unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format

from onetake.media.limits import check_memory
from onetake.media.readers import Contents
from onetake.media.readers.arrays import RATE_NAMES, clip_names, named_stack
from onetake.media.readers.npy import HEADER_LOCK
from onetake.media.readers.stack import Stack, positive


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_short = npy_format.read_magic(file) == (1, 0)
    with HEADER_LOCK:
        return (npy_format.read_array_header_1_0 if is_short else npy_format.read_array_header_2_0)(file)


def _load(archive: ZipFile, name: str) -> np.ndarray:
    """Unlike `np.load`, this decompresses outside the lock."""
    check_memory((1, 1, archive.getinfo(f"{name}.npy").file_size, 1))
    with archive.open(f"{name}.npy") as file:
        shape, is_fortran, kind = _header(file)
        return np.ndarray(shape, kind, file.read(), order="F" if is_fortran else "C")


def _shapes(archive: ZipFile) -> dict[str, tuple[int, ...]]:
    """Of the arrays of numbers, from their headers alone."""
    shapes = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            with archive.open(member) as file:
                shape, _, kind = _header(file)
            if kind.kind in "buifc":
                shapes[member.removesuffix(".npy")] = shape
    return shapes


def _with_two_axes(shapes: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    return {name: shape for name, shape in shapes.items() if len(shape) > 1}


def peek(path: Path) -> Contents:
    with ZipFile(path) as archive:
        return Contents(clips=len(clip_names(_with_two_axes(_shapes(archive)))))


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    with ZipFile(path) as archive:
        shapes = _shapes(archive)
        rates = [name for name in shapes if name.lower() in RATE_NAMES and shapes[name] in ((), (1,))]
        fps = positive(_load(archive, rates[0]).item()) if rates else None
        yield replace(named_stack(_with_two_axes(shapes), index, partial(_load, archive)), fps=fps)
