"""NumPy archives, with a clip for each array that has the shape of one. They are never unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from onetake.media.limits import check_memory
from onetake.media.readers import Contents
from onetake.media.readers.arrays import RATE_NAMES, clip_names, named_stack
from onetake.media.readers.stack import Stack, positive


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        yield archive


def _shapes(archive: Any) -> dict[str, tuple[int, ...]]:
    """Of the arrays of numbers, from their headers alone."""
    shapes = {}
    for member in archive.zip.namelist():
        if member.endswith(".npy"):
            with archive.zip.open(member) as file:
                is_short = npy_format.read_magic(file) == (1, 0)
                read = npy_format.read_array_header_1_0 if is_short else npy_format.read_array_header_2_0
                shape, _, kind = read(file)
            if kind.kind in "buifc":
                shapes[member.removesuffix(".npy")] = shape
    return shapes


def _tables(shapes: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    return {name: shape for name, shape in shapes.items() if len(shape) > 1}


def peek(path: Path) -> Contents:
    with _open(path) as archive:
        return Contents(clips=len(clip_names(_tables(_shapes(archive)))))


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    with _open(path) as archive:
        shapes = _shapes(archive)

        def load(name: str) -> np.ndarray:
            check_memory((1, 1, archive.zip.getinfo(f"{name}.npy").file_size, 1))
            return archive[name]

        rates = [name for name in shapes if name.lower() in RATE_NAMES and shapes[name] in ((), (1,))]
        fps = positive(archive[rates[0]].item()) if rates else None
        yield replace(named_stack(_tables(shapes), index, load), fps=fps)
