"""Unfinished files. Each names the process that writes it, so a later command can tell that it was killed."""

import os
import platform
import re
import shutil
import time
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

import psutil

PARTIAL_PREFIX = ".partial-"
ABANDONED_AFTER = 24 * 3600  # seconds, for a writer on another machine
CLOCK_SLACK = 60  # seconds by which a file server's clock may lag

_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
# The first release named no writer.
_PARTIAL = re.compile(
    rf"{re.escape(PARTIAL_PREFIX)}(?:(?P<host>[0-9a-f]{{8}})-(?P<pid>\d{{1,9}})-)?[0-9a-f]{{12}}(?:\.\w+)?"
)


def partial_path(path: Path) -> Path:
    """Beside `path` and hidden, so that no reader lists it. The suffix is kept, since encoders go by it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix if path.suffix[1:].isalnum() else ""
    return path.with_name(f"{PARTIAL_PREFIX}{_HOST}-{os.getpid()}-{uuid.uuid4().hex[:12]}{suffix}")


def clear_leftovers(folder: Path, *, is_locked: bool = False) -> None:
    """Remove what killed commands were writing. Under a lock, no other machine can be writing here."""
    for path in folder.glob(f"{PARTIAL_PREFIX}*"):
        if name := _PARTIAL.fullmatch(path.name):
            with suppress(OSError):  # another command cleared it first, or it is another user's
                written = path.stat().st_mtime
                if name["host"] == _HOST:
                    is_abandoned = not _has_run_since(int(name["pid"]), written)
                else:
                    is_abandoned = is_locked or time.time() - written > ABANDONED_AFTER
                if is_abandoned:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()


def _has_run_since(pid: int, moment: float) -> bool:
    """Whether that process lives. One that began later has merely been given the same pid."""
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < moment + CLOCK_SLACK
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess:
        return False
