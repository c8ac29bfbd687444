"""The rule for a folder that a command writes: one command at a time, and it replaces only its own files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from onetake.errors import RunError
from onetake.system.leftovers import clear_leftovers
from onetake.system.storage import append_line, atomic_file, file_digest, read_lines

RUN_MARKER = ".onetake"  # also keeps a folder inside DATA from being read as clips
SAMPLES_MARKER = ".onetake-samples.jsonl"


def is_run(folder: Path) -> bool:
    return (folder / "config.yaml").is_file() and (folder / "record.json").is_file()


def is_held(lock_file: Path) -> bool:
    try:
        with FileLock(lock_file, timeout=0) if lock_file.exists() else nullcontext():
            return False
    except OSError as error:  # nobody trains in a folder that is read-only
        return isinstance(error, Timeout)


@contextmanager
def holding(lock_file: Path, activity: str) -> Iterator[None]:
    """Lock the file's folder, and clear what a killed command left. A lock dies with its holder."""
    folder = lock_file.parent
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock_file, thread_local=False).acquire(timeout=0.5)  # `is_held` takes it for a moment
    except Timeout:
        raise RunError(
            f"Another process is {activity} {folder}. Wait for it, or give another --out."
        ) from None
    with held:
        clear_leftovers(folder, is_locked=True)
        yield


class OwnFiles:
    """The digests of the files that a command writes again and again, which tell them from a user's edits."""

    LIST = ".onetake-files.jsonl"

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def may_replace(self, name: str) -> bool:
        path = self.folder / name
        if not os.path.lexists(path):
            return True
        return path.is_file() and {name: file_digest(path).hex()} in read_lines(self.folder / self.LIST)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """The digest is noted first, so that no kill leaves a file that seems to be the user's."""
        with atomic_file(self.folder / name) as partial:
            yield partial
            append_line(self.folder / self.LIST, {name: file_digest(partial).hex()})
