"""TIFF stacks, through tifffile. Each position, slice and channel over time is a clip."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from onetake.errors import DataError
from onetake.media.clip import NO_TIME_UNIT, Volume
from onetake.media.readers import NUMBERED, Contents, ome
from onetake.media.readers.stack import Stack, in_millimetres, inverted, positive
from onetake.media.timeline import seconds_in

_MOST_CHANNELS = 4  # tifffile calls the first axis C unless it is told otherwise, so more of them are time

_ARRANGED = "pages arranged by the file's description"
_TIMED = "timed in the unit that the file states"
_STRETCHED = "stretched to square pixels by the sizes that the file states"
_APPENDED = (
    "The file was written in several parts of one size, which are played one after the other. "
    "If they are separate clips, save each in a file of its own."
)
_PREVIEWS = "Pages that the file marks as smaller copies are not read."
_AS_CHANNELS = (
    "The file calls its pages channels, and they are played as time. Use --exclude if that is wrong."
)


@dataclass(frozen=True)
class _Part:
    """One clip of a file."""

    pages: Any  # a series, or all of the file's pages
    numbers: Sequence[int]
    axis: str = ""  # tifffile's letter for what is played as time, if the file names it
    rearranged: bool = False  # the first release would have put other pages under its index
    interval: float | None = None
    times: Sequence[float] = ()
    pixel: tuple[float | None, ...] = ()  # its width and height in millimetres
    is_appended: bool = False


def _open(path: Path) -> tifffile.TiffFile:
    # These flavours may name other files, which are not to be opened.
    return tifffile.TiffFile(path, _multifile=False, is_mmstack=False, is_ndtiff=False)


def _parts(tiff: tifffile.TiffFile) -> tuple[list[_Part], bool]:
    """The clips, and whether previews were passed over."""
    if not tiff.series:
        raise DataError("it holds no picture")
    if _is_cut_off(tiff):
        raise DataError("the file is cut off; copy it again")
    if positions := ome.positions(tiff.ome_metadata or "", tiff.filename, len(tiff.pages)):
        parts = [part for position in positions for part in _of_position(tiff, position)]
        taken = {number for part in parts for number in part.numbers}
        is_plain = tiff.series[0].kind == "ome" and _is_whole(tiff.series[0])
        parts = [replace(part, rearranged=part.rearranged or not is_plain) for part in parts]
    else:
        whole = [series for series in tiff.series if _is_whole(series) and not series.keyframe.is_reduced]
        parts = [part for series in whole for part in _of_series(series)]
        taken = {page.index for series in whole for page in series.pages if page is not None}
        if whole and len(tiff.series) > 1 and _continue_each_other(tiff.series):
            return [_Part(tiff.pages, range(len(tiff.pages)), is_appended=True)], False

    # The rest was written a page at a time, or under a description that does not match the pages.
    alike, previews = defaultdict(list), False
    for number in range(len(tiff.pages)):
        if number not in taken:
            page = tiff.pages[number].aspage()
            if page.is_reduced and len(tiff.pages) > 1:
                previews = True
            elif page.shape:
                alike[page.shape].append(number)
    is_mixed = bool(parts and alike) or bool(previews and tiff.pages.first.is_reduced)
    parts += [_Part(tiff.pages, numbers) for numbers in alike.values()]
    return [replace(part, rearranged=True) for part in parts] if is_mixed else parts, previews


def _is_whole(series: Any) -> bool:
    """Whether it has several pages, and all that its description counts."""
    stated = series.size // series.keyframe.size
    return stated > 1 and (
        series.is_truncated or (len(series) == stated and all(p is not None for p in series))
    )


def _continue_each_other(all_series: Sequence[Any]) -> bool:
    """Whether they are plain runs of like pages, with no name or axis to tell one from the next."""
    kinds = {(series.keyframe.shape, series.dtype, series.name) for series in all_series}
    return len(kinds) == 1 and all(
        series.kind == "shaped"
        and not (series.is_truncated or series.keyframe.is_reduced)
        and series.axes.strip("YXS") in ("", "Q", "I", "T")
        for series in all_series
    )


def _time_axis(lengths: dict[str, int]) -> str | None:
    """Without an axis of time: one without a name, else the slices, else too many channels."""
    letters = [letter for letter, length in lengths.items() if length > 1]
    letters = [letter for letter in letters if letter != "C" or lengths["C"] > _MOST_CHANNELS]
    return min(letters, key=lambda letter: (letter != "T", letter == "C", letter == "Z"), default=None)


def _of_series(series: Any) -> list[_Part]:
    outer = [
        (letter, side) for letter, side in zip(series.axes, series.shape, strict=True) if letter not in "YXS"
    ]
    letters, shape = [letter for letter, _ in outer], [side for _, side in outer]
    numbers = np.arange(series.size // series.keyframe.size)
    if np.prod(shape) != len(numbers):
        return [_Part(series, numbers.tolist())]
    if (axis := _time_axis(dict(outer[::-1]))) is None:
        return [_Part(series, [number], rearranged=True) for number in numbers.tolist()]
    at = letters.index(axis)
    rows = np.moveaxis(numbers.reshape(shape), at, -1).reshape(-1, shape[at])
    return [_Part(series, row, axis, rearranged=axis != "T" and at > 0) for row in rows.tolist()]


def _of_position(tiff: tifffile.TiffFile, position: ome.OmeImage) -> Iterator[_Part]:
    lengths = {axis: len({key["TZC".index(axis)] for key in position.pages}) for axis in position.order}
    axis = _time_axis(lengths) or "T"
    clips = defaultdict(list)
    for key in sorted(position.pages):
        clips[tuple(key["TZC".index(other)] for other in position.order if other != axis)].append(key)
    slowest = next((letter for letter in position.order if lengths[letter] > 1), "T")
    for _, keys in sorted(clips.items()):
        numbers = [position.pages[key] for key in keys]
        part = _Part(tiff.pages, numbers, axis, rearranged=axis not in ("T", slowest), pixel=position.pixel)
        times = [position.times[key] for key in keys if key in position.times]
        yield replace(part, interval=position.interval, times=times) if axis == "T" else part


def _is_cut_off(tiff: tifffile.TiffFile) -> bool:
    """Whether the last page that was found points to a further one."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def peek(path: Path) -> Contents:
    with _open(path) as tiff:
        parts = _parts(tiff)[0]
    lengths = {len(part.numbers) for part in parts}
    if len(parts) == 1 and lengths == {1}:
        return Contents(series=NUMBERED)
    is_volume = len(lengths) == 1 and all(part.axis != "T" or len(part.numbers) == 1 for part in parts)
    return Contents(clips=len(parts), depth=lengths.pop() * is_volume)


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    with _open(path) as tiff:
        parts, previews = _parts(tiff)
        part = parts[index]
        first = part.pages.keyframe if part.pages is not tiff.pages else tiff.pages[part.numbers[0]].aspage()

        def stored(indices: Sequence[int]) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
            palette = _palette(first)
            for pixels in _decode(tiff, part.pages, [part.numbers[index] for index in indices]):
                yield np.moveaxis(pixels, 0, -1) if first.axes.startswith("S") else pixels, palette

        described = tiff.imagej_metadata or {}
        # ImageJ writes what is not ASCII as an escape.
        step, unit = positive(described.get("finterval")), str(described.get("tunit", "sec"))
        seconds = seconds_in(unit.replace("\\u00B5", "u"))
        interval = part.interval or (step * seconds if step and seconds else None)
        is_retimed = part.interval or len(part.times) > 1 or (step and unit != "ms" and seconds != 1)
        doubts = {_PREVIEWS: previews, NO_TIME_UNIT: step and not interval, _AS_CHANNELS: part.axis == "C"}
        doubts[_APPENDED] = part.is_appended
        aspect, pixel_size = _pixel(first, described.get("unit"), part.pixel)
        decoding_rules = {_ARRANGED: part.rearranged, _TIMED: is_retimed, _STRETCHED: aspect != 1}
        # ImageJ calls the pages of every plain stack slices.
        depth = Volume.MAYBE if tiff.is_imagej and "spacing" not in described else Volume.LIKELY
        yield Stack(
            count=len(part.numbers),
            height=first.imagelength,
            width=first.imagewidth,
            read=lambda indices: (_displayed(*each, first) for each in stored(indices)),
            stored=stored,
            pixel_aspect=aspect,
            fps=1 / interval if interval else positive(described.get("fps")),
            times=part.times,
            decoding_rules=tuple(rule for rule, applies in decoding_rules.items() if applies),
            doubts=tuple(doubt for doubt, holds in doubts.items() if holds),
            volume=depth if part.axis == "Z" and not interval else Volume.NO,
            pixel_size=pixel_size,
        )


def _pixel(page: Any, unit: object, stated: tuple[float | None, ...]) -> tuple[float, float | None]:
    """Its width over its height, and that height. The unit in TIFF's own tag is a printer's, and not used."""
    wide, high = stated or (None, None)
    if wide and high:
        return round(wide / high, 3), high
    across, down = page.resolution if unit else (0, 0)
    return (round(down / across, 3), in_millimetres(1 / down, unit)) if min(across, down) > 0 else (1.0, None)


def _decode(tiff: tifffile.TiffFile, pages: Any, numbers: Sequence[int]) -> Iterator[np.ndarray]:
    if pages is tiff.pages:
        return (pages[number].aspage().asarray(maxworkers=1) for number in numbers)
    if not pages.is_truncated:
        return (pages[number].asarray(maxworkers=1) for number in numbers)
    # ImageJ stores a stack over 4 GB as one page and a block of pixels.
    kind = tiff.byteorder + pages.dtype.char
    block = np.memmap(tiff.filehandle.path, kind, "r", pages.dataoffset or 0, pages.size)
    return (np.asarray(block).reshape(-1, *pages.keyframe.shape)[number] for number in numbers)


def _palette(page: Any) -> np.ndarray | None:
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE:
        return None
    return (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)


def _displayed(pixels: np.ndarray, palette: np.ndarray | None, first: Any) -> np.ndarray:
    if palette is not None:
        return palette[pixels]
    return inverted(pixels) if first.photometric == tifffile.PHOTOMETRIC.MINISWHITE else pixels
