"""Speckle and sensor grain, which no small latent can hold, drawn as noise of a learned local strength.

There are four fields: a fine and a medium band of frequencies, each new in every frame and fixed over the
clip. The decoder says how strong each is where, and learns that by matching the real clip's band energies.
"""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from onetake.models.tokenizers.base import LatentGrid

SIGMAS, REACH = (0.7, 1.6), 4  # of the two Gaussian blurs that part the bands, in pixels
UNIT = 0.03  # of the strengths, in the pixels' range of 2
ENERGY_FLOOR, ENERGY_CELL = 0.003, 8  # under half a grey level; pixels on a side


def bands(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The fine and the medium band of (..., H, W)."""

    def blur(side: int, sigma: float) -> Tensor:
        place = torch.arange(side, device=frames.device)
        distance = (place[:, None] - place).abs().clamp(max=REACH + 1)  # an exp that underflows is slow
        weights = (distance.square() / (-2 * sigma**2)).exp() * (distance <= REACH)
        return weights / weights.sum(1, keepdim=True)

    height, width = frames.shape[-2:]
    slight, strong = (blur(height, sigma) @ (frames @ blur(width, sigma).T) for sigma in SIGMAS)
    return frames - slight, slight - strong


def band_mismatch(result: Tensor, video: Tensor, valid: Tensor) -> Tensor:
    """(B,): how far the local log energies of two clips differ, in each band and in its change over time.

    Energies are geometric means. With any other mean a few strong dots, or one lost edge, count as much
    as even grain, and the decoder draws dots.
    """

    def log_energies(clip: Tensor) -> Tensor:
        with torch.autocast(clip.device.type, enabled=False):
            both = torch.cat(bands(clip.mean(1, keepdim=True) * valid), dim=1)
        logs = [(each.abs() + ENERGY_FLOOR).log().sum(2) for each in (both, both.diff(dim=2))]
        return F.avg_pool2d(torch.cat(logs, dim=1), ENERGY_CELL) / clip.shape[2]

    return (log_energies(result) - log_energies(video)).square().flatten(1).mean(1)


class Speckle(nn.Module):
    frequencies: Tensor
    phases: Tensor

    def __init__(self, grid: LatentGrid, width: int) -> None:
        super().__init__()
        self.grid, self.strength = grid, nn.Linear(width, 4)
        nn.init.zeros_(self.strength.weight)
        nn.init.constant_(self.strength.bias, -1)
        pixels = (grid.time_factor + 1) * grid.space_factor**2  # a block, and one frame of the fixed field
        spread = 16 / grid.latent_channels**0.5  # wide enough to leave any two pixels uncorrelated
        self.register_buffer("frequencies", spread * torch.randn(grid.latent_channels, pixels))
        self.register_buffer("phases", 2 * math.pi * torch.rand(pixels))

    def forward(self, features: Tensor, noise: Tensor, history: dict[nn.Module, Tensor]) -> Tensor:
        """Features (B, T', rows, columns, width) and noise (B, T', H', W', C) to (B, 1, frames, H, W).

        Random Fourier features turn each cell's few normal numbers into white noise for all of its
        pixels. So a clip stays a function of its noise and labels, also in an exported graph.
        """
        side = self.grid.space_factor
        with torch.autocast(noise.device.type, enabled=False):
            white = (noise.detach() @ self.frequencies + self.phases).cos_().mul_(2**0.5)
        white = rearrange(white, "b t h w (s p q) -> b t s (h p) (w q)", p=side, q=side)
        fixed = history.setdefault(self, white[:, :1, -1:])
        strengths = UNIT * F.softplus(self.strength(features).float()).flatten(0, 1).permute(0, 3, 1, 2)
        strengths = F.interpolate(strengths.contiguous(), white.shape[-2:], mode="bilinear")
        strengths = strengths.unflatten(0, white.shape[:2]).split(1, dim=2)
        fields = (*bands(fixed), *bands(white[:, :, :-1]))
        return reduce(torch.add, map(torch.mul, strengths, fields)).flatten(1, 2)[:, None]
