"""Captions from `.txt` files that are named for their clips."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from onetake.data.labels.tables import decoded
from onetake.data.names import file_of, without_extension

_MAX_BYTES = 2**13
_WORD = re.compile(r"[^\W\d_]{2}")  # a file of numbers, such as boxes or times, is no caption


def captions_beside(
    root: Path, clips: Sequence[str], texts: Sequence[str], sidecars: Collection[str]
) -> dict[str, str]:
    """By clip. `sidecars` are the files whose `key: value` lines are labels."""
    files = {name.lower(): name for name in texts if name not in sidecars}
    found = {}
    for clip in clips:
        stem, whole = without_extension(clip).lower(), file_of(clip).lower()
        name = files.get(f"{stem}.txt") or files.get(f"{whole}.txt")
        with suppress(OSError, ValueError):
            if name and (root / name).stat().st_size <= _MAX_BYTES:
                text = " ".join(decoded((root / name).read_bytes())[0].split())
                if _WORD.search(text):
                    found[clip] = text
    return found
