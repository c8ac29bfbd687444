"""From what a mask holds to its place among a model's classes.

A pixel has a number and a colour, and a palette makes the two differ. Which of them names the class shows
only among all masks, so a mask is read as codes, int64 `number << 24 | 0xRRGGBB`.
"""

from collections.abc import Sequence

import numpy as np

from onetake.errors import DataError

CODEC_BLUR = 24  # levels by which a lossy codec scatters a value
IGNORED = 255  # the class of a pixel that was marked as not to be learned from
IGNORE_VALUES = (-1, 255, 65_535)  # beside class numbers below SMALL. -1 stands for any negative value
SMALL = 64
GREY, WHITE = 0x010101, 0xFFFFFF


def packed(pixels: np.ndarray) -> np.ndarray:
    """(..., 1) or (..., 3) to 0xRRGGBB."""
    red, green, blue = (pixels[..., at % pixels.shape[-1]].astype(np.int32) for at in range(3))
    return red << 16 | green << 8 | blue


def coded(numbers: np.ndarray, colours: np.ndarray | None = None) -> np.ndarray:
    numbers = np.maximum(numbers.astype(np.int64), -1)
    if colours is None:
        colours = np.where(numbers < 256, numbers * GREY, numbers) & WHITE
    return numbers << 24 | colours


def numbers_of(codes: np.ndarray) -> np.ndarray:
    return codes >> 24


def colours_of(codes: np.ndarray, *, as_grey: bool = False) -> np.ndarray:
    """`as_grey` gives a grey its level, and any other colour a number that no class has."""
    colours = codes & WHITE
    return np.where(colours % GREY == 0, colours // GREY, -2) if as_grey else colours


def distances(colours: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(N, M): the largest difference in red, green or blue."""
    one, other = ((each[:, None] >> [16, 8, 0]) & 255 for each in (colours, others))
    return np.abs(one[:, None] - other).max(2)


def to_classes(
    codes: np.ndarray, levels: Sequence[int], name: str, blurred: bool = False, ignored: int = 0
) -> np.ndarray:
    """uint8: each pixel's place in `levels`. Blurred shades take the nearest, and ignored ones `ignored`."""
    held, inverse = np.unique(codes, return_inverse=True)
    known, numbers = np.asarray(levels), numbers_of(held)
    if blurred:
        shades = known * GREY if known.max() < 256 else known
        return distances(colours_of(held), shades).argmin(1).astype(np.uint8)[inverse]
    # In a mask that is given to a model, 255 alone more likely is a class than a pixel to ignore.
    may_ignore = known[1:].max() < SMALL and (ignored > 0 or np.isin(numbers, known[1:]).any())
    is_ignored = (np.isin(numbers, IGNORE_VALUES) & ~np.isin(numbers, known) & may_ignore) | (numbers < 0)
    readings = [(colours_of(held), known), (colours_of(held, as_grey=True), known), (numbers, known)]
    if known.max() > 255 or known.argmin():  # the model writes these classes as 0, 1, 2
        readings.append((numbers, np.arange(len(known))))
    for values, classes in readings:
        if (np.isin(values, classes) | is_ignored).all():
            places = np.where(is_ignored, ignored, (values[:, None] == classes).argmax(1))
            return places.astype(np.uint8)[inverse]
    raise DataError(
        f"{name} holds the class {numbers[~np.isin(numbers, known) & ~is_ignored][0]}, which no training "
        f"mask had. Use the model's classes: {', '.join(map(str, levels))}."
    )
