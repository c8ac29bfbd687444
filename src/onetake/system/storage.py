"""Atomic writes and format versions, shared by everything that is stored."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from onetake.errors import ConfigError, ModelError

PARTIAL_PREFIX = ".partial-"
PAUSES = (0.1, 0.3, 1, 3, 10) if os.name == "nt" else ()  # in seconds


def _partial_path(path: Path) -> Path:
    # Hidden, so that no reader lists it; the suffix is kept, since encoders go by it.
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")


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
    partial = _partial_path(path)
    try:
        yield partial
        if durable:
            _flush(partial)
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill. It replaces `path` only if the block succeeds.

    No portable call swaps two folders, so the old one steps aside first. `surviving_folder` finds
    it there if the process died between the two renames.
    """
    partial, previous = _partial_path(path), _previous_path(path)
    partial.mkdir()
    try:
        yield partial
        for file in partial.rglob("*"):
            if file.is_file():
                _flush(file)
        if path.exists():
            shutil.rmtree(previous, ignore_errors=True)
            move(path, previous)
        move(partial, path)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def check_unused(out: Path) -> None:
    if out.resolve() == Path.cwd():  # the finished folder takes its place, which would strand the shell
        raise ConfigError("--out cannot be the current folder. Give it a new one.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} holds files, and none is ever replaced. Give --out a new or empty folder.")


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yield a folder to fill, which becomes `out` whole or not at all."""
    with atomic_folder(out.resolve()) as folder:
        yield folder
        check_unused(out)  # files may have arrived since the command began


def _previous_path(path: Path) -> Path:
    return path.with_name(f".previous-{path.name}")


def surviving_folder(path: Path) -> Path:
    """`path`, or its predecessor if an `atomic_folder` was cut off while replacing it."""
    previous = _previous_path(path)
    return previous if previous.is_dir() and not path.exists() else path


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def check_version(found: object, supported: int, what: str) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int):
        raise ModelError(f"{what} has no format version, so Onetake did not write it or it is damaged.")
    if found > supported:
        raise ModelError(
            f"{what} has format version {found}, and this Onetake reads up to {supported}. Upgrade Onetake."
        )


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The rows of a JSON Lines file that may be absent, without a line that a kill cut short."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            rows.append(json.loads(line))
    return rows
