import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest
import torch

from onetake.system.processors import cores
from onetake.training.spinning import limit_openmp_spinning
from tests.training.harness import Child, succeed


def threads():
    return {each.id for each in psutil.Process().threads()}


def soon(holds):
    deadline = time.monotonic() + 30
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds()


def count_threads_beside_busy_programs():
    torch.set_num_threads(2)
    before = threads()
    with ExitStack() as stack:
        for _ in range(cores()):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        with limit_openmp_spinning():
            assert soon(lambda: len(threads() - before) > 1 + cores())  # the watcher, and the team
    assert soon(lambda: not threads() - before)


@pytest.mark.skipif(not psutil.LINUX, reason="only GNU OpenMP has this switch")
def test_beside_busy_programs_openmp_has_more_threads_than_cores_until_training_ends():
    """In a process of its own, where no other test's server starts a thread."""
    succeed(Child(count_threads_beside_busy_programs).wait())
