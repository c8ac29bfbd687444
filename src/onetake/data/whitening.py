"""Partial whitening of latents, so that one step does not average motion and detail away.

A clip's latents are split into their mean over time and the changes about it. Each part has its own
covariance C over channels, and is multiplied by C^(-power / 2): 0 changes nothing, and 1 whitens fully.
"""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor

from onetake.config.schema import Settings
from onetake.system.transfers import constant

WEAKEST = 1e-5  # of the strongest variance: a direction that holds nothing is not blown up

Matrix = list[list[float]]


class Whitening(Settings):
    forward: tuple[Matrix, Matrix]  # for the mean over time, and for the changes
    inverse: tuple[Matrix, Matrix]

    @classmethod
    def fit(cls, clips: Iterable[Tensor], power: float) -> Self:
        """From latents (C, T, H, W). Their mean square is the same after as before."""
        sums, count = torch.zeros((), dtype=torch.float64), 0
        for clip in clips:
            parts = torch.stack([part.expand_as(clip).flatten(1) for part in _parts(clip.double())])
            sums, count = sums + parts @ parts.mT, count + parts.shape[2]
        variances, directions = torch.linalg.eigh(sums / count)
        floored = variances.clamp(min=WEAKEST * variances.max().item() + 1e-12)
        gains = floored ** (-power / 2)
        gains *= (floored.sum() / (floored * gains.square()).sum()).sqrt()
        forward, inverse = (
            (directions * each[:, None] @ directions.mT).tolist() for each in (gains, 1 / gains)
        )
        return cls(forward=forward, inverse=inverse)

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
