"""A temporary folder for real frames. They show patients, so they must not outlive the process."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = "onetake-scratch-"

# Its input ends when this process does, even by a signal that cannot be caught.
_REMOVE_AFTERWARDS = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Removed however this process ends. What a power cut leaves is removed by the next call."""
    _remove_abandoned()
    outer = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
    command = [sys.executable, "-I", "-S", "-c", _REMOVE_AFTERWARDS, str(outer)]
    # Apart from the terminal, on POSIX and on Windows, the remover is spared when that closes.
    detached = getattr(subprocess, "DETACHED_PROCESS", 0)
    remover = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, creationflags=detached)
    with remover, FileLock(outer / "lock"):
        (folder := outer / "files").mkdir()
        yield folder


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/files"):  # made only once the lock is held
        with suppress(OSError):  # a running command holds the lock, or the folder is another user's
            with FileLock(folder.with_name("lock"), timeout=0):
                pass
            shutil.rmtree(folder.parent)
