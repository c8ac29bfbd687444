"""The findings in plain sentences. They go into model cards, so they hold no file name and no path."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple


class Gravity(IntEnum):
    """The gravest first."""

    PRIVACY = 0  # patients may be shown
    FAILURE = 1  # the clips are not what they claim to be
    WEAKNESS = 2
    DOUBT = 3
    GOOD = 4


class Finding(NamedTuple):
    gravity: Gravity
    sentence: str


class LabelFinding(NamedTuple):
    label: str
    gravity: Gravity
    verdict: str  # the words that follow its name
    figures: str


def of_labels(found: Sequence[LabelFinding], opening: str) -> list[Finding]:
    """A sentence for each label, and before those of several one line that covers them all."""
    found = sorted(found, key=lambda each: each.gravity)
    each = [
        Finding(gravity, f"{opening}{label} {verdict}: {figures}")
        for label, gravity, verdict, figures in found
    ]
    if len(found) < 2:
        return each
    lines = []
    for verdict in dict.fromkeys(one.verdict for one in found):
        first, *others = (one.label for one in found if one.verdict == verdict)
        alike = f", and the same holds for {len(others)} more" if len(others) > 2 else ""
        alike = alike or (f", and the same holds for {in_words(others)}" if others else "")
        lines.append(f"{opening}{first} {verdict}{alike}.")
    return [Finding(found[0].gravity, " ".join(lines)), *each]


def in_words(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last
