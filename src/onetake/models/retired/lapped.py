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
from onetake.models.retired.vae import PATCH, CausalLevel, CausalVAE, LastFrames, split_cells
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


class LappedEncoder(nn.Module):
    def __init__(self, grid: LatentGrid, width: int, depth: int) -> None:
        super().__init__()
        features = grid.channels * grid.time_factor * grid.space_factor**2
        self.stages = nn.ModuleList([CausalLevel(features, width, -(-depth // 2), grid.time_factor > 1)])
        self.out = nn.Linear(width, grid.latent_channels)
        self.linear = nn.Linear(features, grid.latent_channels)
        self.log_variance = nn.Parameter(torch.zeros(grid.latent_channels))  # unused, but stored

    def forward(self, blocks: Tensor, history: LastFrames) -> Tensor:
        residual = self.out(self.stages[0](blocks, history))
        with torch.autocast(blocks.device.type, enabled=False):
            return self.linear(blocks) + residual


class LappedDecoder(nn.Module):
    def __init__(
        self, grid: LatentGrid, width: int, depth: int, fine_depth: int, speckle: type[Speckle]
    ) -> None:
        super().__init__()
        finer_levels = (grid.space_factor // PATCH).bit_length() - 1
        self.stages = nn.ModuleList([CausalLevel(grid.latent_channels, width, depth, grid.time_factor > 1)])
        for level in range(finer_levels):
            above = width >> level
            self.stages.append(CausalLevel(above // 4, above // 2, fine_depth, grid.time_factor > 1))
        planes = grid.channels * grid.time_factor
        self.out = OverlappingPatches(width >> finer_levels, planes)
        self.linear = nn.Linear(grid.latent_channels, planes * grid.space_factor**2)
        self.speckle = speckle(grid, width >> finer_levels)

    def forward(self, latents: Tensor, history: LastFrames) -> Tensor:
        """The finest level's features."""
        x = latents
        for level, stage in enumerate(self.stages):
            x = stage(split_cells(x, 2) if level else x, history)
        return x


class LappedVAE(CausalVAE):
    SPECKLE, SPECKLE_REACH = Speckle, REACH
    SHIFT_CHANNELS = 0  # the last ones, which no network writes or reads
    edges: Tensor  # the filter, and its inverse
    encoder: LappedEncoder  # type: ignore[assignment]
    decoder: LappedDecoder  # type: ignore[assignment]

    def _add_networks(self, width: int, depth: int, fine_depth: int) -> None:
        channels, latent_channels, time_factor, space_factor = astuple(self.grid)
        self.tile_margin = depth + fine_depth + 2 + -(-self.SPECKLE_REACH // space_factor)
        if self.SHIFT_CHANNELS:
            self.tile_margin += REACH + 4  # cells that a shift is fitted on, and crosses
        coded = LatentGrid(
            channels + self.MATTE_PLANES, latent_channels - self.SHIFT_CHANNELS, time_factor, space_factor
        )
        self.encoder = LappedEncoder(coded, width, depth)
        self.decoder = LappedDecoder(coded, width, depth, fine_depth, self.SPECKLE)
        self.register_buffer("edges", torch.zeros(2, space_factor, space_factor))

    def render(self, latents: Tensor, noise: Tensor | None = None) -> Tensor:
        """The noise travels through tiles and chunks as further channels."""
        return super().render(latents if noise is None else torch.cat([latents, noise], dim=1))

    def _decode_chunk(self, latents: Tensor, history: LastFrames, starts_clip: bool) -> Tensor:
        latents, *noise = latents.split(self.decoder.linear.in_features, dim=-1)
        features = self.decoder(latents, history)
        video = self._without_speckle(latents, features)
        if noise:
            video = video + self._speckle(features, noise[0], history, video)
        return video[:, :, self.grid.time_factor - 1 :] if starts_clip else video

    def _speckle(self, features: Tensor, noise: Tensor, history: LastFrames, plain: Tensor) -> Tensor:
        return self.decoder.speckle(features, noise, history)

    def _without_speckle(self, latents: Tensor, features: Tensor) -> Tensor:
        factor, side = self.grid.time_factor, self.grid.space_factor
        with torch.autocast(latents.device.type, enabled=False):
            blocks = self.decoder.linear(latents)
        coded = rearrange(blocks, "b t h w (c s p q) -> b c (t s) (h p) (w q)", s=factor, p=side, q=side)
        drawn = self.decoder.out(features.flatten(0, 1))
        drawn = rearrange(drawn, "(b t) h w (c s) -> b c (t s) h w", b=len(latents), s=factor)
        return across_edges(coded, self.edges[1]) + drawn

    def _to_patches(self, video: Tensor, starts_clip: bool) -> Tensor:
        """(B, C, T, H, W) to whole blocks (B, T', H', W', F)."""
        factor, side = self.grid.time_factor, self.grid.space_factor
        video = self._whole_latents(across_edges(video, self.edges[0]), starts_clip)
        return rearrange(video, "b c (t s) (h p) (w q) -> b t h w (c s p q)", s=factor, p=side, q=side)


class SpeckledVAE(LappedVAE):
    """Its speckle is fitted to the clips, and drawn in the code's own blocks."""

    SPECKLE = FittedSpeckle

    def _speckle(self, features: Tensor, noise: Tensor, history: LastFrames, plain: Tensor) -> Tensor:
        return across_edges(super()._speckle(features, noise, history, plain), self.edges[1])
