"""What a command sets up in its process before torch loads. A Python call leaves its host's process alone."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# How often an idle thread of torch polls for work before it sleeps. With GNU's default of 300,000 it holds
# a core for milliseconds, while the thread that it waits for has lost its own to another program.
SPIN_COUNT = 600  # with 300 it also sleeps between two operations, which costs a tenth when alone


@contextmanager
def loading_torch(trains: bool = False) -> Iterator[None]:
    """Around a command's imports. Their many objects last, so the garbage collector need not scan them.

    A command that `trains` keeps GNU's spin count, and cuts it only while other programs need the cores.
    """
    if "torch" in sys.modules:
        yield
        return
    if not trains and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPIN_COUNT))
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
