"""From a mask's stored pixels to what was drawn: indices and alpha count, and blurred edges do not."""

from functools import reduce

import numpy as np
import scipy  # which loads `ndimage` on first use, so that `sample` does not wait for it

from onetake.errors import DataError
from onetake.media.masks.classes import CODEC_BLUR, coded, colours_of, packed
from onetake.media.masks.files import MaskFrame

_RIPPLE = 8  # levels by which a flat area varies after lossy compression, or in a map of probabilities
_FLAT_SHARE = 0.3  # less of a frame is flat in a picture, but not in a mask
_RAREST = 0.02  # of the flat area of the largest drawn class; less than that is a codec's ringing
_SOFT_VALUES = 3  # that lie only on slopes. One or two may be thin classes, such as a wall
_LARGEST_NUMBER = 32  # up to here a value is a class's number, and not a shade
_REACH = 9  # the side of the square in which a blurred pixel's class must be found


def is_blank(frame: MaskFrame) -> bool:
    """Of one shade all over, which may be white. A small number all over is a class."""
    highest, lowest = (bound(bound(frame.pixels, 0), 0).astype(float) for bound in (np.max, np.min))
    is_number = frame.palette is None and not frame.is_lossy and 0 < highest.max() <= _LARGEST_NUMBER
    return bool((highest - lowest <= CODEC_BLUR * frame.is_lossy).all()) and not is_number


def drawn(frame: MaskFrame) -> tuple[np.ndarray, bool]:
    """Codes (H, W), and whether blurred edges were sharpened, after which a shade may be a little off."""
    pixels, palette, lossy = frame
    shown = pixels if palette is None else palette.take(pixels, axis=0)
    shown = _flattened(shown.reshape(*shown.shape[:2], -1))
    if shown.dtype.kind == "f" and (shown % 1 != 0).any():
        return coded(_whole_numbers(shown)), False
    may_be_shades = shown.min() >= 0 and _LARGEST_NUMBER < shown.max() < 256
    if palette is not None and shown.shape[2] == 3:  # small areas of a few colours are classes
        may_be_shades &= len(held_in(pixels)) > _LARGEST_NUMBER
    sharp = _sharpened(shown.astype(np.int16), _RIPPLE * lossy) if may_be_shades else None
    if sharp is None and palette is not None:
        held = held_in(codes := coded(pixels, packed(shown)))
        # A short or blank palette shows several indices alike, and then only they tell the classes apart.
        return codes if len(np.unique(colours_of(held))) == len(held) else coded(pixels), False
    shown = shown if sharp is None else sharp
    values = coded(shown[..., 0]) if shown.shape[2] == 1 else coded(colours := packed(shown), colours)
    return values, sharp is not None or lossy


def held_in(values: np.ndarray) -> np.ndarray:
    """As `np.unique` of (H, W), but it sorts only the first pixel of each run."""
    return np.union1d(values[:, 0], values[:, 1:][values[:, 1:] != values[:, :-1]])


def _flattened(pixels: np.ndarray) -> np.ndarray:
    """(H, W, 1) if grey, else (H, W, 3). Where some pixels are transparent, those are the background."""
    if pixels.shape[2] > 4:
        raise DataError(f"it has {pixels.shape[2]} values for each pixel; store one class number instead")
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        if alpha.min() < alpha.max():
            opaque = pixels[(alpha == alpha.max())[..., 0]]
            # Black ink would vanish on black, and a picture that is cut out has its mask in alpha alone.
            repeats = (opaque[1:] == opaque[:-1]).all(1)
            is_paint = len(opaque) < 2 or (opaque.any(1).all() and repeats.mean() > 0.5)
            pixels = ((pixels if is_paint else 255) * (alpha / alpha.max())).round().astype(np.uint8)
    is_grey = all(np.array_equal(pixels[..., 0], other) for other in np.moveaxis(pixels, 2, 0)[1:])
    return pixels[..., :1] if is_grey else pixels


def _whole_numbers(pixels: np.ndarray) -> np.ndarray:
    """(H, W) from probabilities, or from class numbers that were resized as if they were a picture."""
    scale = 255 if np.abs(pixels).max() <= _LARGEST_NUMBER else 1
    sharp = _sharpened(pixels * scale, _RIPPLE) if pixels.shape[2] == 1 else None
    if sharp is None or np.abs(sharp - (sharp / scale).round() * scale).max() > 2 * CODEC_BLUR:
        raise DataError("a mask holds whole numbers, and this one does not; round its values")
    return (sharp[..., 0] / scale).round()


def _sharpened(pixels: np.ndarray, ripple: int) -> np.ndarray | None:
    """(H, W, C) with each pixel at the level of a flat area near it. None if no edge is blurred."""
    if not ripple and not _has_soft_edges(reduce(np.add, np.moveaxis(pixels, 2, 0))):
        return None
    window = (3, 3, 1)
    is_flat = (
        scipy.ndimage.maximum_filter(pixels, window) - scipy.ndimage.minimum_filter(pixels, window) <= ripple
    ).all(2)
    if not is_flat.mean() >= _FLAT_SHARE:
        return None
    levels = _levels(pixels, is_flat, bool(ripple))
    if len(levels) > _LARGEST_NUMBER:
        return None
    distances = np.stack([np.abs(pixels - level).max(2) for level in levels]).astype(np.float32)
    # Half-way from black to white is not the grey class, unless that class is there.
    is_solid = scipy.ndimage.minimum_filter(distances <= CODEC_BLUR, (1, 2, 2)) | (len(levels) < 3)
    is_far = ~scipy.ndimage.maximum_filter(is_solid, (1, _REACH, _REACH))
    return np.array(levels)[(distances + 1e4 * is_far).argmin(0)]


def _has_soft_edges(shades: np.ndarray) -> bool:
    if len(held_in(shades)) < 2 + _SOFT_VALUES:
        return False
    lowest, highest = scipy.ndimage.minimum_filter(shades, 3), scipy.ndimage.maximum_filter(shades, 3)
    on_slopes = shades[(lowest < shades) & (shades < highest) & (shades > _LARGEST_NUMBER)]
    return len(np.setdiff1d(on_slopes, shades[lowest == highest])) >= _SOFT_VALUES


def _levels(pixels: np.ndarray, is_flat: np.ndarray, is_rippled: bool) -> list[np.ndarray]:
    """The shades of the flat areas, the commonest first."""
    flat = pixels[is_flat]
    keys = packed(flat) if flat.shape[1] == 3 else flat[:, 0].round()
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    levels: list[np.ndarray] = []
    areas: list[int] = []
    for at in np.argsort(-counts, kind="stable"):
        is_large = not is_rippled or len(areas) < 2 or counts[at] >= _RAREST * areas[1]
        if is_large and all(np.abs(flat[first[at]] - level).max() > CODEC_BLUR for level in levels):
            levels.append(flat[first[at]])
            areas.append(counts[at])
    # A thin line or a small spot is flat nowhere, but it lies beyond all that is.
    beyond = np.maximum(pixels - np.max(levels, 0), np.min(levels, 0) - pixels).max(2)
    if beyond.max() > 3 * CODEC_BLUR:
        levels.append(pixels[np.unravel_index(beyond.argmax(), beyond.shape)])
    return levels
