"""The patterns in which clips change most over time."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SIDE = 8  # patterns are resampled to this size, so that any shape has one
POWER_ITERATIONS = 50


def changes(latents: Tensor) -> Tensor:
    """(T, C x SIDE x SIDE) from (C, T, H, W): each frame less the mean over time."""
    return F.adaptive_avg_pool2d(latents - latents.mean(1, keepdim=True), SIDE).transpose(0, 1).flatten(1)


def strongest_patterns(windows: Sequence[Tensor], count: int) -> np.ndarray:
    """(count, C x SIDE x SIDE): the first principal components of the windows' changes."""
    rows = torch.cat([changes(window) for window in windows])
    basis = rows[rows.norm(dim=1).argsort(stable=True)[-count:]].T
    for _ in range(POWER_ITERATIONS):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    return basis.T.double().numpy().round(4)
