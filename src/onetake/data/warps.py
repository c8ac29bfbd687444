"""Small random zooms, shifts and mirror images, from which a few clips teach as many would."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

WARP_NUMBERS = 4  # zoom, shift across and shift down, each from -1 to 1; and 1 for a mirror image, or else 0
LARGEST = 0.15  # of half the picture's side


def draw_warps(rng: np.random.Generator, count: int) -> Tensor:
    """(count, WARP_NUMBERS). Slight ones are the most common."""
    moves = rng.uniform(-1, 1, (count, 3)) * rng.random((count, 1))
    return torch.from_numpy(np.hstack([moves, rng.integers(2, size=(count, 1))])).float()


def warped(pictures: Tensor, warps: Tensor) -> Tensor:
    """Of (N, C, H, W) in [-1, 1], on the host."""
    zoom, across, down, mirrored = warps.T
    side, zero = 1 + LARGEST * zoom, torch.zeros_like(zoom)
    rows = [side * (1 - 2 * mirrored), zero, LARGEST * across, zero, side, LARGEST * down]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(pictures.shape), align_corners=False)
    return F.grid_sample(pictures, grid, "bicubic", "border", align_corners=False).clamp(-1, 1)
