import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

STORED = Path(__file__).parents[1] / "stored"
SPARE_BYTES, PROCESSOR_SECONDS = 3 * 2**30, 40


@contextmanager
def _capped():
    def give_up(*_):
        pytest.fail(f"It was still working after {PROCESSOR_SECONDS} seconds.")

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, give_up)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + SPARE_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, PROCESSOR_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.fixture
def capped():
    """A context in which work that would grind on, or fill the memory, fails instead."""
    return _capped


@pytest.fixture
def small(tmp_path, monkeypatch):
    """The current folder, with copies of the stored `clips/` and `run/`: ten clips of 16x16."""
    monkeypatch.chdir(shutil.copytree(STORED / "v2", tmp_path / "small"))
    return Path.cwd()
