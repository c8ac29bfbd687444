"""Text from a user's files, made safe to print."""

import re
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """A terminal would obey a control character, so it is spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return printable("\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows))
