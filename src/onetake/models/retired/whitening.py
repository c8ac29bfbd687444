"""Partial whitening of latents, so that one step does not average motion and detail away.

A clip's latents are split into their mean over time and the changes about it. Each part has its own
covariance C over channels, and is multiplied by C^(-power / 2): 0 changes nothing, and 1 whitens fully.
"""

import torch
from torch import Tensor

from onetake.config.schema import Settings
from onetake.system.transfers import constant

Matrix = list[list[float]]


class Whitening(Settings):
    forward: tuple[Matrix, Matrix]  # for the mean over time, and for the changes
    inverse: tuple[Matrix, Matrix]

    def apply(self, latents: Tensor) -> Tensor:
        return _each_part(self.forward, latents)

    def undo(self, whitened: Tensor) -> Tensor:
        return _each_part(self.inverse, whitened)


def _parts(latents: Tensor) -> tuple[Tensor, Tensor]:
    still = latents.mean(-3, keepdim=True)
    return still, latents - still


def _each_part(matrices: tuple[Matrix, Matrix], latents: Tensor) -> Tensor:
    """Of (..., C, T, H, W)."""
    with torch.autocast(latents.device.type, enabled=False):
        still, change = (
            (matrix @ part.flatten(-3)).unflatten(-1, part.shape[-3:])
            for matrix, part in zip(constant(matrices, latents), _parts(latents), strict=True)
        )
    return still + change
