"""Preparing batches ahead of the updates that take them."""

import shutil
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from onetake.data.caches.store import prefetch
from onetake.errors import OnetakeError
from onetake.system.processors import cores
from onetake.training.devices import Devices

Loaded = TypeVar("Loaded")

THREADS, MOST_PROCESSES = 4, 8
SHARED_MEMORY, ENOUGH_SHARED_MEMORY = Path("/dev/shm"), 4 * 2**30  # Docker gives 64 MiB unless it is asked


def load_ahead(
    load: Callable[[int], Loaded], first: int, workers: int | None, devices: Devices
) -> Iterator[Loaded]:
    """`load` of each step from `first` on. Threads wait for Python's lock, and cannot keep a GPU busy."""
    kind = devices.device.type
    if kind == "cuda" and workers != 0 and _may_fork(devices.count):
        processes = workers or max(1, min(MOST_PROCESSES, cores() // devices.count - 1))
        return in_processes(load, first, processes, pin=True)
    return prefetch(load, count(first), THREADS * (kind != "cpu") if workers is None else workers)


def _may_fork(devices: int) -> bool:
    if sys.platform != "linux" or not SHARED_MEMORY.is_dir():
        return False
    return shutil.disk_usage(SHARED_MEMORY).total >= ENOUGH_SHARED_MEMORY * devices


class StepDataset(Dataset[Loaded | OnetakeError], Generic[Loaded]):
    def __init__(self, load: Callable[[int], Loaded]) -> None:
        self.load = load

    def __getitem__(self, index: int) -> Loaded | OnetakeError:
        try:
            return self.load(index)
        except OnetakeError as error:  # the loader would put a traceback into its message
            return error


def in_processes(load: Callable[[int], Loaded], first: int, workers: int, pin: bool) -> Iterator[Loaded]:
    loader: DataLoader[Any] = DataLoader(
        StepDataset(load),
        batch_size=None,
        sampler=count(first),
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_ignore_signals,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # or it would draw from the user's own
    )
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking beside threads
        batches: Any = iter(loader)
    try:
        for loaded in batches:
            if isinstance(loaded, OnetakeError):
                raise loaded
            yield loaded
    finally:  # a traceback would keep them alive, and Python's exit would then wait for them
        batches._shutdown_workers()


def _ignore_signals(worker: int) -> None:
    """A scheduler signals all of a job's processes. The main one saves a checkpoint, and then ends these."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
