"""Resampling of (..., H, W) as a product on each side, which has a gradient on every device.

On Apple's GPUs, adaptive pooling takes only sizes that divide evenly, and antialiasing has no gradient.
"""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor


def cell_means(images: Tensor, cells: int) -> Tensor:
    """As `adaptive_avg_pool2d`."""
    return _resample(images, (cells, cells), "area")


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """As bilinear `interpolate` with antialiasing."""
    return _resample(images, size, "bilinear")


def about_centre(picture: Tensor, size: Sequence[int]) -> Tensor:
    """(C, H, W), cut to this size or extended by repeating its border."""
    margins = []
    for axis in (-1, -2):
        more = size[axis] - picture.shape[axis]
        margins += [more // 2, more - more // 2]
    return F.pad(picture, margins, mode="replicate")


def _resample(images: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    rows, columns = (
        _matrix(*sides, mode, images.device) for sides in zip(images.shape[-2:], size, strict=True)
    )
    with torch.autocast(images.device.type, enabled=False):
        return ((images.float() @ columns).mT @ rows).mT


@cache
def _matrix(side: int, new: int, mode: str, device: torch.device) -> Tensor:
    """(side, new): what torch's own resampling makes of each single pixel."""
    pixels = torch.eye(side)[None, None]
    return F.interpolate(pixels, (side, new), mode=mode, antialias=mode == "bilinear")[0, 0].to(device)
