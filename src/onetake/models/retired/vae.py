"""The causal video VAE: a linear block code, and convolutions that add what it misses.

Pixels enter as Haar wavelet patches, and convolutions are factorised into space and time. Norms act on one
position at a time, so chunks and tiles give the same result as the whole.
"""

from dataclasses import astuple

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


class HaarEncoder(nn.Module):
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


class HaarDecoder(nn.Module):
    def __init__(self, features: int, latents: int, widths: list[int], blocks: list[int], temporal: bool):
        super().__init__()
        self.cell = 2 ** (len(widths) - 1)
        widths, blocks = widths[::-1], blocks[::-1]
        inputs = [latents] + [width // 4 for width in widths[:-1]]
        self.stages = nn.ModuleList(
            CausalLevel(*stage, temporal) for stage in zip(inputs, widths, blocks, strict=True)
        )
        self.out = nn.Linear(widths[-1], features)
        self.linear = nn.Linear(latents, features * self.cell**2)

    def forward(self, latents: Tensor, history: LastFrames) -> Tensor:
        x = latents
        for level, stage in enumerate(self.stages):
            x = stage(split_cells(x, 2) if level else x, history)
        residual = self.out(x)
        with torch.autocast(x.device.type, enabled=False):
            return split_cells(self.linear(latents), self.cell) + residual


class CausalVAE(Tokenizer):
    """`width` is that of the latent level; each finer level has half as much."""

    THREAD_SAFE = True
    MATTE_PLANES = 0  # coded after the picture's own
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
        channels, latent_channels, time_factor, space_factor = astuple(self.grid)
        finer_levels = (space_factor // PATCH).bit_length() - 1
        widths = [width >> level for level in range(finer_levels, -1, -1)]
        blocks = [fine_depth] * finer_levels + [depth]
        self.tile_margin = depth + fine_depth  # covers the receptive field, so tiles are exact
        # Without compression in time each frame is coded alone, so any frame's latent is its still's.
        shape = (channels * time_factor * PATCH**2, latent_channels, widths, blocks, time_factor > 1)
        self.encoder, self.decoder = HaarEncoder(*shape), HaarDecoder(*shape)
        self.register_buffer("haar", torch.eye(shape[0]))

    def _encode(self, video: Tensor) -> Tensor:
        history: LastFrames = {}
        cells = video[0, 0, 0].numel() // self.grid.space_factor**2
        pieces = [
            self.encoder(self._to_patches(video[:, :, frames], frames.start == 0), history)
            for _, frames in self._chunks(self.grid.latent_frames(video.shape[2]), cells)
        ]
        return torch.cat(pieces, dim=1).movedim(-1, 1)

    def _decode(self, latents: Tensor) -> Tensor:
        history: LastFrames = {}
        batch, _, count, rows, columns = latents.shape
        grid, side, planes = self.grid, self.grid.space_factor, self.grid.channels + self.MATTE_PLANES
        video = latents.new_empty(batch, planes, grid.pixel_frames(count), rows * side, columns * side)
        for steps, frames in self._chunks(count, rows * columns):
            video[:, :, frames] = self._decode_chunk(
                latents[:, :, steps].movedim(1, -1), history, frames.start == 0
            )
        return video

    def _chunks(self, count: int, cells_per_frame: int) -> list[tuple[slice, slice]]:
        """Runs of latent frames, each with the pixel frames that it holds."""
        length, held = max(1, self.cells_per_chunk // cells_per_frame), self.grid.pixel_frames
        return [
            (slice(start, start + length), slice(max(held(start), 0), held(start + length)))
            for start in range(0, count, length)
        ]

    def _whole_latents(self, video: Tensor, starts_clip: bool) -> Tensor:
        """Repeat the first frame to fill a latent, and the last to complete one."""
        factor = self.grid.time_factor
        if starts_clip:
            video = torch.cat([video[:, :, :1].expand(-1, -1, factor - 1, -1, -1), video], dim=2)
        return repeat_edges(video, (factor, 1, 1))

    def _to_patches(self, video: Tensor, starts_clip: bool) -> Tensor:
        """(B, C, T, H, W) to Haar coefficients (B, T', H / 4, W / 4, F)."""
        factor, video = self.grid.time_factor, self._whole_latents(video, starts_clip)
        patches = rearrange(video, "b c (t s) (h p) (w q) -> b t h w (c s p q)", s=factor, p=PATCH, q=PATCH)
        with torch.autocast(video.device.type, enabled=False):
            return patches.to(self.haar) @ self.haar.T

    def _decode_chunk(self, latents: Tensor, history: LastFrames, starts_clip: bool) -> Tensor:
        factor, patches = self.grid.time_factor, self.decoder(latents, history)
        with torch.autocast(patches.device.type, enabled=False):
            pixels = patches @ self.haar
        video = rearrange(pixels, "b t h w (c s p q) -> b c (t s) (h p) (w q)", s=factor, p=PATCH, q=PATCH)
        return video[:, :, factor - 1 :] if starts_clip else video
