"""Pixel values: deep data to 8 bits, and colour told from grey."""

import numpy as np

# Lossy codecs leave a few levels between the channels of a grey picture. Colour is a tint over the
# whole frame, or a clear difference over a part of it as small as a Doppler jet.
_TINT_LEVELS = 6
_CLEAR_LEVELS = 20
_CLEAR_SHARE = 0.0005

_NO_RANGE = (float("inf"), float("-inf"))
_OUTLYING = 0.5  # a lone pixel is faulty if it lies this share of the others' range outside that range

HOT_PIXELS = "hot or dead pixels left out of the levels"


class LevelRange:
    """The values of a deep clip that become 0 and 255: its lowest and highest, but for faulty pixels."""

    def __init__(self) -> None:
        self._all = self._sound = _NO_RANGE

    def add(self, frame: np.ndarray) -> None:
        low, high = own = _range(frame)
        self._all = _union(self._all, own)
        # Light that passed a lens covers neighbouring pixels, and a fault of the sensor does not.
        pairs = [(frame[1:], frame[:-1]), (frame[:, 1:], frame[:, :-1])]
        floor = min(_range(np.maximum(*pair))[0] for pair in pairs)
        ceiling = max(_range(np.minimum(*pair))[1] for pair in pairs)
        margin = _OUTLYING * (ceiling - floor)
        if margin > 0 and (low < floor - margin or high > ceiling + margin):
            own = _range(frame[(frame >= floor - margin) & (frame <= ceiling + margin)])
        self._sound = _union(self._sound, own)

    @property
    def is_empty(self) -> bool:
        return self._all == _NO_RANGE

    @property
    def has_faults(self) -> bool:
        (lowest, highest), (low, high) = self._all, self._sound
        return max(low - lowest, highest - high) > _OUTLYING * (high - low)

    @property
    def limits(self) -> tuple[float, float]:
        return self._sound if self.has_faults else self._all


def _range(values: np.ndarray) -> tuple[float, float]:
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(values.min()), float(values.max())) if values.size else _NO_RANGE


def _union(one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    return min(one[0], other[0]), max(one[1], other[1])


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
