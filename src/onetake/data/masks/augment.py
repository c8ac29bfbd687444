"""Random changes to a picture and its mask, so that a segmenter learns from few of them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.models.pixels import to_unit_range

MAX_TURN, MAX_ZOOM, MAX_SHIFT, MAX_GAMMA = 0.25, 0.15, 0.1, 0.3  # radians, log, half sides, log


def augmented_pair(
    picture: Tensor, classes: Tensor, count: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """uint8 (C, H, W) and (H, W) to a picture in [-1, 1], and the classes' shares (count, H, W)."""
    turn, zoom, x, y, gamma = rng.uniform(-1, 1, 5) * (MAX_TURN, MAX_ZOOM, MAX_SHIFT, MAX_SHIFT, MAX_GAMMA)
    (height, width), cos, sin = classes.shape, np.cos(turn) * np.exp(zoom), np.sin(turn) * np.exp(zoom)
    matrix = torch.tensor([[[cos, -sin * height / width, x], [sin * width / height, cos, y]]]).float()
    levels = 255 * (picture / 255) ** float(np.exp(gamma))
    planes = torch.cat([to_unit_range(levels), classes == torch.arange(count)[:, None, None]])[None]
    grid = F.affine_grid(matrix, list(planes.shape), align_corners=False)
    moved = F.grid_sample(planes, grid, padding_mode="border", align_corners=False)[0]
    return moved[:-count], moved[-count:]
