"""Which of a folder's files make a clip together. Names decide here, and DICOM's headers in `series`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from statistics import median_low

from onetake.media.clip import Source
from onetake.media.finding.series import join_series
from onetake.media.readers import NUMBERED, Contents

_DIGITS = re.compile(r"([0-9]+)")
_LAST_WORD = re.compile(r"([a-z]*)[-_ .=]*$")

# The words that microscopes and converters write before a number.
_TIME = {"t", "tp", "time", "timepoint", "frame", "phase", "sk"}
_DEPTH = {"z", "slice", "plane"}
_PLACE = {"pos", "position", "xy", "well", "site", "field", "fov", "tile", "patient", "subject", "case"}
_CHANNEL = {"c", "ch", "chan", "channel", "w", "wavelength"}
_VAGUE = {"", "img", "image"}
_MOST_CHANNELS = 8
_FEWEST_VOLUMES = 3  # two are more often end-diastole and end-systole than a clip

_SLICES = "The names count slices, which are played as time. Use --exclude if that is wrong."
_TWO_COUNTERS = (
    "Several numbers change in the names, and the last is taken for time. "
    "If time is another, write t before that one."
)
_VOLUMES = (
    "The names count time, so each file is read as a volume and each slice as a clip. "
    "If every file is a clip, give each its own folder."
)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts frame9 before frame10."""
    parts = _DIGITS.split(name.lower())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name


def counts_time(name: str) -> bool:
    """As frame_007.png and t007.tif say that they do."""
    return any(_LAST_WORD.findall(text)[0] in _TIME for text in _DIGITS.split(name.lower())[:-1:2])


def clips_of_files(folder: Path, files: dict[str, Contents]) -> list[Source]:
    """The clips that these files, given in natural order, hold alone or together."""
    joined = [*join_series(folder, files), *_numbered_pictures(folder, files), *_volumes(folder, files)]
    joined.sort(key=lambda source: natural_key(source.files[0]))
    if len(joined) > 1:
        joined = [replace(source, index=index) for index, source in enumerate(joined)]
    taken = {name for source in joined for name in source.files}
    whole, stills = [], []
    for name, contents in files.items():
        if name in taken:
            continue
        if contents.series:
            stills.append(Source(folder / name))
        else:
            indices = [None] if contents.clips == 1 else range(contents.clips)
            whole += [Source(folder / name, index, attached=contents.attached) for index in indices]
    return [*whole, *joined, *stills]


def _numbered_pictures(folder: Path, files: dict[str, Contents]) -> Iterator[Source]:
    for run, _, doubt in _runs([name for name, contents in files.items() if contents.series == NUMBERED]):
        yield Source(folder, files=run, separable=True, doubt=doubt)


def _volumes(folder: Path, files: dict[str, Contents]) -> Iterator[Source]:
    """A volume for each time point, as in t000.tif, t001.tif, gives a clip for each slice."""
    alike = defaultdict(list)
    for name, contents in files.items():
        if contents.depth and not (contents.series or contents.plane):
            alike[contents.clips, contents.depth].append(name)
    for (clips, depth), names in alike.items():
        for run, word, _ in _runs(names):
            if word in _TIME and len(run) >= _FEWEST_VOLUMES:
                for plane in product(range(clips), range(depth)):
                    yield Source(folder, files=run, plane=plane, doubt=_VOLUMES)


def _runs(names: list[str]) -> Iterator[tuple[tuple[str, ...], str, str]]:
    """Names that differ only in a counter, the word before that counter, and what is doubtful."""
    alike: dict[tuple[str, ...], dict[str, list[int]]] = defaultdict(dict)
    for name in names:
        parts = _DIGITS.split(name.lower())
        alike[tuple(parts[::2])][name] = [int(part) for part in parts[1::2]]
    for texts, numbers in alike.items():
        words = [_LAST_WORD.findall(text)[0] for text in texts]
        counts = [len(set(column)) for column in zip(*numbers.values(), strict=True)]
        counter, doubt = _counter(words, counts)
        if counter is None:
            continue
        runs = defaultdict(list)
        for name, values in numbers.items():
            runs[(*values[:counter], *values[counter + 1 :])].append(name)
        for run in runs.values():
            if len(run) > 1 and _is_regular([numbers[name][counter] for name in run]):
                yield tuple(run), words[counter], doubt


def _counter(words: list[str], counts: list[int]) -> tuple[int | None, str]:
    """Which number counts frames, from the word before each and how many values each takes."""
    changing = [
        at
        for at, count in enumerate(counts)
        if count > 1 and words[at] not in _PLACE and not (words[at] in _CHANNEL and count <= _MOST_CHANNELS)
    ]
    timed = [at for at in changing if words[at] in _TIME]
    plain = [at for at in changing if words[at] not in _TIME | _DEPTH]
    if timed:
        best = max(reversed(timed), key=counts.__getitem__)
        # T1_017.png and T2_017.png name two contrasts of MRI, and the later number counts frames.
        if counts[best] > 2 or not plain or plain[-1] < best:
            return best, ""
    if plain:
        return plain[-1], _TWO_COUNTERS * any(words[at] in _VAGUE for at in plain[:-1])
    return (changing[-1], _SLICES) if changing else (None, "")


def _is_regular(numbers: list[int]) -> bool:
    """Whether these count frames, with a few missing or at a steady step, unlike a choice of photos."""
    if numbers[-1] - numbers[0] < 2 * len(numbers) - 1:
        return True
    steps = [after - before for before, after in pairwise(numbers)]
    usual = median_low(steps)
    return len(steps) > 1 and 2 * sum(abs(step - usual) <= usual / 4 for step in steps) > len(steps)
