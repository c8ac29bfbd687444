"""What a command sets up in its process before torch loads. A Python call leaves its host's process alone."""

import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from onetake.system.processors import keep_freed_memory

# How often an idle thread of torch polls for work before it sleeps. With GNU's default of 300,000 it holds
# a core for milliseconds, while the thread that it waits for has lost its own to another program.
SPIN_COUNT = 600  # with 300 it also sleeps between two operations, which costs a tenth when alone
# diffusers imports these if it finds them, for models that Onetake does not sample from.
UNUSED_BY_DIFFUSERS = ("peft", "transformers", "torch._dynamo")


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
    keep_freed_memory()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_diffusers_alone() -> None:
    """It takes half the time without its optional libraries. Onetake can still import those itself."""
    importlib.import_module("torch")
    hidden = [name for name in UNUSED_BY_DIFFUSERS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("diffusers.models.modeling_utils")
    except (ImportError, RuntimeError):  # a version that needs one of them is imported again, as usual
        hidden += [name for name in sys.modules if name.partition(".")[0] == "diffusers"]
    finally:
        for name in hidden:
            del sys.modules[name]
