"""The hidden file in a folder of samples, from which a stopped `sample` continues."""

import json
from pathlib import Path
from typing import Any

from onetake.errors import ConfigError
from onetake.system.ownership import SAMPLES_MARKER
from onetake.system.storage import append_line, check_version, read_lines, write_text

JOURNAL_FORMAT_VERSION = 1

Row = dict[str, Any]


class Journal:
    """The request, and then a row for each clip. The folder must be empty, or hold this request's clips."""

    def __init__(self, out: Path, fingerprint: str) -> None:
        self.out, self.header = out, {"format_version": JOURNAL_FORMAT_VERSION, "request": fingerprint}
        self.path = out / SAMPLES_MARKER
        header, *rows = (read_lines(self.path) if out.is_dir() else []) or [{}]
        if "request" in header:
            check_version(header.get("format_version"), JOURNAL_FORMAT_VERSION, str(self.path))
        self.begun = header == self.header
        self.done = {row["path"]: row for row in rows if self.begun and _is_clip(row)}
        if not self.begun and out.exists() and (not out.is_dir() or any(out.glob("[!.]*"))):
            holds = "the clips of another request" if header else "other files"
            raise ConfigError(f"{out} holds {holds}. Give --out a new or empty folder.")

    def has(self, name: str) -> bool:
        """With its mask, if it had one."""
        files = (name, str(self.done.get(name, {}).get("mask", name)))
        return name in self.done and all((self.out / file).exists() for file in files)

    def begin(self) -> None:
        if not self.begun:
            write_text(self.path, json.dumps(self.header))
            self.begun = True

    def add(self, row: Row) -> None:
        self.done[row["path"]] = row
        append_line(self.path, row)

    def rows(self) -> list[Row]:
        """In order, with those of clips that have been removed since."""
        return [dict(self.done[name]) for name in sorted(self.done, key=lambda name: (len(name), name))]


def _is_clip(row: Row) -> bool:
    is_plain = all(isinstance(value, str | int | float | None) for value in row.values())
    return is_plain and isinstance(row.get("path"), str) and row["path"].partition(".")[0].isdecimal()
