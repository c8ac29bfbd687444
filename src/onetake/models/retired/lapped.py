"""The causal VAE with overlapping blocks, and a decoder that draws speckle.

Blocks that only abut show a grid as soon as their latents are a little off, as generated ones are. So a
filter mixes the pixels across every block's edge before the code, and its inverse follows the decoder.
That makes the linear code a lapped transform (Tran, Liang and Tu 2003).
"""

import math
from dataclasses import astuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from onetake.models.retired.speckle import REACH, FittedSpeckle, Speckle
from onetake.models.retired.vae import (
    PATCH,
    CausalDecoder,
    CausalEncoder,
    CausalVAE,
    LastFrames,
    from_blocks,
    to_blocks,
)
from onetake.models.tokenizers.base import LatentGrid


def across_edges(video: Tensor, matrix: Tensor) -> Tensor:
    """Apply a (block, block) filter across every inner edge of (..., H, W), along both axes."""
    block = len(matrix)

    def along(side: int) -> Tensor:
        inner = torch.kron(torch.eye(side // block - 1, device=matrix.device), matrix)
        place = torch.arange(side, device=matrix.device)
        is_outer = (place < block // 2) | (place >= side - block // 2)
        return F.pad(inner, (block // 2,) * 4) + torch.diag(is_outer.to(matrix.dtype))

    with torch.autocast(video.device.type, enabled=False):
        return along(video.shape[-2]) @ (video.to(matrix.dtype) @ along(video.shape[-1]).T)


class OverlappingPatches(nn.Conv2d):
    """Features (N, rows, columns, width) to pixels (N, 4 rows, 4 columns, planes).

    Each position draws 8x8 pixels that fade out towards their border, and neighbours add up.
    """

    window: Tensor

    def __init__(self, width: int, planes: int) -> None:
        super().__init__(width, PATCH**2 * planes, 2, bias=False)
        rising = (math.pi / 2 * (torch.arange(PATCH) + 0.5) / PATCH).sin().square()
        fades = torch.stack([1 - rising, rising], dim=1)  # from the positions before and after a pixel
        window = torch.einsum("pi,qj->pqij", fades, fades).flatten(0, 1).repeat_interleave(planes, dim=0)
        self.register_buffer("window", window[:, None], persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        padded = F.pad(input.permute(0, 3, 1, 2), (1, 1, 1, 1), mode="replicate")
        between = F.conv2d(padded, self.weight * self.window)
        pixels = rearrange(between, "n (p q c) h w -> n (h p) (w q) c", p=PATCH, q=PATCH)
        return pixels[:, PATCH // 2 : -PATCH // 2, PATCH // 2 : -PATCH // 2]


class LappedDecoder(CausalDecoder):
    def __init__(
        self, grid: LatentGrid, width: int, depth: int, fine_depth: int, speckle: type[Speckle]
    ) -> None:
        super().__init__(grid, width, depth, fine_depth)
        self.out = OverlappingPatches(self.finest_width, self.planes)
        self.speckle = speckle(grid, self.finest_width)


class LappedVAE(CausalVAE):
    SPECKLE, SPECKLE_REACH = Speckle, REACH
    MATTE_PLANES = 0  # coded after the picture's own
    SHIFT_CHANNELS = 0  # the last ones, which no network writes or reads
    edges: Tensor  # the filter, and its inverse
    decoder: LappedDecoder

    def _add_networks(self, width: int, depth: int, fine_depth: int) -> None:
        channels, latent_channels, time_factor, space_factor = astuple(self.grid)
        self.tile_margin = depth + fine_depth + 2 + -(-self.SPECKLE_REACH // space_factor)
        if self.SHIFT_CHANNELS:
            self.tile_margin += REACH + 4  # cells that a shift is fitted on, and crosses
        coded = LatentGrid(
            channels + self.MATTE_PLANES, latent_channels - self.SHIFT_CHANNELS, time_factor, space_factor
        )
        block = coded.channels * time_factor * space_factor**2
        self.encoder = CausalEncoder(block, coded.latent_channels, [width], [-(-depth // 2)], time_factor > 1)
        self.decoder = LappedDecoder(coded, width, depth, fine_depth, self.SPECKLE)
        self.register_buffer("edges", torch.zeros(2, space_factor, space_factor))

    def render(self, latents: Tensor, noise: Tensor | None = None) -> Tensor:
        """The noise travels through tiles and chunks as further channels."""
        return super().render(latents if noise is None else torch.cat([latents, noise], dim=1))

    def _decode_chunk(self, latents: Tensor, history: LastFrames) -> Tensor:
        latents, *noise = latents.split(self.decoder.linear.in_features, dim=-1)
        features = self.decoder(latents, history)
        video = self._without_speckle(latents, features)
        return video + self._speckle(features, noise[0], history, video) if noise else video

    def _speckle(self, features: Tensor, noise: Tensor, history: LastFrames, plain: Tensor) -> Tensor:
        return self.decoder.speckle(features, noise, history)

    def _without_speckle(self, latents: Tensor, features: Tensor) -> Tensor:
        factor, side = self.grid.time_factor, self.grid.space_factor
        with torch.autocast(latents.device.type, enabled=False):
            coded = from_blocks(self.decoder.linear(latents), factor, side)
        drawn = self.decoder.out(features.flatten(0, 1))
        drawn = rearrange(drawn, "(b t) h w (c s) -> b c (t s) h w", b=len(latents), s=factor)
        return across_edges(coded, self.edges[1]) + drawn

    def _to_patches(self, video: Tensor) -> Tensor:
        """(B, C, T, H, W) to whole blocks (B, T', H', W', F)."""
        return to_blocks(across_edges(video, self.edges[0]), self.grid.time_factor, self.grid.space_factor)


class SpeckledVAE(LappedVAE):
    """Its speckle is fitted to the clips, and drawn in the code's own blocks."""

    SPECKLE = FittedSpeckle

    def _speckle(self, features: Tensor, noise: Tensor, history: LastFrames, plain: Tensor) -> Tensor:
        return across_edges(super()._speckle(features, noise, history, plain), self.edges[1])
