"""Remembers what was learnt of each file, so that an unchanged one is not opened again."""

import base64
import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from onetake.media import ClipInfo
from onetake.media.clip import Box
from onetake.media.failures import reading
from onetake.media.finding.discovery import peek_header
from onetake.media.readers import Contents
from onetake.system.storage import atomic_file, stamp

logger = logging.getLogger(__name__)

VERSION = 5  # raise it when a reader would probe the same file differently

_INFO, _CONTENTS = TypeAdapter(ClipInfo), TypeAdapter(Contents)
_TEXT: TypeAdapter[tuple[Box, ...] | None] = TypeAdapter(tuple[Box, ...] | None)


class Probed(NamedTuple):
    stamp: str
    digest: str
    info: ClipInfo
    scan: ClipInfo | None = None  # as `--crop auto` cuts it, once that was asked for
    text: tuple[Box, ...] | None = None  # where burned-in text is, once that was searched for


class ProbeIndex:
    """Clips and headers by name. What was not asked for since loading is dropped on saving."""

    def __init__(self, path: Path | None, root: Path) -> None:
        self._path, self._root = path, root
        self._old_clips: dict[str, Probed] = {}
        self._old_headers: dict[str, tuple[str, Contents]] = {}
        self._clips: dict[str, Probed] = {}
        self._headers: dict[str, tuple[str, Contents]] = {}
        if path is not None and path.exists():
            try:
                self._load(path)
            except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
                logger.warning("%s is damaged, so the clips are read again.", path)

    def _load(self, path: Path) -> None:
        stored = json.loads(path.read_bytes())
        if stored["version"] != VERSION:
            return
        clips = stored["clips"]
        for name, row in clips.items():
            clips[name] = _from_row(*row)  # in place, so that the rows are freed as it goes
        headers = {
            name: (known, _CONTENTS.validate_python(row)) for name, (known, row) in stored["headers"].items()
        }
        self._old_clips, self._old_headers = clips, headers

    def peek(self, path: Path) -> Contents:
        name = path.relative_to(self._root).as_posix()
        with reading(path):
            current = stamp([path])
        known = self._old_headers.get(name)
        self._headers[name] = known if known and known[0] == current else (current, peek_header(path))
        return self._headers[name][1]

    def recall(self, name: str, current_stamp: str) -> Probed | None:
        known = self._old_clips.get(name)
        if known is None or known.stamp != current_stamp:
            return None
        self._clips[name] = known
        return known

    def remember(self, name: str, probed: Probed) -> None:
        self._clips[name] = probed

    def save(self) -> None:
        if self._path is None or (self._clips == self._old_clips and self._headers == self._old_headers):
            return
        content = {
            "version": VERSION,
            "clips": {name: _to_row(probed) for name, probed in self._clips.items()},
            "headers": self._headers,
        }
        with atomic_file(self._path, durable=False) as partial:
            partial.write_text(json.dumps(content, separators=(",", ":")), encoding="ascii")


def _to_row(probed: Probed) -> tuple[object, ...]:
    infos = [
        _INFO.dump_python(info, exclude_defaults=True) | {"times": base64.b64encode(info.times).decode()}
        for info in (probed.info, probed.scan)
        if info
    ]
    return probed.stamp, probed.digest, probed.text, *infos


def _from_row(known: str, digest: str, text: object, *infos: dict[str, Any]) -> Probed:
    whole, *scan = (
        _INFO.validate_python(info | {"times": base64.b64decode(info["times"])}) for info in infos
    )
    return Probed(known, str(digest), whole, next(iter(scan), None), _TEXT.validate_python(text))
