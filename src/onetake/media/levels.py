"""Pixel values: deep data to 8 bits, and colour told from grey."""

import numpy as np

# Lossy codecs leave a few levels between the channels of a grey picture. Colour is a tint over the
# whole frame, or a clear difference over a part of it as small as a Doppler jet.
_TINT_LEVELS = 6
_CLEAR_LEVELS = 20
_CLEAR_SHARE = 0.0005

NO_RANGE = (float("inf"), float("-inf"))


def widen(window: tuple[float, float], frame: np.ndarray) -> tuple[float, float]:
    """`window`, grown to hold the finite values of `frame`."""
    values = frame[np.isfinite(frame)] if frame.dtype.kind == "f" else frame
    if values.size == 0:
        return window
    return min(window[0], float(values.min())), max(window[1], float(values.max()))


def to_8_bits(frame: np.ndarray, window: tuple[float, float] | None) -> np.ndarray:
    """Map `window` onto 0..255. Without one, the frame has 8 bits already."""
    if window is None:
        return frame
    low, high = window
    scaled = (frame.astype(np.float64) - low) * (255 / (high - low) if high > low else 0.0)
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)


def has_colour(frame: np.ndarray) -> bool:
    """Whether a uint8 (H, W, C) frame holds more colour than a codec's noise."""
    if frame.shape[2] == 1:
        return False
    red, green, blue = frame[..., 0], frame[..., 1], frame[..., 2]
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    clear = np.count_nonzero(spread > _CLEAR_LEVELS)
    return bool(clear > _CLEAR_SHARE * spread.size or spread.mean() > _TINT_LEVELS)
