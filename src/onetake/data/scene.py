"""The picture that all clips from a fixed camera share, taken out of their latents.

A generator would spend most of its width on that picture, and still draw it a little wrong. Added back after
generating, it is exact, and the generator learns only what differs from clip to clip.
"""

from collections.abc import Iterable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.config.schema import Settings
from onetake.models.resampling import about_centre
from onetake.system.transfers import constant

MOST_GAIN = 10.0  # clips that are all alike leave only noise, which is not blown up


class Scene(Settings):
    picture: list[list[list[float]]]  # (C, H, W)
    gain: float  # on what is left, so that it has the mean square that the latents had

    @classmethod
    def fit(cls, clips: Iterable[Tensor]) -> Self:
        """From latents (C, T, H, W) of one size. Each clip counts alike, whatever its length."""
        sums, count = torch.zeros((), dtype=torch.float64), 0
        for clip in clips:
            sums, count = sums + torch.stack([clip.double().pow(p).mean(1) for p in (1, 2)]), count + 1
        picture, squares = sums / count
        left = (squares - picture.square()).mean() / squares.mean().clamp(min=1e-12)
        return cls(picture=picture.tolist(), gain=float(left.clamp(min=MOST_GAIN**-2).rsqrt()))

    def remove(self, latents: Tensor) -> Tensor:
        return (latents - self._behind(latents)) * self.gain

    def add(self, left: Tensor) -> Tensor:
        return left / self.gain + self._behind(left)

    def pooled(self, side: int) -> Self:
        """For latents that were averaged onto a grid of this side."""
        return self.model_copy(
            update={"picture": F.adaptive_avg_pool2d(torch.tensor(self.picture), side).tolist()}
        )

    def _behind(self, latents: Tensor) -> Tensor:
        """For (..., C, T, H, W). At another size it is cut or extended about its centre."""
        return about_centre(constant(self.picture, latents), latents.shape[-2:])[:, None]
