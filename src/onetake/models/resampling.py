"""Adaptive pooling as a product on each side. Apple's GPUs pool only to sizes that divide evenly."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor


def cell_means(images: Tensor, cells: int) -> Tensor:
    """Of (..., H, W), as `adaptive_avg_pool2d`."""
    rows, columns = (_matrix(side, cells, images.device) for side in images.shape[-2:])
    with torch.autocast(images.device.type, enabled=False):
        return ((images.float() @ columns).mT @ rows).mT


@cache
def _matrix(side: int, cells: int, device: torch.device) -> Tensor:
    """(side, cells): what torch's own pooling makes of each single pixel."""
    return F.adaptive_avg_pool1d(torch.eye(side), cells).to(device)
