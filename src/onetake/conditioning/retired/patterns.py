"""The patterns in which clips change most over time."""

import torch.nn.functional as F
from torch import Tensor

SIDE = 8  # patterns are resampled to this size, so that any shape has one


def changes(latents: Tensor) -> Tensor:
    """(T, C x SIDE x SIDE) from (C, T, H, W): each frame less the mean over time."""
    return F.adaptive_avg_pool2d(latents - latents.mean(1, keepdim=True), SIDE).transpose(0, 1).flatten(1)
