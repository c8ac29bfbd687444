"""Fit a mask to a size as its clip is fitted, without mixing classes."""

import numpy as np

from onetake.media.clip import Box, ClipInfo


def fit_masks(
    masks: np.ndarray, size: tuple[int, int], info: ClipInfo | None = None, crop: Box | None = None
) -> np.ndarray:
    """(..., h, w) to (..., *size) by the nearest pixel. `info` and `crop` are those of the masks' clip."""
    stored, whole = masks.shape[-2:], masks.shape[-2:]
    left = top = 0
    if info:
        left, top, across, down = info.within or (0, 0, info.width, info.height)
        whole = (down, across)
    x, y, width, height = crop or ((0, 0, info.width, info.height) if info else (0, 0, *stored[::-1]))
    scale = max(size[0] / height, size[1] / width)

    def nearest(axis: int, start: int, length: int) -> np.ndarray:
        cover = max(size[axis], round(length * scale))
        centres = start + (np.arange(size[axis]) + (cover - size[axis]) // 2 + 0.5) * length / cover
        return (centres * stored[axis] / whole[axis]).astype(int)

    return masks[..., nearest(0, top + y, height)[:, None], nearest(1, left + x, width)]
