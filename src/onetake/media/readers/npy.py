"""NumPy arrays. They are mapped, never unpickled."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from onetake.media.readers.arrays import array_stack
from onetake.media.readers.stack import Stack

# Numpy parses a header with `ast`, which before Python 3.11.8 can fail in two threads at once (gh-106905).
HEADER_LOCK = threading.Lock()


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    with HEADER_LOCK:
        array = np.lib.format.open_memmap(path, mode="r")
    yield array_stack(array.shape, lambda: array)
