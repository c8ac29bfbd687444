"""Speckle and sensor grain, which no small latent can hold, drawn as noise of a learned local strength.

Some fields of noise are fixed over the clip, and some are new in every frame. The decoder says how strong
each is where.
"""

from collections.abc import Sequence
from functools import reduce

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from onetake.models.tokenizers.base import LatentGrid

SIGMAS, REACH = (0.7, 1.6), 4  # of the two Gaussian blurs that part the bands, in pixels
UNIT = 0.03  # of the strengths, in the pixels' range of 2


def blurred(frames: Tensor, sigma: float) -> Tensor:
    """Of (..., H, W)."""

    def along(side: int) -> Tensor:
        place = torch.arange(side, device=frames.device)
        distance = (place[:, None] - place).abs().clamp(max=REACH + 1)  # an exp that underflows is slow
        weights = (distance.square() / (-2 * sigma**2)).exp() * (distance <= REACH)
        return weights / weights.sum(1, keepdim=True)

    return along(frames.shape[-2]) @ (frames @ along(frames.shape[-1]).T)


def bands(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The fine and the medium band of (..., H, W)."""
    slight, strong = (blurred(frames, sigma) for sigma in SIGMAS)
    return frames - slight, slight - strong


class Speckle(nn.Module):
    """A fine and a medium band of frequencies, alike in all directions."""

    FIELDS = 4
    frequencies: Tensor
    phases: Tensor

    def __init__(self, grid: LatentGrid, width: int) -> None:
        super().__init__()
        self.grid, self.strength = grid, nn.Linear(width, self.FIELDS)
        pixels = (grid.time_factor + 1) * grid.space_factor**2  # a block, and one frame of the fixed field
        self.register_buffer("frequencies", torch.zeros(grid.latent_channels, pixels))
        self.register_buffer("phases", torch.zeros(pixels))

    def forward(self, features: Tensor, noise: Tensor, history: dict[nn.Module, Tensor]) -> Tensor:
        """Features (B, T', rows, columns, width) and noise (B, T', H', W', C) to (B, 1, frames, H, W)."""
        fields = self.fields(*self.white(noise, history))
        strengths = self.strengths(features, fields[0].shape[-2:])
        return reduce(torch.add, map(torch.mul, strengths, fields)).flatten(1, 2)[:, None]

    def white(self, noise: Tensor, history: dict[nn.Module, Tensor]) -> tuple[Tensor, Tensor]:
        """The fixed and the fresh white noise, each (B, T', H', W', frames, pixels of a block).

        Random Fourier features turn each cell's few normal numbers into white noise for all of its
        pixels. So a clip stays a function of its noise and labels, also in an exported graph.
        """
        side = self.grid.space_factor
        with torch.autocast(noise.device.type, enabled=False):
            white = (noise @ self.frequencies + self.phases).cos_().mul_(2**0.5)
        white = white.unflatten(-1, (-1, side**2))
        return history.setdefault(self, white[:, :1, :, :, -1:]), white[..., :-1, :]

    def strengths(self, features: Tensor, size: Sequence[int]) -> tuple[Tensor, ...]:
        """(B, T', 1, H, W) for each field."""
        strengths = UNIT * F.softplus(self.strength(features).float()).flatten(0, 1).permute(0, 3, 1, 2)
        strengths = F.interpolate(strengths.contiguous(), size, mode="bilinear")
        return strengths.unflatten(0, features.shape[:2]).split(1, dim=2)

    def fields(self, fixed: Tensor, fresh: Tensor) -> tuple[Tensor, ...]:
        """From white noise to (B, T', frames, H, W)."""
        return *bands(self._as_frames(fixed)), *bands(self._as_frames(fresh))

    def _as_frames(self, blocks: Tensor) -> Tensor:
        return rearrange(blocks, "b t h w s (p q) -> b t s (h p) (w q)", p=self.grid.space_factor)


class FittedSpeckle(Speckle):
    """Each field has the covariance of what the linear code leaves of a block, as in probabilistic PCA.

    So it has the clips' own grain, such as ultrasound's streaks, in just the frequencies that the code lacks.
    """

    FIELDS = 2
    roots: Tensor  # of the fixed and the fresh field's covariance, each (pixels, pixels)

    def __init__(self, grid: LatentGrid, width: int) -> None:
        super().__init__(grid, width)
        self.register_buffer("roots", torch.zeros(2, grid.space_factor**2, grid.space_factor**2))

    def fields(self, fixed: Tensor, fresh: Tensor) -> tuple[Tensor, ...]:
        return self._as_frames(fixed @ self.roots[0]), self._as_frames(fresh @ self.roots[1])
