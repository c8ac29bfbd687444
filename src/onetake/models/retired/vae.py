"""The causal video VAE: a linear block code, and convolutions that add what it misses.

Pixels enter as Haar wavelet patches, and convolutions are factorised into space and time. Norms act on one
position at a time, so chunks and tiles give the same result as the whole.
"""

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from einops import rearrange
from torch import Tensor, nn

from onetake.models.tokenizers.base import LatentGrid, Tokenizer, repeat_edges

PATCH = 4  # pixels on a side at the finest level

LastFrames = dict[nn.Module, Tensor]
"""For each block, the last frame of the chunk before: all that it sees of the past."""


class CausalBlock(nn.Module):
    """A 3x3 convolution in space, then one over this frame and the last, on (B, T, H, W, C)."""

    def __init__(self, width: int, temporal: bool) -> None:
        super().__init__()
        self.temporal = temporal
        self.norm = nn.LayerNorm(width)
        self.space = nn.Conv2d(width, width, 3, padding=1)
        self.time = nn.Linear((1 + temporal) * width, width)

    def forward(self, x: Tensor, history: LastFrames) -> Tensor:
        pictures = self.norm(x).flatten(0, 1).permute(0, 3, 1, 2)
        y = F.silu(self.space(pictures)).permute(0, 2, 3, 1).unflatten(0, x.shape[:2])
        if self.temporal:
            before = history[self] if self in history else torch.zeros_like(y[:, :1])
            history[self] = y[:, -1:].clone()
            y = torch.cat([y, torch.cat([before, y[:, :-1]], dim=1)], dim=-1)
        return x + self.time(y)


class CausalLevel(nn.Module):
    """A projection to this level's width, and its blocks."""

    def __init__(self, features: int, width: int, blocks: int, temporal: bool) -> None:
        super().__init__()
        self.project = nn.Linear(features, width)
        self.blocks = nn.ModuleList(CausalBlock(width, temporal) for _ in range(blocks))

    def forward(self, x: Tensor, history: LastFrames) -> Tensor:
        x = self.project(x)
        for block in self.blocks:
            x = block(x, history)
        return x


def merge_cells(x: Tensor, side: int) -> Tensor:
    return rearrange(x, "b t (h p) (w q) c -> b t h w (p q c)", p=side, q=side)


def split_cells(x: Tensor, side: int) -> Tensor:
    return rearrange(x, "b t h w (p q c) -> b t (h p) (w q) c", p=side, q=side)


def to_blocks(video: Tensor, frames: int, side: int) -> Tensor:
    return rearrange(video, "b c (t s) (h p) (w q) -> b t h w (c s p q)", s=frames, p=side, q=side)


def from_blocks(blocks: Tensor, frames: int, side: int) -> Tensor:
    return rearrange(blocks, "b t h w (c s p q) -> b c (t s) (h p) (w q)", s=frames, p=side, q=side)


def finer_levels(grid: LatentGrid) -> int:
    """Below that of the latents. Each has half the width of the one above."""
    return (grid.space_factor // PATCH).bit_length() - 1


class CausalEncoder(nn.Module):
    def __init__(self, features: int, latents: int, widths: list[int], blocks: list[int], temporal: bool):
        super().__init__()
        self.cell = 2 ** (len(widths) - 1)  # patches on a side of a latent cell
        inputs = [features] + [4 * width for width in widths[:-1]]
        self.stages = nn.ModuleList(
            CausalLevel(*stage, temporal) for stage in zip(inputs, widths, blocks, strict=True)
        )
        self.out = nn.Linear(widths[-1], latents)
        self.linear = nn.Linear(features * self.cell**2, latents)
        self.log_variance = nn.Parameter(torch.zeros(latents))  # unused, but stored

    def forward(self, patches: Tensor, history: LastFrames) -> Tensor:
        x = patches
        for level, stage in enumerate(self.stages):
            x = stage(merge_cells(x, 2) if level else x, history)
        residual = self.out(x)
        with torch.autocast(x.device.type, enabled=False):
            return self.linear(merge_cells(patches, self.cell)) + residual


class CausalDecoder(nn.Module):
    """From latents to the finest level's features. Its VAE makes pixels of those, and of `linear`."""

    out: nn.Module

    def __init__(self, grid: LatentGrid, width: int, depth: int, fine_depth: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList([CausalLevel(grid.latent_channels, width, depth, grid.time_factor > 1)])
        for _ in range(finer_levels(grid)):
            self.stages.append(CausalLevel(width // 4, width // 2, fine_depth, grid.time_factor > 1))
            width //= 2
        self.finest_width, self.planes = width, grid.channels * grid.time_factor
        self.linear = nn.Linear(grid.latent_channels, self.planes * grid.space_factor**2)

    def forward(self, x: Tensor, history: LastFrames) -> Tensor:
        for level, stage in enumerate(self.stages):
            x = stage(split_cells(x, 2) if level else x, history)
        return x


class CausalVAE(Tokenizer):
    """`width` is that of the latent level."""

    THREAD_SAFE = True
    cells_per_chunk = 2**10  # latent cells of one clip worked on at once
    haar: Tensor

    @register_to_config
    def __init__(
        self,
        channels: int,
        latent_channels: int,
        time_factor: int,
        space_factor: int,
        width: int,
        depth: int,
        fine_depth: int,
    ) -> None:
        super().__init__()
        self.grid = LatentGrid(channels, latent_channels, time_factor, space_factor)
        self._add_networks(width, depth, fine_depth)

    def _add_networks(self, width: int, depth: int, fine_depth: int) -> None:
        grid, levels = self.grid, finer_levels(self.grid)
        self.tile_margin = depth + fine_depth  # covers the receptive field, so tiles are exact
        features = grid.channels * grid.time_factor * PATCH**2
        widths, blocks = [width >> level for level in range(levels, -1, -1)], [fine_depth] * levels + [depth]
        # Without compression in time each frame is coded alone, so any frame's latent is its still's.
        self.encoder = CausalEncoder(features, grid.latent_channels, widths, blocks, grid.time_factor > 1)
        self.decoder = CausalDecoder(grid, width, depth, fine_depth)
        self.decoder.out = nn.Linear(widths[0], features)
        self.register_buffer("haar", torch.eye(features))

    def _encode(self, video: Tensor) -> Tensor:
        history: LastFrames = {}
        factor, cells = self.grid.time_factor, video[0, 0, 0].numel() // self.grid.space_factor**2
        # Repeat the first frame to fill a latent, and the last to complete one.
        video = torch.cat([video[:, :, :1].expand(-1, -1, factor - 1, -1, -1), video], dim=2)
        chunks = repeat_edges(video, (factor, 1, 1)).split(factor * self._chunk_length(cells), dim=2)
        pieces = [self.encoder(self._to_patches(chunk), history) for chunk in chunks]
        return torch.cat(pieces, dim=1).movedim(-1, 1)

    def _decode(self, latents: Tensor) -> Tensor:
        history: LastFrames = {}
        chunks = latents.movedim(1, -1).split(self._chunk_length(latents[0, 0, 0].numel()), dim=1)
        video = torch.cat([self._decode_chunk(chunk, history) for chunk in chunks], dim=2)
        return video[:, :, self.grid.time_factor - 1 :]  # without the repeats of the first frame

    def _chunk_length(self, cells_per_frame: int) -> int:
        """In latent frames."""
        return max(1, self.cells_per_chunk // cells_per_frame)

    def _to_patches(self, video: Tensor) -> Tensor:
        """(B, C, T, H, W) to Haar coefficients (B, T', H / 4, W / 4, F)."""
        with torch.autocast(video.device.type, enabled=False):
            return to_blocks(video, self.grid.time_factor, PATCH).to(self.haar) @ self.haar.T

    def _decode_chunk(self, latents: Tensor, history: LastFrames) -> Tensor:
        residual = self.decoder.out(self.decoder(latents, history))
        with torch.autocast(latents.device.type, enabled=False):
            patches = split_cells(self.decoder.linear(latents), self.encoder.cell) + residual
            return from_blocks(patches @ self.haar, self.grid.time_factor, PATCH)
