"""Measure how the parts of a picture move, and move them. Shifts are (across, down), in pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.models.retired.speckle import blurred

POOLING = 2  # the fit holds for steps of about one pooled pixel
WINDOW_SIGMA = 0.75  # cells. A narrower window gives rough shifts, which bend straight lines
FAINT_SLOPE = 1e-4  # squared, in the pixels' range of 2: a blank place does not move
DOUBT = 0.1  # of the squared change: nor does a place that flashes


def steps_between_frames(grey: Tensor, cells: tuple[int, int]) -> Tensor:
    """(B, T, H, W) to (B, 2, T - 1, *cells): how each cell's surroundings move from one frame to the next.

    A step s changes a pixel by -s . slope, which is fitted by damped least squares (Lucas and Kanade 1981).
    """
    grey = F.avg_pool2d(grey, POOLING)
    earlier, later = grey[:, :-1], grey[:, 1:]
    change, both = later - earlier, F.pad((earlier + later) / 4, (1, 1, 1, 1), mode="replicate")
    x, y = both[..., 1:-1, 2:] - both[..., 1:-1, :-2], both[..., 2:, 1:-1] - both[..., :-2, 1:-1]
    pairs = ((x, x), (y, y), (x, y), (x, change), (y, change), (change, change))
    products = (F.interpolate(a * b, cells, mode="bilinear", antialias=True) for a, b in pairs)
    xx, yy, xy, xt, yt, tt = (blurred(each, WINDOW_SIGMA) for each in products)
    xx, yy = (each + FAINT_SLOPE + DOUBT * tt for each in (xx, yy))
    return torch.stack([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) * POOLING / (xx * yy - xy * xy)[:, None]


def moved(video: Tensor, shifts: Tensor) -> Tensor:
    """Each pixel of (B, C, T, H, W) takes the value that lies one shift behind it.

    `shifts` is (B, 2, T, rows, columns), on any coarser grid. Sampling is cubic, since linear sampling would
    dim the speckle wherever a shift is not a whole number.
    """
    batch, _, frames, height, width = video.shape
    with torch.autocast(video.device.type, enabled=False):
        pictures, coarse = (each.float().transpose(1, 2).flatten(0, 1) for each in (video, shifts))
        # The sampler's places run from -1 to 1 over each side.
        across, down = (
            (2 * torch.arange(side, device=video.device) + 1) / side - 1 for side in (width, height)
        )
        places = torch.stack(torch.meshgrid(across, down, indexing="xy"))
        coarse = torch.stack([coarse[:, 0] * 2 / width, coarse[:, 1] * 2 / height], dim=1)
        sources = places - F.interpolate(coarse, (height, width), mode="bilinear")
        sampled = F.grid_sample(pictures, sources.movedim(1, -1), "bicubic", "border", align_corners=False)
    return sampled.unflatten(0, (batch, frames)).transpose(1, 2)


def inverse(shifts: Tensor, cell: int) -> Tensor:
    """The shifts that undo these, which lie `cell` pixels apart: a fixed point of r(x) = -s(x - r(x))."""
    undoing = -shifts
    for _ in range(2):
        undoing = -moved(shifts, undoing / cell)
    return undoing
