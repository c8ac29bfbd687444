"""Our tokenizer: a deep autoencoder of single frames.

Its decoder learns what the subject looks like, so a latent that is a little off still gives a sound picture.
Without compression in time no frame differs from its neighbours in kind, and a still is a clip of one frame.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from onetake.config.schema import MAX_SIDE
from onetake.models.tokenizers.base import LatentGrid, Tokenizer
from onetake.models.tokenizers.detail import ANGLES, Detail, distance_travelled, positions
from onetake.models.tokenizers.layers import Residual, channels_last

POSITION_SIDE = 4  # of the decoder's table of positions, which is stretched over any frame
# Each level's share of the width, coarsest first.
ENCODER_WIDTHS, DECODER_WIDTHS = (1, 1 / 2, 1 / 4), (1, 1 / 2, 3 / 8)
PIXELS_AT_ONCE = {"cpu": 2**17}  # to stay in cache. Other devices take 2^22


def patch_side(grid: LatentGrid) -> int:
    """Pixels on a side at the finest level. Larger cells have larger patches, and so cost about the same."""
    return max(4, grid.space_factor // 4)


class Encoder(nn.Module):
    def __init__(self, grid: LatentGrid, widths: list[int]) -> None:
        super().__init__()
        patch = patch_side(grid)
        self.first = nn.Conv2d(grid.channels, widths[-1], 2 * patch, patch, patch // 2)
        self.levels = nn.Sequential()
        for finer, coarser in pairwise(reversed(widths)):
            self.levels.extend([nn.SiLU(), nn.Conv2d(finer, coarser, 4, 2, 1)])
        self.levels.append(Residual(widths[0]))
        self.out = nn.Conv2d(widths[0], grid.latent_channels, 1)

    def forward(self, frames: Tensor) -> Tensor:
        return self.out(F.silu(self.levels(self.first(channels_last(frames))))).float()


class Decoder(nn.Module):
    def __init__(self, grid: LatentGrid, widths: list[int]) -> None:
        super().__init__()
        self.first = nn.Conv2d(grid.latent_channels, widths[0], 3, padding=1)
        self.position = nn.Parameter(torch.zeros(1, widths[0], POSITION_SIDE, POSITION_SIDE))
        self.levels = nn.Sequential(Residual(widths[0]))
        for coarser, finer in pairwise(widths):
            self.levels.extend([nn.ConvTranspose2d(coarser, finer, 4, 2, 1), Residual(finer)])
        self.patch = patch_side(grid)
        self.out = nn.Conv2d(widths[-1], grid.channels * self.patch**2, 3, padding=1)

    def forward(self, latents: Tensor) -> Tensor:
        x = self.first(channels_last(latents))
        x = x + F.interpolate(self.position, x.shape[2:], mode="bilinear").to(x.dtype)
        return F.pixel_shuffle(self.out(F.silu(self.levels(x))), self.patch).float()


class FrameAutoencoder(Tokenizer):
    """With a `detail_width` it also has a detail network, which `decode` uses when it is given noise."""

    SHAPE = ("space_factor", "latent_channels", "width")  # its settings
    HIDDEN = ("encoder.levels", "decoder.levels")
    THREAD_SAFE = REPLAYABLE = True
    tile_side = MAX_SIDE  # the decoder needs the whole frame to know a position

    @register_to_config
    def __init__(
        self,
        channels: int,
        latent_channels: int,
        space_factor: int,
        width: int,
        detail_width: int = 0,
        trained_size: int = 0,
    ) -> None:
        super().__init__()
        self.grid = LatentGrid(channels, latent_channels, 1, space_factor)
        levels = (space_factor // patch_side(self.grid)).bit_length()
        down, up = (
            [max(8, int(width * s)) for s in each[:levels]] for each in (ENCODER_WIDTHS, DECODER_WIDTHS)
        )
        self.encoder, self.decoder = Encoder(self.grid, down), Decoder(self.grid, up)
        self.detail: Detail | None = None
        if detail_width:
            self.add_detail(detail_width)

    def add_detail(self, width: int) -> None:
        self.register_to_config(detail_width=width)
        block = patch_side(self.grid) // 2
        self.detail = Detail(self.grid.channels, width, block)
        # So large that any two of a cell's angles are unrelated.
        shape = (ANGLES * (self.grid.space_factor // block) ** 2, self.grid.latent_channels, 1, 1)
        self.detail.register_buffer("angle_weights", 16 / math.sqrt(shape[1]) * torch.randn(shape))

    def forward(self, frames: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The training pass: frames (N, C, H, W) as decoded from latents plus `noise`, and those latents."""
        latents = self.encoder(frames)
        return self.decoder(latents + noise), latents

    def render(self, latents: Tensor, noise: Tensor | None = None) -> Tensor:
        video = self._decode(latents)
        if noise is None or self.detail is None:
            return video
        # From the first frame's noise, so that a clip stays a function of its noise, also in a graph.
        angles = F.conv2d(noise[:, :, 0], self.detail.get_buffer("angle_weights"))
        angles = F.pixel_shuffle(angles, self.grid.space_factor // self.detail.block)
        video, places = video.clamp(-1, 1), positions(angles.shape[2], angles.shape[3], video.device)[None]
        times = torch.arange(video.shape[2], device=video.device)[None]
        step = self._frames_at_once(video[:, 0, 0].numel())
        travelled = distance_travelled(video, self.detail.block)
        parts = (video.split(step, 2), travelled.split(step, 1), times.split(step, 1))
        return torch.cat([self.detail(*each, angles, places) for each in zip(*parts, strict=True)], dim=2)

    def _encode(self, video: Tensor) -> Tensor:
        return self._frame_by_frame(self.encoder, video, video[0, 0, 0].numel())

    def _decode(self, latents: Tensor) -> Tensor:
        return self._frame_by_frame(
            self.decoder, latents, latents[0, 0, 0].numel() * self.grid.space_factor**2
        )

    def _frame_by_frame(self, network: Callable[[Tensor], Tensor], x: Tensor, pixels: int) -> Tensor:
        frames = x.transpose(1, 2).flatten(0, 1).split(self._frames_at_once(pixels))
        return torch.cat([network(each) for each in frames]).unflatten(0, (len(x), -1)).transpose(1, 2)

    def _frames_at_once(self, pixels: int) -> int:
        return max(1, PIXELS_AT_ONCE.get(self.device.type, 2**22) // pixels)
