"""The small languages of `sample`'s options: `--with`, `--size` and `--keep`."""

import re
from collections.abc import Sequence

import numpy as np

from onetake.errors import ConfigError

MAX_SWEEP = 64
_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*"


def parse_conditions(assignments: Sequence[str]) -> list[dict[str, str | float]]:
    """The labels of one clip, or of each clip of a sweep."""
    sweep: list[dict[str, str | float]] = [{}]
    swept = None
    for assignment in assignments:
        column, equals, value = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--with takes COLUMN=VALUE or COLUMN=FIRST:LAST:N, not '{assignment}'.")
        values: list[str | float] = [value]
        if span := re.fullmatch(rf"{_NUMBER}:{_NUMBER}:\s*(\d{{1,9}})", value):
            if swept or not 2 <= int(span[3]) <= MAX_SWEEP:
                raise ConfigError(f"A sweep runs over one column, with 2 to {MAX_SWEEP} values: ef=20:70:6.")
            with np.errstate(all="ignore"):  # a label that overflows is refused by its column
                values = np.linspace(float(span[1]), float(span[2]), int(span[3])).round(10).tolist()
            swept = column.strip().casefold()
        if column.strip().casefold() == swept and swept in map(str.casefold, sweep[0]):
            raise ConfigError(f"--with gives '{column.strip()}' both a sweep and a value. Leave one out.")
        sweep = [{**labels, column.strip(): each} for labels in sweep for each in values]
    return sweep


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"(\d{1,9})(?:[xX](\d{1,9}))?", text.strip())):
        raise ConfigError(f"--size takes HxW in pixels, such as 64x96, not '{text}'.")
    return int(sides[1]), int(sides[2] or sides[1])


def parse_keep(text: str, frames: int) -> list[int]:
    """Indices into a clip of `frames` frames."""
    if pattern := re.fullmatch(r"(first|every):([1-9]\d{0,8})|first", text):
        number = int(pattern[2] or 1)
        indices = list(range(0, frames, number) if pattern[1] == "every" else range(min(number, frames + 1)))
    elif re.fullmatch(r"\d{1,9}(\s*,\s*\d{1,9})*", text):
        indices = sorted({int(index) for index in text.split(",")})
    else:
        raise ConfigError(f"--keep takes first, first:N, every:N or I,J,K, not '{text}'.")
    if indices[-1] >= frames:
        raise ConfigError(f"--keep {text} goes beyond the clip, whose frames are 0 to {frames - 1}.")
    return indices
