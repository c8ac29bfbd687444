"""Features that need no weights. Each maps a uint8 (T, H, W, C) clip of any shape to one vector."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SIDE, CELLS = 64, 4
LAGS = (1, 2, 4)
FLOOR = 2 / 255  # under each logarithm, so that a codec's noise in a still or black area counts little

TEXTURE = "brightness, colour and contrast at 4 scales, on a 4x4 grid"
MOTION = "change over 1, 2 and 4 frames and acceleration at 2 scales, on a 4x4 grid"


def thumbnails(clip: np.ndarray, side: int) -> Tensor:
    """(T, C, side, side) in [0, 1], squeezed to a square so that nothing is cut off."""
    frames = torch.tensor(np.ascontiguousarray(clip)).movedim(-1, 1) / 255
    return F.interpolate(frames, (side, side), mode="bilinear", antialias=True)


def texture(clip: np.ndarray) -> np.ndarray:
    frames = thumbnails(clip, SIDE)
    colours = _cells(frames).expand(3, -1, -1)
    parts, level = [torch.log(colours + 0.1)], frames.mean(1, keepdim=True)
    for _ in range(4):  # a Laplacian pyramid
        coarser = F.avg_pool2d(level, 2)
        parts.append(_log_energy(level - F.interpolate(coarser, scale_factor=2, mode="bilinear")))
        level = coarser
    return torch.cat(parts).flatten().numpy()


def motion(clip: np.ndarray) -> np.ndarray:
    """NaN for a still."""
    if len(clip) < 2:
        return np.full(2 * (len(LAGS) + 1) * CELLS**2, np.nan)
    fine, parts = thumbnails(clip, SIDE).mean(1, keepdim=True), []
    for frames in (fine, F.avg_pool2d(fine, 4)):
        lags = [min(lag, len(frames) - 1) for lag in LAGS]
        parts += [_log_energy(frames[lag:] - frames[:-lag]) for lag in lags]
        parts.append(_log_energy(frames.diff(min(2, len(frames) - 1), dim=0)))
    return torch.cat(parts).flatten().numpy()


def _cells(frames: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(frames.mean(0), CELLS)


def _log_energy(differences: Tensor) -> Tensor:
    return torch.log(_cells(differences.abs()) + FLOOR)
