"""HDF5, through h5py, with a clip for each data set that has the shape of one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from onetake.errors import DataError
from onetake.media.readers import Contents
from onetake.media.readers.arrays import RATE_NAMES, clip_names, named_stack
from onetake.media.readers.stack import Stack, positive


def _shapes(file: h5py.File) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def visit(name: str, item: Any) -> None:  # links to other files are not visited
        if isinstance(item, h5py.Dataset) and item.ndim > 1 and item.dtype.kind in "buifc":
            if item.is_virtual or item.external:
                raise DataError(f"the pixels of {name} are in other files, which are not opened")
            shapes[name] = item.shape

    file.visititems(visit)
    return shapes


def _rate(clip: h5py.Dataset) -> float | None:
    """From an attribute of the data set, or an attribute or a single number in its group or its file."""
    for holder in (clip, clip.parent, clip.file):
        for name in holder.attrs:
            if name.lower() in RATE_NAMES:
                return positive(np.squeeze(holder.attrs[name]))
        for name in holder if holder is not clip else ():
            is_own = name.lower() in RATE_NAMES and isinstance(holder.get(name, getlink=True), h5py.HardLink)
            if is_own and getattr(holder[name], "size", 0) == 1 and not holder[name].external:
                return positive(np.squeeze(holder[name][()]))
    return None


def peek(path: Path) -> Contents:
    with h5py.File(path, "r", locking=False) as file:  # network disks often refuse locks
        return Contents(clips=len(clip_names(_shapes(file))))


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    with h5py.File(path, "r", locking=False) as file:
        shapes = _shapes(file)
        yield replace(named_stack(shapes, index, file.get), fps=_rate(file[clip_names(shapes)[index]]))
