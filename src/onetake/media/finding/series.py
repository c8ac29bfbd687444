"""Divide DICOM's pictures into clips and order them in time, be they files or the frames of one file."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from onetake.media.clip import Source
from onetake.media.readers import Contents, Plane

_Item = TypeVar("_Item")

_MANY = 8  # pictures. Nobody takes as many stills in ten seconds

_SPLIT_SERIES = (
    "Each file has a series UID of its own, as some anonymisers write them. They are joined since they show "
    "one slice and follow each other. If they are unrelated stills, list them in the label table."
)
_UNTIMED = (
    "The headers give neither a slice nor a time, so the files are played by their instance numbers. "
    "If they are unrelated stills, list them in the label table."
)


def join_series(folder: Path, files: dict[str, Contents]) -> Iterator[Source]:
    """The clips of more than one frame that a folder's files make, where each holds one moment."""
    planes = {name: contents.plane for name, contents in files.items() if contents.plane}
    volumes = [name for name in planes if files[name].depth]
    for names in _grouped(volumes, lambda name: (files[name].loop_of, planes[name].place)):
        for places in divide([planes[name] for name in names]):
            moments = tuple(names[at] for at in places)
            if len(moments) > 1 and _are_moments([planes[name] for name in moments]):
                yield from (Source(folder, files=moments, plane=(0, z)) for z in range(files[names[0]].depth))
    planes = {name: plane for name, plane in planes.items() if not files[name].depth}
    with_loops = {contents.loop_of for contents in files.values()}

    def clips(groups: Iterable[list[str]]) -> Iterator[tuple[tuple[str, ...], list[Plane]]]:
        for names in groups:
            for part in divide([planes[name] for name in names]):
                own = tuple(names[at] for at in part)
                bursts = {files[name].burst for name in own} - {""}
                if len(own) >= max(2, _MANY * len(bursts)):
                    yield own, [planes[name] for name in own]

    series = _grouped(planes, lambda name: files[name].series)
    for part, own in clips(series):
        if not files[part[0]].burst and any(plane.place or _is_timed(plane) for plane in own):
            yield Source(folder, files=part)
        elif files[part[0]].series not in with_loops:  # beside loops, they are an examination's stills
            yield Source(folder, files=part, separable=True, doubt=_UNTIMED)

    alone = [names[0] for names in series if len(names) == 1 and files[names[0]].series not in with_loops]
    for names in _grouped(alone, lambda name: planes[name].place):
        numbered = _grouped(names, lambda name: files[name].series_number)
        for part, own in clips([names] if len(numbered) == len(names) else numbered):
            if _follow_each_other(own):
                yield Source(folder, files=part, separable=True, doubt=_SPLIT_SERIES)


def _follow_each_other(planes: Sequence[Plane]) -> bool:
    """Whether the pictures of one slice are the frames of a clip, although no series says so."""
    is_timed = _are_moments(planes)
    numbers = sorted(plane.number or 0 for plane in planes)
    count_up = all(after - before == 1 for before, after in pairwise(numbers))
    return (is_timed or count_up) and (len(planes) >= _MANY or bool(planes[0].place and is_timed))


def divide(planes: Sequence[Plane]) -> list[list[int]]:
    """The positions of the planes of each clip: one kind of picture, one slice, and one repeat."""
    clips = []
    for alike in _grouped(range(len(planes)), lambda at: planes[at].kind):
        slices = _grouped(alike, lambda at: planes[at].place)
        if len(slices) == len(alike):  # no slice repeats, so this is a sweep through a volume
            clips.append(alike)
        else:
            clips += [repeat for one in slices for repeat in _repeats(planes, one)]
    return sorted(map(sorted, clips))


def is_sweep(planes: Sequence[Plane]) -> bool:
    return len({plane.place for plane in planes}) > 1 and not _distinct([plane.phase for plane in planes])


def in_time(planes: Sequence[Plane], clocks: Sequence[float | None]) -> tuple[list[int], list[float]]:
    """One clip's order, and then its times in seconds, if each plane has its own.

    `clocks` are the seconds at which the planes were acquired. They time a series that is not gated.
    """
    triggers = [None if plane.trigger is None else plane.trigger / 1000 for plane in planes]
    timings = [] if is_sweep(planes) else [triggers, clocks]
    candidates = [[plane.phase for plane in planes], *timings]
    keys = next(filter(_distinct, candidates), [plane.number for plane in planes])
    order = sorted(range(len(planes)), key=lambda at: keys[at] or 0)
    for seconds in filter(_distinct, timings):
        times = [seconds[at] or 0.0 for at in order]
        if times == sorted(times):
            return order, times
    return order, []


def _repeats(planes: Sequence[Plane], one_slice: list[int]) -> list[list[int]]:
    """A slice that was acquired again goes through its trigger times, or its phases, again."""
    ordered = sorted(one_slice, key=lambda at: planes[at].number or 0)
    phases, triggers = [planes[at].phase for at in ordered], [planes[at].trigger for at in ordered]
    stated = triggers if None not in triggers and len(set(triggers)) > 1 else phases
    if _distinct(phases) or None in stated or len(set(stated)) == 1:
        return [ordered]
    moments = {at: moment or 0.0 for at, moment in zip(ordered, stated, strict=True)}

    runs = [[ordered[0]]]
    for before, after in pairwise(ordered):
        if moments[after] <= moments[before]:
            runs.append([])
        runs[-1].append(after)
    if min(map(len, runs)) > 2:
        # The heart rate differs between repeats, so only their starts agree.
        starts, step = [moments[run[0]] for run in runs], moments[runs[0][1]] - moments[runs[0][0]]
        if max(starts) - min(starts) < step / 2:
            return runs

    # Repeats that take turns show every moment equally often.
    turns = _grouped(ordered, moments.__getitem__)
    if len(set(map(len, turns))) == 1 and len(turns) > 2:
        return [list(repeat) for repeat in zip(*turns, strict=True)]
    return [ordered]


def _are_moments(planes: Sequence[Plane]) -> bool:
    return _distinct([plane.trigger for plane in planes]) or _distinct([plane.phase for plane in planes])


def _is_timed(plane: Plane) -> bool:
    return plane.trigger is not None or plane.phase is not None


def _distinct(values: Sequence[float | None]) -> bool:
    return None not in values and len(set(values)) == len(values)


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
