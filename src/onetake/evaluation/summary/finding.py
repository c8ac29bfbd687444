"""A sentence of the summary, with how much it matters."""

from collections.abc import Sequence
from enum import IntEnum

from onetake.evaluation.intervals import Estimate


class Gravity(IntEnum):
    """The gravest first."""

    PRIVACY = 0  # patients may be shown
    FAILURE = 1  # the clips are not what they claim to be
    WEAKNESS = 2
    DOUBT = 3
    GOOD = 4


Finding = tuple[Gravity, str]


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def with_interval(estimate: Estimate, spec: str = ".2f") -> str:
    return f"{estimate.value:z{spec}} ({interval(estimate, spec)})"


def interval(estimate: Estimate, spec: str = ".2f") -> str:
    return f"{estimate.low:z{spec}} to {estimate.high:z{spec}}"
