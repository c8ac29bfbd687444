"""Clips whose frames are fetched by number: every format but the video containers."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from onetake.errors import DataError
from onetake.media.clip import Box, ClipInfo, Source, Volume
from onetake.media.levels import HOT_PIXELS, LevelRange, has_colour, to_8_bits
from onetake.media.limits import check_side
from onetake.media.mask_likeness import MaskTest
from onetake.media.readers import reader_for
from onetake.media.timeline import measure_rate

_UNITS = {1000: "meter m", 10: "cm", 1: "mm", 1e-3: "micron microns um \u00b5m \u03bcm", 1e-6: "nm"}
_MILLIMETRES = {name: length for length, names in _UNITS.items() for name in names.split()}


@dataclass(frozen=True)
class Stack:
    """An open file. Making one checks the size, so a reader makes it before it decodes."""

    count: int
    height: int
    width: int
    # Increasing frame numbers to (H, W) or (H, W, C) arrays of any number type, where higher is brighter.
    read: Callable[[Sequence[int]], Iterator[np.ndarray]]
    fps: float | None = None
    times: Sequence[float] = ()  # in seconds, if each frame has its own
    pixel_aspect: float = 1.0  # a pixel's width over its height
    # As in ClipInfo, but the region is in stored pixels.
    decoding_rules: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    region: Box | None = None
    volume: Volume = Volume.NO
    pixel_size: float | None = None  # a pixel's height, in millimetres
    # Where `read` shows other values than are stored: each frame with its indices or alpha, and its palette.
    stored: Callable[[Sequence[int]], Iterator[tuple[np.ndarray, np.ndarray | None]]] | None = None

    def __post_init__(self) -> None:
        check_side(self.height, self.width)


def positive(value: object) -> float | None:
    """A header's number, or None if it is absent or makes no sense as a rate or a length."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 0 < number < float("inf") else None


def in_millimetres(length: object, unit: object) -> float | None:
    """None also for exactly 1 mm, which libraries write where they were given no length."""
    number, scale = positive(length), _MILLIMETRES.get(str(unit).replace("\\u00B5", "u"))
    return number * scale if number and scale and (number, scale) != (1, 1) else None


def inverted(frame: np.ndarray) -> np.ndarray:
    return 255 - frame if frame.dtype == np.uint8 else -frame.astype(np.float64)


@contextmanager
def open_source(source: Source) -> Iterator[Stack]:
    paths = source.paths
    reader = reader_for(paths[0])
    if not source.files:
        with reader.open_stack(source.path, source.index or 0) as stack:
            yield stack
        return
    with reader.open_stack(paths[0], source.plane[0] if source.plane else 0) as first:
        whole = replace(first, count=len(paths), times=(), volume=Volume.NO, stored=None)
        if hasattr(reader, "order_series"):
            paths, whole = reader.order_series(paths, whole, source.plane[1] if source.plane else 0)

        def read(indices: Sequence[int]) -> Iterator[np.ndarray]:
            return (_single_frame(paths[index], first, source.plane) for index in indices)

        yield replace(whole, read=read)


def _single_frame(path: Path, first: Stack, plane: tuple[int, int] | None) -> np.ndarray:
    clip, frame = plane or (0, 0)
    try:
        with reader_for(path).open_stack(path, clip) as stack:
            if (stack.height, stack.width) != (first.height, first.width) or (stack.count > 1 and not plane):
                raise DataError(
                    f"it has {stack.count} frame(s) of {stack.height}x{stack.width} and the first file one "
                    f"of {first.height}x{first.width}; if these are separate clips, give each its own folder"
                )
            return next(stack.read([frame]))
    except (ValueError, OSError) as error:
        raise DataError(f"{path.name}: {error}") from error


def _grey_or_rgb(frame: np.ndarray) -> np.ndarray:
    """(H, W, 1 or 3), without alpha."""
    if frame.dtype.kind not in "buif":
        raise DataError(f"its values are {frame.dtype}, not real numbers")
    if frame.ndim == 2:
        frame = frame[..., None]
    return frame[..., : 3 if frame.shape[2] >= 3 else 1]


def probe(source: Source) -> ClipInfo:
    with open_source(source) as stack:
        width = max(1, round(stack.width * stack.pixel_aspect))
        check_side(stack.height, width)
        count, deep, grey_only, colour = 0, False, True, False
        window, mask_test = LevelRange(), MaskTest()
        for stored in stack.read(range(stack.count)):
            count, frame = count + 1, _grey_or_rgb(stored)
            window.add(frame)
            mask_test.add(frame)
            deep |= frame.dtype != np.uint8
            grey_only &= frame.shape[2] == 1
            colour = colour or (not deep and has_colour(frame))
        if window.is_empty:
            raise DataError("it holds no frame with finite values")
        if deep and not grey_only:  # levels of colour have a meaning only once the window is known
            frames = map(_grey_or_rgb, stack.read(range(count)))
            colour = any(has_colour(to_8_bits(frame, window.limits)) for frame in frames)
        timed = len(stack.times) == count and bool((np.diff(stack.times) > 0).all())
        fps, times = measure_rate(stack.times if timed else (), stack.fps)
    doubts, samples = stack.doubts, math.prod(stored.shape[2:])
    if samples not in (1, 3, 4):  # the fourth is alpha
        doubts += (f"Only {frame.shape[2]} of a pixel's {samples} values can be read. Save each as a clip.",)
    return ClipInfo(
        count,
        stack.height,
        width,
        3 if colour else 1,
        fps,
        window=window.limits if deep else None,
        times=times,
        decoding_rules=stack.decoding_rules + (HOT_PIXELS,) * (deep and window.has_faults),
        doubts=doubts,
        region=stack.region and stretched(stack.region, width / stack.width),
        volume=stack.volume if count > 1 else Volume.NO,
        mask_like=mask_test.result(),
        pixel_size=stack.pixel_size,
    )


def stretched(box: Box, across: float) -> Box:
    x, y, width, height = box
    return int(x * across), y, max(1, round((x + width) * across) - int(x * across)), height


def read(source: Source, info: ClipInfo, indices: Sequence[int]) -> Iterator[np.ndarray]:
    with open_source(source) as stack:
        yield from map(_grey_or_rgb, stack.read(indices))
