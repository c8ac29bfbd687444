"""Which of a folder's one-frame files make a clip together."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low

from onetake.media.readers import NUMBERED, Contents

_DIGITS = re.compile(r"([0-9]+)")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts frame9 before frame10."""
    parts = _DIGITS.split(name.lower())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name


def group_frames(files: dict[str, Contents]) -> list[list[str]]:
    """Divide the names, given in natural order, into clips. A clip of one name is a still."""
    series = defaultdict(list)
    for name, contents in files.items():
        series[contents.series].append(name)
    clips = list(_numbered_runs(series.pop(NUMBERED, [])))
    for names in series.values():
        slices = defaultdict(list)
        for name in names:
            slices[files[name].place].append(name)
        # Where no slice repeats, the series is a sweep through a volume.
        clips += [names] if len(slices) == len(names) else slices.values()
    return sorted(clips, key=lambda names: natural_key(names[0]))


def _numbered_runs(names: list[str]) -> Iterator[list[str]]:
    alike: dict[tuple[str, ...], dict[str, list[int]]] = defaultdict(dict)
    for name in names:
        parts = _DIGITS.split(name.lower())
        alike[tuple(parts[::2])][name] = [int(part) for part in parts[1::2]]
    for numbers in alike.values():
        # The last number that changes counts frames, as in well3_t017_ch0.png. Earlier ones name the clip.
        changing = [i for i, column in enumerate(zip(*numbers.values(), strict=True)) if len(set(column)) > 1]
        if not changing:
            yield from ([name] for name in numbers)
            continue
        runs = defaultdict(list)
        for name, values in numbers.items():
            runs[tuple(values[: changing[-1]])].append(name)
        for run in runs.values():
            if _is_regular([numbers[name][changing[-1]] for name in run]):
                yield run
            else:
                yield from ([name] for name in run)


def _is_regular(numbers: list[int]) -> bool:
    """Whether these count frames, with a few missing or at a steady step, unlike a choice of photos."""
    if numbers[-1] - numbers[0] < 2 * len(numbers) - 1:
        return True
    steps = [after - before for before, after in pairwise(numbers)]
    usual = median_low(steps)
    return len(steps) > 1 and 2 * sum(abs(step - usual) <= usual / 4 for step in steps) > len(steps)
