"""Tell from its pixels how much a clip resembles a segmentation mask."""

import numpy as np

from onetake.media.clip import MaskLike

_FRAMES, _ROWS = 16, 64  # as many as are looked at, not counting blank frames
_FEW = 16  # values
# The share of drawn pixels that equal their neighbour. In a photograph or a scan, few do.
_FLAT, _FLAT_IF_FEW = 0.7, 0.5
_SOLID = 0.7
_BLUR = 8  # levels by which a lossy codec scatters a value
_CLEAR = 32  # levels from the background at which a class is clearly drawn


class MaskTest:
    """Give it frames until it is `done`. An ordinary picture ends the test at the first one."""

    def __init__(self, *, lossy: bool = False) -> None:
        self._lossy, self._failed, self._blurred, self._soft = lossy, False, False, False
        self._frames = self._pairs = self._equal = self._most_values = 0
        self._lowest, self._highest = np.inf, -np.inf

    @property
    def done(self) -> bool:
        return self._failed or self._frames >= _FRAMES

    def add(self, frame: np.ndarray) -> None:
        """(H, W, C), in the stored values."""
        if self.done:
            return
        rows = frame[:: max(1, len(frame) // _ROWS)].astype(np.float64)
        is_grey = (rows == rows[..., :1]).all()
        rows = rows[..., 0] if is_grey or rows.shape[2] == 1 else rows @ [1, 2**8, 2**16]
        values, counts = np.unique(rows, return_counts=True)
        if not np.isfinite(values).all() or (values % 1).any():
            self._failed = True
            return
        left, right, background = rows[:, :-1], rows[:, 1:], values[counts.argmax()]
        drawn = (left != background) | (right != background)
        self._pairs += int(drawn.sum())
        self._equal += int((left == right)[drawn].sum())
        self._frames += len(values) > 1
        self._most_values = max(self._most_values, len(values))
        self._lowest, self._highest = min(self._lowest, values[0]), max(self._highest, values[-1])
        is_blurred = self._lossy and _is_blurred_mask(np.abs(rows - background))
        self._blurred |= is_blurred
        if len(values) > _FEW:
            # A smooth picture is flat too, but it changes by small steps, and instances are apart.
            steps = np.abs(left - right)[left != right]
            has_instances = self._is_flat() and 2 * np.count_nonzero(steps <= 2) < steps.size
            if not (has_instances or is_blurred):  # nearly all of a mask with soft edges is at a few levels
                self._soft = is_grey and np.sort(counts)[-4:].sum() > _SOLID * rows.size
                self._failed = not self._soft

    def result(self) -> MaskLike:
        if self._failed:
            return MaskLike.NO
        if self._most_values == 1:  # a mask is empty where the slice misses the organ, or drawn in alpha
            return MaskLike.REGIONS if self._lowest == self._highest == 0 else MaskLike.FEW_LEVELS
        if not (self._is_flat() or self._blurred) or self._soft:
            return MaskLike.FEW_LEVELS
        return MaskLike.CLASSES if self._lowest == 0 and self._highest < _FEW else MaskLike.REGIONS

    def _is_flat(self) -> bool:
        return self._equal >= (_FLAT if self._most_values > _FEW else _FLAT_IF_FEW) * self._pairs


def _is_blurred_mask(distances: np.ndarray) -> bool:
    """Whether most of what is not background is near one of three levels, far from the background's."""
    counts = np.bincount((distances.ravel() / _BLUR).round().astype(int))
    return bool(np.sort(counts[_CLEAR // _BLUR :])[-3:].sum() > 0.7 * counts[1:].sum())
