"""The hidden file in a folder of samples, from which a stopped `sample` continues."""

import json
from pathlib import Path
from typing import Any

from onetake.errors import ConfigError
from onetake.system.storage import read_lines

JOURNAL = ".onetake-samples.jsonl"  # the request, then each finished clip
JOURNAL_FORMAT_VERSION = 1

Row = dict[str, Any]


class Journal:
    """Makes sure that the folder is empty or holds this same request's clips, so nothing else is replaced."""

    def __init__(self, out: Path, fingerprint: str) -> None:
        self.out, self.header = out, {"format_version": JOURNAL_FORMAT_VERSION, "request": fingerprint}
        header, *rows = (read_lines(out / JOURNAL) if out.is_dir() else []) or [{}]
        self.done = {row["path"]: row for row in rows}
        self.begun = header == self.header
        if not self.begun and out.exists() and (not out.is_dir() or any(out.glob("[!.]*"))):
            holds = "the clips of another request" if header else "other files"
            raise ConfigError(f"{out} holds {holds}. Give --out a new or empty folder.")

    def has(self, name: str) -> bool:
        return self.begun and name in self.done and (self.out / name).exists()

    def begin(self) -> None:
        if not self.begun:
            self.out.mkdir(parents=True, exist_ok=True)
            (self.out / JOURNAL).write_text(json.dumps(self.header), encoding="utf-8")
            self.begun, self.done = True, {}

    def add(self, row: Row) -> None:
        self.done[row["path"]] = row
        with (self.out / JOURNAL).open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(row))

    def rows(self) -> list[Row]:
        return [self.done[name] for name in sorted(self.done, key=lambda name: (len(name), name))]
