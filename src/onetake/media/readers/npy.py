"""NumPy arrays. They are mapped, never unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from onetake.errors import DataError
from onetake.media.readers.stack import Stack


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    frames = _time_first(np.asarray(np.lib.format.open_memmap(path, mode="r")))
    count, height, width = frames.shape[:3]
    yield Stack(count, height, width, lambda indices: (frames[i] for i in indices))


def _time_first(array: np.ndarray) -> np.ndarray:
    """(T, H, W) or (T, H, W, C), telling the channel axis by its length."""
    shape = array.shape
    if array.ndim == 2 or (array.ndim == 3 and shape[2] in (1, 3)):
        return array[None]
    if array.ndim == 3 or (array.ndim == 4 and shape[3] in (1, 3, 4)):
        return array
    if array.ndim == 4 and shape[1] in (1, 3):
        return array.transpose(0, 2, 3, 1)
    if array.ndim == 4 and shape[0] in (1, 3):
        return array.transpose(1, 2, 3, 0)
    raise DataError(f"an array of shape {shape} is no clip; save (T, H, W), or (T, H, W, C) with C 1 or 3")
