"""Where text is in a clip's frames.

Text stands still while the picture moves, so it shows best in the frames' mean. The detector proposes lines
there, and the recogniser weeds out the hearts, lips and people among them.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from PIL import Image, ImageOps

from onetake.media.clip import Box
from onetake.media.text.ocr import legible_characters, text_probability

SEARCHED_FRAMES = 16
_CELL = 8  # edges are kept track of in squares of this many pixels
_FAINT, _STARK = 24, 80  # levels by which a stroke stands out: in the mean, and in a single frame
# The detector wants letters of 10 pixels or more, so small frames are enlarged, as far as that is cheap.
_FRAME_SIDE, _PACKED_SIDE, _LEAST_ZOOM, _MOST_ZOOM = 560, 300, 0.75, 2.0
_CORE, _LIKELY, _SURE = 0.3, 0.5, 0.8  # the detector's probabilities
_LETTER, _LONG = 0.65, 5  # a core's length over its thickness: the least for each letter, and a long word's

_Area = tuple[slice, slice]  # rows and columns


def find_text(frames: np.ndarray) -> list[Box]:
    """A box (x, y, width, height) around each line of text in one clip, uint8 (T, H, W, C)."""
    frames = frames[np.linspace(0, len(frames) - 1, min(len(frames), SEARCHED_FRAMES)).round().astype(int)]
    mean = (frames.sum(axis=0, dtype=np.uint16) // len(frames)).astype(np.uint8)
    lasting = _contrast(mean)
    boxes = list(_search(mean, lasting > _FAINT))
    # Text that comes and goes fades in the mean. It is sought in the frame with the most such edges.
    passing = [(each > _STARK) & (each // 2 > lasting) for each in map(_contrast, frames)]
    most = int(np.argmax([each.sum() for each in passing]))
    return boxes + list(_search(frames[most], passing[most]))


def _contrast(picture: np.ndarray) -> np.ndarray:
    """For each cell, the lesser of its steepest steps down and across. Letters have both."""
    height, width, channels = picture.shape
    padded = np.pad(picture, ((0, 2 + -height % _CELL), (0, 2 + -width % _CELL), (0, 0)), mode="edge")

    def steepest(shifted: np.ndarray) -> np.ndarray:
        steps = np.maximum(shifted, padded[:-2, :-2]) - np.minimum(shifted, padded[:-2, :-2])
        rows = steps.reshape(len(steps) // _CELL, _CELL, -1).max(axis=1)
        return rows.reshape(len(rows), -1, _CELL * channels).max(axis=2)

    return np.minimum(steepest(padded[2:, :-2]), steepest(padded[:-2, 2:]))


def _search(picture: np.ndarray, is_sharp: np.ndarray) -> Iterator[Box]:
    """The detector's cost goes by area, so it sees only the rows and columns near sharp cells."""
    if is_sharp.sum() < 3:
        return
    height, width, channels = picture.shape
    ys, xs = _near(is_sharp, height), _near(is_sharp.T, width)
    zoom = min(_FRAME_SIDE / (height * width) ** 0.5, _PACKED_SIDE / (len(ys) * len(xs)) ** 0.5)
    zoom = min(max(zoom, _LEAST_ZOOM), _MOST_ZOOM)
    packed = Image.fromarray(picture[ys][:, xs].repeat(3 // channels, axis=2))
    packed = packed.resize((math.ceil(len(xs) * zoom), math.ceil(len(ys) * zoom)), Image.Resampling.BICUBIC)
    for core, thickness in _lines(np.array(ImageOps.autocontrast(packed, preserve_tone=True))):
        for piece in product(_unpacked(core[0], ys, zoom), _unpacked(core[1], xs, zoom)):
            rows, columns = _widened(piece, thickness / zoom, 2.5)
            right, bottom = min(columns.stop, width), min(rows.stop, height)
            yield columns.start, rows.start, right - columns.start, bottom - rows.start


def _near(is_sharp: np.ndarray, length: int) -> np.ndarray:
    """The rows of pixels that lie within two cells of a sharp one."""
    return np.flatnonzero(np.convolve(is_sharp.any(axis=1), np.ones(5))[2:-2].repeat(_CELL)[:length])


def _unpacked(span: slice, kept: np.ndarray, zoom: float) -> list[slice]:
    """A span of the packed picture in the frame, where it may fall apart."""
    pixels = kept[int(span.start / zoom) : math.ceil(span.stop / zoom)]
    runs = np.split(pixels, np.flatnonzero(np.diff(pixels) > 1) + 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in runs]


def _lines(picture: np.ndarray) -> Iterator[tuple[_Area, float]]:
    """Each line's core and thickness. A found line is erased, so that it cannot confirm its neighbours."""
    from scipy import ndimage

    probability = text_probability(picture)
    labelled, found = ndimage.label(probability > _CORE)[0], []
    for number, area in enumerate(ndimage.find_objects(labelled), start=1):
        core = labelled[area] == number
        thickness = float(core.sum() / max(core.shape))
        found.append((max(core.shape) / thickness, thickness, probability[area][core].mean(), area))
    is_beside_text, thickest = np.zeros(labelled.shape, bool), 0.0
    for length, thickness, score, area in sorted(found, key=lambda each: -each[0]):
        line = picture[_widened(area, thickness, 1)]
        turns = (1, 3) if line.shape[0] > line.shape[1] else (0,)
        # Once a word is read, the detector is trusted with all that is no larger.
        is_text = thickness < 1.5 * thickest and (score > _SURE or is_beside_text[area].any())
        if not is_text and score > _LIKELY:
            # A ring alone reads as O, and a person on their side as two letters.
            fewest = 2 if score > _SURE and turns == (0,) else 3
            is_text = length > fewest * _LETTER and any(
                legible_characters(np.rot90(line, turn)) >= fewest for turn in turns
            )
            thickest = max(thickest, thickness * is_text)
        # A long row of strokes is text too, in a script that the recogniser cannot read.
        if is_text or (score > _SURE and length > _LONG and _has_strokes(np.rot90(picture[area], turns[0]))):
            line[:] = 0
            is_beside_text[_widened(area, thickness, 4)] = True
            yield area, thickness


def _has_strokes(core: np.ndarray) -> bool:
    """Whether the brightness often rises and often falls along the line."""
    levels = core.max(axis=2).astype(int)
    steps = levels[:, 2:] - levels[:, :-2]
    return all((sign * steps > _FAINT).any(axis=0).mean() > 1 / 3 for sign in (1, -1))


def _widened(core: Sequence[slice], thickness: float, along: float) -> _Area:
    """The detector marks a line's middle. Its letters reach about one thickness further on each side."""
    rows, columns = core
    down, across = round(thickness) + 2, round(along * thickness) + 2
    if rows.stop - rows.start > columns.stop - columns.start:
        down, across = across, down
    top, left = max(rows.start - down, 0), max(columns.start - across, 0)
    return slice(top, rows.stop + down), slice(left, columns.stop + across)
