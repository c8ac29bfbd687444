"""The playground's folder. It holds uploads, which show patients, so it must not outlive the server."""

import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = "onetake-playground-"
KEPT_UPLOADS = 16  # that tabs are using, and as many that none is

# Its input ends when the server does, even by a signal that cannot be caught.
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
        with suppress(OSError):  # a running server holds the lock, or the folder is another user's
            with FileLock(folder.with_name("lock"), timeout=0):
                pass
            shutil.rmtree(folder.parent)


class Uploads:
    """Gradio gives each upload a folder in `root`. One tab's uploads never push out another's."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._used: dict[str, set[Path]] = {}  # by tab, the latest last
        self._lock = threading.Lock()

    def use(self, tab: str, files: list[Path]) -> None:
        """Keep `files` for this tab, and remove those that it used before and no tab uses now."""
        with self._lock:
            before = self._used.pop(tab, set())
            if files:
                self._used[tab] = {file.parent for file in files}
            self._used = dict(list(self._used.items())[-KEPT_UPLOADS:])
            for folder in before.intersection(self._unused()):
                shutil.rmtree(folder, ignore_errors=True)

    def make_room(self) -> None:
        """For one more."""
        with self._lock:
            newest_first = sorted(self._unused(), key=lambda each: each.stat().st_mtime_ns, reverse=True)
            for folder in newest_first[KEPT_UPLOADS - 1 :]:
                shutil.rmtree(folder, ignore_errors=True)

    def _unused(self) -> set[Path]:
        return set(self.root.glob("*/")).difference(*self._used.values())
