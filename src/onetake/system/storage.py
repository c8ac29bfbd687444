"""Atomic writes and format versions, shared by everything that is stored."""

import errno
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from onetake.errors import ConfigError, ModelError, NewerFormatError, RunError
from onetake.system.leftovers import clear_leftovers, partial_path

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PAUSES = (0.1, 0.3, 1, 3, 10) if os.name == "nt" else ()  # in seconds


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def move(source: Path, destination: Path) -> Path:
    """Rename, and wait for a virus scanner or an indexer: on Windows, nothing that is open can be renamed."""
    for seconds in PAUSES:
        with suppress(PermissionError):
            return source.replace(destination)
        time.sleep(seconds)
    return source.replace(destination)


@contextmanager
def atomic_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` only if the block succeeds.

    `durable` also waits for the disk, which a file that can be rebuilt need not do.
    """
    partial = partial_path(path)
    try:
        yield partial
        if durable:
            _flush(partial)
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill. It replaces `path` only if the block succeeds. Other files there stay.

    No portable call swaps two folders, so the old one steps aside first. `surviving_folder` finds
    it there if the process died between the two renames.
    """
    previous = _previous_path(path)
    with _partial_folder(path) as partial:
        yield partial
        _flush_all(partial)
        if path.exists():
            _retire(previous, path)
            move(path, previous)
        move(partial, path)
        _retire(previous, path)


@contextmanager
def _partial_folder(path: Path) -> Iterator[Path]:
    """Hidden, beside `path`."""
    clear_leftovers(path.parent)
    partial = partial_path(path)
    partial.mkdir()
    try:
        yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _flush_all(folder: Path) -> None:
    for file in folder.rglob("*"):
        if file.is_file():
            _flush(file)


def _retire(old: Path, new: Path) -> None:
    """Remove what `new` has a successor of, and move the rest into it: a user put that there."""
    if old.is_symlink() or old.is_file():
        old.unlink()
    elif old.is_dir():
        for entry in list(old.iterdir()):
            if os.path.lexists(new / entry.name):
                _retire(entry, new / entry.name)
            else:
                move(entry, new / entry.name)
        with suppress(OSError):  # a network disk keeps a file that is still open
            old.rmdir()


def check_destination(out: Path) -> None:
    """Refuse before the work a path that could not be written after it."""
    try:
        out.stat()
    except FileNotFoundError:
        pass
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot write to {out}: {cause}. Give another --out.") from None


def check_utf8(path: Path) -> None:
    """safetensors opens no other path."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise ConfigError(
            f"The path {str(path)!a} is not UTF-8 here, so weights cannot be read from it. "
            "Rename it, or set PYTHONUTF8=1 if its name is UTF-8 and the locale is not."
        ) from None


def check_unused(out: Path, ours: Path | None = None) -> None:
    check_destination(out)
    clear_leftovers(out)
    # A disk's top folder is empty but for lost+found.
    if out.exists() and (not out.is_dir() or set(os.listdir(out)) - {"lost+found", ours and ours.name}):  # noqa: PTH208
        raise ConfigError(f"{out} holds files, and none is ever replaced. Give --out a new or empty folder.")


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yield a folder to fill. What it holds appears in `out` only if the block succeeds.

    A folder that exists is filled from within, so that it keeps its permissions and may be a mount point.
    It needs no lock: a second command finds the first one's files, finished or not, and stops.
    """
    target = out.resolve()
    try:
        with _partial_folder(target / "inner" if target.is_dir() else target) as folder:
            yield folder
            _flush_all(folder)
            check_unused(out, folder)  # files may have arrived since the command began
            if not target.exists():
                move(folder, target)
                return
            for entry in sorted(folder.iterdir(), key=Path.is_file):  # a model's index after its networks
                shutil.move(entry, target / entry.name)
    except OSError as error:
        cure = "Free some disk space" if error.errno in DISK_FULL else "Give another --out"
        raise RunError(
            f"Cannot write {out}: {error.strerror or error}. {cure}, and run this again."
        ) from error


def _previous_path(path: Path) -> Path:
    return path.with_name(f".previous-{path.name}")


def surviving_folder(path: Path) -> Path:
    """`path`, or its predecessor if an `atomic_folder` was cut off while replacing it."""
    previous = _previous_path(path)
    return previous if previous.is_dir() and not path.exists() else path


def finish_replacing(path: Path) -> None:
    """Tidy up after an `atomic_folder` that was cut off. Nothing else may be writing `path`."""
    previous = _previous_path(path)
    if surviving_folder(path) == previous:
        move(previous, path)
    _retire(previous, path)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def check_version(found: object, supported: int, what: str) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or found < 1:
        raise ModelError(f"{what} has no format version, so Onetake did not write it or it is damaged.")
    if found > supported:
        raise NewerFormatError(
            f"{what} has format version {found}, and this Onetake reads up to {supported}. Upgrade Onetake."
        )


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The rows of a JSON Lines file that may be absent, without the lines that are cut short or damaged."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError, RecursionError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict)]


def append_line(path: Path, row: dict[str, Any]) -> None:
    """The line break comes first, so that a line which a kill cut short spoils no other."""
    with path.open("a", encoding="utf-8") as file:
        file.write("\n" + json.dumps(row))


def size_of(path: Path) -> int:
    """The bytes of a file, or of all files in a folder."""
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())


def file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def stamp(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files does: ctime catches an edit that restores size and mtime."""
    state = hashlib.blake2b(digest_size=8)
    for path in paths:
        status = path.stat()
        state.update(ascii((path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return state.hexdigest()
