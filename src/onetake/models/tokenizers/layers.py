"""Layers that the autoencoder and the detail network share."""

from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.models.tangent import silu

Layer = TypeVar("Layer", bound=nn.Module)


def zeroed(layer: Layer) -> Layer:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def channels_last(pictures: Tensor) -> Tensor:
    """Convolutions keep this layout, and are faster in it."""
    return pictures.contiguous(memory_format=torch.channels_last)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = zeroed(nn.Conv2d(width, width, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return self.second(silu(self.first(F.silu(x)))).add_(x)
