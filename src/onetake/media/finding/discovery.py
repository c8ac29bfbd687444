"""Find the clips in a folder, reading no more than the headers of those formats that need it."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from onetake.errors import DataError
from onetake.media.clip import Skipped, Source, UnreadableError
from onetake.media.failures import reading
from onetake.media.finding.selection import Selection
from onetake.media.finding.sequences import clips_of_files, natural_key
from onetake.media.readers import NUMBERED, Contents, format_by_name, reader_for
from onetake.system.ownership import RUN_MARKER, SAMPLES_MARKER

_JUNK = {"thumbs.db", "ehthumbs.db", "desktop.ini", "dicomdir", "__macosx", "$recycle.bin", "@eadir"}
_JUNK |= {"license", "licence", "readme"}
_TEXTS = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".jsonl", ".json", ".yaml", ".yml", ".md", ".cfg", ".ini")
_MAX_DEPTH = 64  # of folders
_RUN_FOLDERS = {"cache", "checkpoints", "model"}

Peek = Callable[[Path], Contents]


@dataclass
class Found:
    """What a folder holds, in a stable order. Paths are posix, and relative to the folder."""

    sources: list[Source] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # tables, notes and `key: value` files
    samples: list[str] = field(default_factory=list)  # the folders of generated clips that were taken


def peek_header(path: Path) -> Contents:
    with reading(path):
        return reader_for(path).peek(path)


def discover(root: Path) -> tuple[list[Source], list[Skipped]]:
    """The clips under `root`, or in that one file, and the files that cannot be clips."""
    found = survey(root, Selection(samples=True), peek_header)
    return found.sources, found.skipped


def survey(root: Path, selection: Selection, peek: Peek) -> Found:
    """A caller that remembers headers passes its own `peek`."""
    root, search = Path(root), _Search(selection, peek)
    if root.is_dir():
        search.walk(root, "")
    elif root.exists():
        search.take(root.parent, "", [root.name])
    else:
        raise DataError(f"There is no file or folder {root}. Check the path.")
    return search.found


class _Search:
    """`prefix` is a folder's relative path with a closing slash, and empty for the top one."""

    def __init__(self, selection: Selection, peek: Peek) -> None:
        self.found, self._selection, self._peek = Found(), selection, peek
        self._visited: set[str] = set()

    def walk(self, folder: Path, prefix: str) -> None:
        real = os.path.realpath(folder)
        if real in self._visited:  # links may form a circle
            return
        self._visited.add(real)
        if prefix.count("/") > _MAX_DEPTH:
            self._skip(prefix[:-1], f"it lies over {_MAX_DEPTH} folders deep")
            return
        files: list[str] = []
        folders: list[str] = []
        others: list[str] = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    kind = others
                    with suppress(OSError):  # such as a link to itself
                        kind = files if entry.is_file() else folders if entry.is_dir() else others
                    kind.append(entry.name)
        except OSError as error:
            self._skip(prefix[:-1] or ".", (error.strerror or "it cannot be listed").lower())
            return
        if prefix and (RUN_MARKER in files or ("config.yaml" in files and _RUN_FOLDERS & set(folders))):
            return
        if prefix and SAMPLES_MARKER in files:
            if not self._selection.takes_samples(prefix[:-1]):
                self._skip(prefix[:-1], f"it holds generated clips; --include '{prefix[:-1]}' takes them")
                return
            self.found.samples.append(prefix[:-1])
        files = _visible(files)
        self.found.texts += [prefix + name for name in files if name.lower().endswith(_TEXTS)]
        self.take(folder, prefix, [name for name in files if not name.lower().endswith(_TEXTS)])
        for name in _visible(others):
            self._skip(prefix + name, "it is a broken link or no ordinary file")
        for name in _visible(folders):
            self.walk(folder / name, f"{prefix}{name}/")

    def take(self, folder: Path, prefix: str, names: list[str]) -> None:
        files, reasons = {}, {}
        for name in names:
            if reason := self._selection.reason_against(prefix + name):
                reasons[name] = reason
                continue
            known = format_by_name(name)
            try:
                if known is None or known.peeks:
                    files[name] = self._peek(folder / name)
                else:
                    files[name] = Contents(series=NUMBERED if known.module == "picture" else "")
            except UnreadableError as error:
                reasons[name] = error.reason
        attached = {name for contents in files.values() for name in contents.attached}
        self.found.skipped += [Skipped(prefix + n, why) for n, why in reasons.items() if n not in attached]
        self.found.sources += clips_of_files(folder, files)

    def _skip(self, path: str, reason: str) -> None:
        self.found.skipped.append(Skipped(path, reason))


def _visible(names: list[str]) -> list[str]:
    kept = (name for name in names if not name.startswith((".", "~$")) and name.lower() not in _JUNK)
    return sorted(kept, key=natural_key)
