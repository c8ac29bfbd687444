"""What every tokenizer offers, ours or pretrained: any frame count and size in, the same back."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.errors import DataError, ModelError
from onetake.models.network import Network
from onetake.models.weights import weights_digest
from onetake.system.hub import Credit

PIXELS_PER_PASS = 2**22


@dataclass(frozen=True)
class LatentGrid:
    """How pixels map to latents. The first frame has a latent to itself, so a still is a clip too."""

    channels: int
    latent_channels: int
    time_factor: int
    space_factor: int

    def latent_frames(self, frames: int) -> int:
        return 1 + -(-(frames - 1) // self.time_factor)

    def pixel_frames(self, latent_frames: int) -> int:
        return 1 + (latent_frames - 1) * self.time_factor

    def padded_frames(self, frames: int) -> int:
        return self.pixel_frames(self.latent_frames(frames))


def repeat_edges(video: Tensor, multiples: tuple[int, int, int], offset: int = 0) -> Tensor:
    """Repeat the last frame, row and column until `multiples` divide (T - offset, H, W)."""
    frames, height, width = video.shape[2:]
    padding = (0, -width % multiples[2], 0, -height % multiples[1], 0, (offset - frames) % multiples[0])
    return F.pad(video, padding, mode="replicate") if any(padding) else video


class Tokenizer(Network):
    """Subclasses set `grid` and implement `_encode` and `_decode`, for sides that divide evenly."""

    grid: LatentGrid
    credits: Sequence[Credit] = ()  # for its weights, if others trained them
    tile_side = 512  # pixels; larger frames are worked on in tiles
    tile_margin = 8  # latent cells of context around a tile, computed and thrown away

    def _encode(self, video: Tensor) -> Tensor:
        raise NotImplementedError

    def _decode(self, latents: Tensor) -> Tensor:
        raise NotImplementedError

    def _as_planes(self, video: Tensor) -> Tensor:
        """What is coded of whole frames, before they are cut into tiles."""
        return video

    @torch.no_grad()
    def encode(self, video: Tensor) -> Tensor:
        """(B, C, T, H, W) in [-1, 1] to the posterior mean (B, latent_channels, T', H', W').

        What the factors do not divide is padded by repeating the last frame, row or column.
        """
        if video.ndim != 5 or video.shape[1] != self.grid.channels or not video.is_floating_point():
            raise DataError(
                f"The tokenizer takes floats in [-1, 1] of shape (B, {self.grid.channels}, T, H, W), "
                f"not {video.dtype} of shape {tuple(video.shape)}."
            )
        factor = self.grid.space_factor
        planes = self._as_planes(repeat_edges(video, (1, factor, factor)))
        return self._in_tiles(self._encode, planes, factor, 1)

    def encode_windows(self, video: Tensor, starts: Sequence[int], frames: int) -> tuple[Tensor, Tensor]:
        """(C, T, H, W) to each frame encoded alone (C', T, H', W'), and each window (N, C', T', H', W')."""

        def encode(pieces: Sequence[Tensor]) -> Tensor:
            step = max(1, PIXELS_PER_PASS // pieces[0].numel())
            batches = (torch.stack(list(pieces[i : i + step])) for i in range(0, len(pieces), step))
            return torch.cat([self.encode(batch) for batch in batches])

        stills = encode(video.split(1, dim=1))[:, :, 0].movedim(0, 1)
        if self.grid.time_factor == 1:
            return stills, torch.stack([stills[:, start : start + frames] for start in starts])
        return stills, encode([video[:, start : start + frames] for start in starts])

    @torch.no_grad()
    def decode(
        self,
        latents: Tensor,
        frames: int | None = None,
        size: tuple[int, int] | None = None,
        noise: Tensor | None = None,
    ) -> Tensor:
        """Latents to (B, C, frames, *size) in [-1, 1]. `frames` and `size` cut off what `encode` padded.

        With unit normal `noise` of the latents' shape, a tokenizer that has learned detail draws it.
        """
        held = self.grid.pixel_frames(latents.shape[2])
        if frames is not None and not 1 <= frames <= held:
            raise DataError(f"These latents hold 1 to {held} frames, not {frames}.")
        height, width = size or (None, None)
        return self.render(latents, noise)[:, :, :frames, :height, :width].clamp_(-1, 1)

    def render(self, latents: Tensor, noise: Tensor | None = None) -> Tensor:
        """As `decode`, but neither cut nor clamped."""
        return self._in_tiles(self._decode, latents, 1, self.grid.space_factor)

    def check_fit(self, latent_channels: int, time_factor: int) -> None:
        grid = self.grid
        if (grid.latent_channels, grid.time_factor) != (latent_channels, time_factor):
            raise ModelError(
                f"The latents have {latent_channels} channels and {time_factor}x compression in time, but "
                f"this tokenizer's have {grid.latent_channels} and {grid.time_factor}x. "
                "Give the one that made them."
            )

    def digest(self, *, with_decoder: bool) -> str:
        """Without the decoder it changes only with the latents, so tuning the decoder keeps a cache valid."""
        left_out = {"detail"} if with_decoder else {"detail", "decoder"}  # the detail is learned later
        settings = {k: v for k, v in self.config.items() if not k.startswith(("_", "detail_", "trained_"))}
        weights = {k: v for k, v in self.state_dict().items() if left_out.isdisjoint(k.split("."))}
        described = json.dumps(settings, sort_keys=True) + weights_digest(weights)
        return hashlib.blake2b(described.encode(), digest_size=16).hexdigest()

    def _in_tiles(self, work: Callable[[Tensor], Tensor], x: Tensor, cell_in: int, cell_out: int) -> Tensor:
        """Apply `work` tile by tile. A latent cell is `cell_in` wide in `x` and `cell_out` in the result."""
        rows, columns = x.shape[-2] // cell_in, x.shape[-1] // cell_in
        tile = self.tile_side // self.grid.space_factor
        if max(rows, columns) <= tile:
            return work(x)

        def spans(cells: int) -> list[tuple[slice, slice, slice]]:
            """Per tile: what to read, what to keep of its result, and where to write that."""
            result = []
            for start in range(0, cells, tile):
                stop, first = min(start + tile, cells), max(start - self.tile_margin, 0)
                read = slice(first * cell_in, (stop + self.tile_margin) * cell_in)
                keep = slice((start - first) * cell_out, (stop - first) * cell_out)
                result.append((read, keep, slice(start * cell_out, stop * cell_out)))
            return result

        out = x.new_empty(0)
        for read_y, keep_y, write_y in spans(rows):
            for read_x, keep_x, write_x in spans(columns):
                piece = work(x[..., read_y, read_x])
                if not out.numel():
                    out = piece.new_empty(*piece.shape[:3], rows * cell_out, columns * cell_out)
                out[..., write_y, write_x] = piece[..., keep_y, keep_x]
        return out
