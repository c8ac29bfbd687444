"""Remembers what was learnt of each file, so that an unchanged one is not opened again."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter

from onetake.media import ClipInfo
from onetake.media.clip import Box
from onetake.media.failures import reading
from onetake.media.finding.discovery import peek_header
from onetake.media.readers import Contents
from onetake.system.storage import atomic_file, stamp

logger = logging.getLogger(__name__)

VERSION = 6  # raise it when a reader would probe the same file differently


class Probed(NamedTuple):
    stamp: str
    digest: str
    info: ClipInfo
    scan: ClipInfo | None = None  # as `--crop auto` cuts it, once that was asked for
    text: tuple[Box, ...] | None = None  # where burned-in text is, once that was searched for


_PROBED = TypeAdapter(Probed, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
_HEADER = TypeAdapter(tuple[str, Contents])  # with the file's stamp


class ProbeIndex:
    """Clips and headers by name. What was not asked for since loading is dropped on saving."""

    def __init__(self, path: Path | None, root: Path) -> None:
        self._path, self._root = path, root
        self._clips, self._old_clips = dict[str, Probed](), dict[str, Probed]()
        self._headers, self._old_headers = dict[str, Any](), dict[str, Any]()
        try:
            if path and path.exists() and (stored := json.loads(path.read_bytes()))["version"] == VERSION:
                self._old_clips = {
                    name: _PROBED.validate_python(row) for name, row in stored["clips"].items()
                }
                self._old_headers = {n: _HEADER.validate_python(row) for n, row in stored["headers"].items()}
        except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            logger.warning("%s is damaged, so the clips are read again.", path)

    def peek(self, path: Path) -> Contents:
        name = path.relative_to(self._root).as_posix()
        with reading(path):
            current = stamp([path])
        known = self._old_headers.get(name)
        self._headers[name] = known if known and known[0] == current else (current, peek_header(path))
        return self._headers[name][1]

    def recall(self, name: str, current_stamp: str) -> Probed | None:
        known = self._old_clips.get(name)
        return self._clips.setdefault(name, known) if known and known.stamp == current_stamp else None

    def remember(self, name: str, probed: Probed) -> None:
        self._clips[name] = probed

    def save(self) -> None:
        if self._path is None or (self._clips == self._old_clips and self._headers == self._old_headers):
            return
        dump = partial(_PROBED.dump_python, mode="json", exclude_defaults=True)
        clips = {name: dump(probed) for name, probed in self._clips.items()}
        with atomic_file(self._path, durable=False) as file:  # json, unlike pydantic, takes any file name
            file.write_text(json.dumps({"version": VERSION, "clips": clips, "headers": self._headers}))
