"""Fit a mask to a size as its clip is fitted, without mixing classes."""

import numpy as np

from onetake.media.clip import Box, ClipInfo


def fit_masks(
    masks: np.ndarray, size: tuple[int, int], info: ClipInfo | None = None, crop: Box | None = None
) -> np.ndarray:
    """(..., h, w) to (..., *size) by the nearest pixel. `info` and `crop` are those of the masks' clip."""
    stored = masks.shape[-2:]
    whole, (x, y, width, height) = (info or ClipInfo(1, stored[0], stored[1], 1, None)).uncropped(crop)
    scale = max(size[0] / height, size[1] / width)

    def nearest(axis: int, start: int, length: int) -> np.ndarray:
        cover = max(size[axis], round(length * scale))
        centres = start + (np.arange(size[axis]) + (cover - size[axis]) // 2 + 0.5) * length / cover
        return (centres * stored[axis] / (whole.height, whole.width)[axis]).astype(int)

    return masks[..., nearest(0, y, height)[:, None], nearest(1, x, width)]
