"""Find the clips in a folder, reading no more than the headers of those formats that need it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from onetake.errors import DataError
from onetake.media.clip import Skipped, Source, UnreadableError
from onetake.media.failures import reading
from onetake.media.readers import NUMBERED, Contents, format_by_name, reader_for
from onetake.media.sequences import group_frames, natural_key

_JUNK = {"thumbs.db", "ehthumbs.db", "desktop.ini", "dicomdir", "__macosx", "$recycle.bin", "@eadir"}
_NOT_CLIPS = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".jsonl", ".json", ".yaml", ".yml", ".md")
_RUN_MARK = ".onetake"
_RUN_FOLDERS = {"cache", "checkpoints", "model"}

Peek = Callable[[Path], Contents]


def peek_header(path: Path) -> Contents:
    with reading(path):
        return reader_for(path).peek(path)


def discover(root: Path, *, peek: Peek = peek_header) -> tuple[list[Source], list[Skipped]]:
    """The clips under `root`, or in that one file, in a stable order; and the files that cannot be clips.

    A caller that remembers headers passes its own `peek`.
    """
    root = Path(root)
    if root.is_dir():
        base, found = root, _walk(root, peek, set())
    elif root.exists():
        base, found = root.parent, _clips_among(root.parent, [root.name], peek)
    else:
        raise DataError(f"There is no file or folder {root}. Check the path.")
    sources, skipped = [], []
    for item in found:
        if isinstance(item, Source):
            sources.append(item)
        else:
            skipped.append(Skipped(item.path.relative_to(base).as_posix(), item.reason))
    return sources, skipped


def _walk(folder: Path, peek: Peek, visited: set[str]) -> Iterator[Source | UnreadableError]:
    is_root, real = not visited, os.path.realpath(folder)
    if real in visited:  # links may form a circle
        return
    visited.add(real)
    files: list[str] = []
    folders: list[str] = []
    others: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                kind = files if entry.is_file() else folders if entry.is_dir() else others
                kind.append(entry.name)
    except OSError as error:
        yield UnreadableError(folder, (error.strerror or "it cannot be listed").lower())
        return
    if not is_root and (_RUN_MARK in files or ("config.yaml" in files and _RUN_FOLDERS & set(folders))):
        return
    candidates = [name for name in _visible(files) if not name.lower().endswith(_NOT_CLIPS)]
    yield from _clips_among(folder, candidates, peek)
    for name in _visible(others):
        yield UnreadableError(folder / name, "it is a broken link or no ordinary file")
    for name in _visible(folders):
        yield from _walk(folder / name, peek, visited)


def _visible(names: list[str]) -> list[str]:
    kept = (name for name in names if not name.startswith((".", "~$")) and name.lower() not in _JUNK)
    return sorted(kept, key=natural_key)


def _clips_among(folder: Path, names: list[str], peek: Peek) -> Iterator[Source | UnreadableError]:
    single_frames = {}
    for name in names:
        path, known = folder / name, format_by_name(name)
        try:
            if known is None or known.peeks:
                contents = peek(path)
            else:
                contents = Contents(series=NUMBERED if known.module == "picture" else "")
        except UnreadableError as error:
            yield error
            continue
        if contents.series:
            single_frames[name] = contents
        elif contents.clips == 1:
            yield Source(path)
        else:
            yield from (Source(path, index) for index in range(contents.clips))
    groups = group_frames(single_frames)
    sequences = [tuple(group) for group in groups if len(group) > 1]
    for index, files in enumerate(sequences):
        yield Source(folder, index if len(sequences) > 1 else None, files)
    yield from (Source(folder / group[0]) for group in groups if len(group) == 1)
