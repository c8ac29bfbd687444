"""Masks drawn over their clips, to look at."""

import numpy as np

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = np.array([(230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (204, 121, 167)])
_OPACITY = 0.35


def overlay(frames: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """uint8 (..., H, W, C) with each class above 0 of (..., H, W) tinted. Without masks, as they are."""
    if masks is None:
        return frames
    tinted = (1 - _OPACITY) * frames + _OPACITY * _COLOURS[(masks.astype(int) - 1) % len(_COLOURS)]
    return np.where(masks[..., None] > 0, tinted.round().astype(np.uint8), frames)
