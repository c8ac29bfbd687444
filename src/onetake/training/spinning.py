"""Lets torch's idle threads spin while the cores are ours alone, and sleep soon while others need them.

Waking a thread can take longer than a small network's operation, so sleeping can halve the pace. But a
spinning thread holds a core while the one that it waits for has lost its own to another program. GNU OpenMP
reads its spin count only once. It does cut it to 100 while it has more threads than there are cores, so an
idle team of further threads serves as a switch. Unlike fewer threads, that changes no rounding.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch
from threadpoolctl import threadpool_limits

from onetake.system.processors import cores

SECONDS_BETWEEN_LOOKS = 0.5
TOLERATED_CORES = 0.25  # that other programs may take from our threads


@contextmanager
def limit_openmp_spinning() -> Iterator[None]:
    threads, done = torch.get_num_threads(), threading.Event()
    if threads == 1 or not psutil.LINUX:
        yield
        return
    watcher = threading.Thread(target=_watch, args=(threads, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _watch(threads: int, done: threading.Event) -> None:
    was_crowded, then, used = False, time.monotonic(), _seconds_of_others()
    with ExitStack() as team:
        while not done.wait(SECONDS_BETWEEN_LOOKS):
            now, total = time.monotonic(), _seconds_of_others()
            is_crowded = (total - used) / (now - then) > cores() - threads + TOLERATED_CORES
            if is_crowded and not was_crowded:
                team.enter_context(_idle_team())
            elif not is_crowded:
                team.close()
            was_crowded, then, used = is_crowded, now, total


def _seconds_of_others() -> float:
    """The processor time that other programs have had on our cores."""
    allowed = os.sched_getaffinity(0)
    times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in allowed]
    return sum(each.user + each.nice + each.system for each in times) - time.process_time()


@contextmanager
def _idle_team() -> Iterator[None]:
    """A team lives as long as the thread that began it."""
    dismissed = threading.Event()

    def lead() -> None:
        torch.get_num_threads()  # a thread's first such call sets its own count, and would undo the limit
        with threadpool_limits(cores() + 1, "openmp"):
            torch.ones(2**17)  # large enough to be shared among threads
        dismissed.wait()

    leader = threading.Thread(target=lead, daemon=True)
    leader.start()
    try:
        yield
    finally:
        dismissed.set()
        leader.join()
