"""NumPy arrays. They are mapped, never unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from onetake.media.readers.arrays import array_stack
from onetake.media.readers.stack import Stack


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    array = np.lib.format.open_memmap(path, mode="r")
    yield array_stack(array.shape, lambda: array)
