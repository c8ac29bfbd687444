"""Between pictures, uint8 (..., T, H, W, C), and what networks take, float (..., C, T, H, W) in [-1, 1]."""

import numpy as np
import torch
from torch import Tensor


def to_unit_range(levels: Tensor) -> Tensor:
    return levels / 127.5 - 1


def from_pictures(frames: np.ndarray) -> Tensor:
    return to_unit_range(torch.tensor(np.ascontiguousarray(frames)).movedim(-1, -4))


def to_pictures(video: Tensor) -> np.ndarray:
    levels = (video.float() + 1).mul_(127.5).round_().clamp_(0, 255).to(torch.uint8)
    return levels.movedim(-4, -1).contiguous().cpu().numpy()
