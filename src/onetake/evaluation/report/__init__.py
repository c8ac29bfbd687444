"""Results in words, tables and figures: for the terminal, `report.html` and a paper."""

from collections.abc import Mapping
from dataclasses import dataclass


class Alarm(str):
    """A sentence of a stage's summary that is grave enough for the top of the report."""


@dataclass(frozen=True)
class Curve:
    title: str
    lines: Mapping[str, str]  # the legend of each metric
    scale: str = "linear"
    caption: str = ""  # what it shows and what is good, for a reader who has trained no network
