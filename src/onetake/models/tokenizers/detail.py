"""The detail network, which adds what small latents lose: speckle, grain, sharp edges. And its critic.

Both work on blocks of pixels. Larger latent cells lose coarser detail, so they have larger blocks.
"""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from onetake.models.tangent import silu
from onetake.models.tokenizers.layers import channels_last, zeroed

# The logarithms of how fast each field of noise turns: by the picture's change there, and by the frame.
FIRST_RATES = ((0.7, 1.7, 2.7, 3.2, 3.7, 4.2, 4.7, 5.2), (-6, -6, -6, -5.5, -4.5, -3.5, -2, -1))
FIELDS = len(FIRST_RATES[0])
ANGLES = 3 * FIELDS  # random numbers for each block: every field's phase, and its two rates
RATE_PACE = 10  # so that the rates cross their range within a short training
UNIT = 0.1  # of the output, in the pixels' range of 2


def positions(height: int, width: int, device: torch.device) -> Tensor:
    """(2, height, width), from -1 to 1."""
    axes = (torch.linspace(-1, 1, side, device=device) for side in (height, width))
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))


def distance_travelled(video: Tensor, block: int) -> Tensor:
    """(B, C, T, H, W) to (B, T, rows, columns): how much the picture around each block has changed so far."""
    grey = F.avg_pool2d(video.mean(1), block)
    steps = (grey - torch.cat([grey[:, :1], grey[:, :-1]], dim=1)).abs()
    return _blurred(steps, 2).cumsum(1)


def _blurred(pictures: Tensor, radius: int) -> Tensor:
    """The mean over a square, taken along each axis in turn."""
    down = F.avg_pool2d(pictures, (2 * radius + 1, 1), 1, (radius, 0), count_include_pad=False)
    return F.avg_pool2d(down, (1, 2 * radius + 1), 1, (0, radius), count_include_pad=False)


def _level(pixels: Tensor) -> Tensor:
    """atanh, which stretches the levels near black and white, where the least noise shows."""
    return ((1.01 + pixels) / (1.01 - pixels)).log() / 2


class Detail(nn.Module):
    """A small U-Net on the blocks of single frames.

    The picture sets how strong the noise is at each place. That noise turns with the distance that the
    picture has travelled. So speckle stays where the picture stays and is renewed where it moves, and no
    frame has to see another.
    """

    def __init__(self, channels: int, width: int, block: int) -> None:
        super().__init__()
        self.block = block
        self.log_rates = nn.Parameter(torch.tensor(FIRST_RATES)[:, :, None, None] / RATE_PACE)
        self.first = nn.Conv2d(block**2 * channels + 3, width, 3, padding=1)
        self.fine_noise = nn.Conv2d(FIELDS, width, 3, padding=1, bias=False)
        self.coarse_noise = nn.Conv2d(FIELDS, 2 * width, 1, 2, bias=False)
        self.down = nn.Conv2d(width, 2 * width, 4, 2, 1)
        self.coarse = nn.Conv2d(2 * width, 2 * width, 3, padding=1)
        self.up = nn.Conv2d(2 * width, 2 * width, 1)
        self.fine = nn.Conv2d(width, width, 3, padding=1)
        self.out = zeroed(nn.Conv2d(width, block**2 * channels, 3, padding=1))

    def forward(
        self, video: Tensor, travelled: Tensor, times: Tensor, angles: Tensor, places: Tensor
    ) -> Tensor:
        """`video` (B, C, T, H, W) with its detail. `times` (B, T) are the frames' numbers.

        The others are for each block: uniform `angles` (B, ANGLES, ...), and `places` (B, 2, ...).
        """
        phase, by_change, by_time = angles[:, None].chunk(3, dim=2)
        per_change, per_frame = math.sqrt(2) * (RATE_PACE * self.log_rates).exp()
        turned = phase + per_change * by_change.cos() * travelled[:, :, None]
        turned = turned + per_frame * by_time.cos() * times[:, :, None, None, None]
        noise = channels_last(turned.cos().flatten(0, 1))

        pixels = rearrange(video, "b c t (h p) (w q) -> (b t) c (p q) h w", p=self.block, q=self.block)
        means = pixels.mean(2)
        blurred = F.avg_pool2d(means, 3, 1, 1, count_include_pad=False)[:, :, None]
        sharpened = torch.lerp(blurred, pixels, 4).flatten(1, 2)
        places = places[:, None].expand(len(video), video.shape[2], -1, -1, -1).flatten(0, 1)
        x = self.first(
            channels_last(torch.cat([2 * sharpened, places, _level(means.mean(1, keepdim=True))], 1))
        )

        y = self.down(F.silu(x))
        y = torch.addcmul(y, y, self.coarse_noise(noise))
        shift, gain = self.up(silu(self.coarse(F.silu(y)).add_(y))).chunk(2, dim=1)
        shift, gain = (
            F.interpolate(channels_last(each), scale_factor=2, mode="bilinear") for each in (shift, 1 + gain)
        )
        # In place, since these are the largest tensors of a sample.
        x = silu(shift.add_(x).addcmul_(gain, self.fine_noise(noise)))
        detail = self.out(silu(self.fine(x)).add_(x)).float()
        return video + UNIT * rearrange(
            detail, "(b t) (c p q) h w -> b c t (h p) (w q)", b=len(video), p=self.block, q=self.block
        )


class Critic(nn.Sequential):
    """Scores each patch of a pair of frames. Higher is more like a real one."""

    def __init__(self, channels: int, width: int, block: int) -> None:
        super().__init__(
            nn.Conv2d(3 * channels + 2, width, 2 * block, block, block // 2),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 2 * width, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 1, 1),
        )

    @staticmethod
    def inputs(pairs: Tensor, places: Tensor, block: int) -> Tensor:
        """(B, C, 2, H, W) as the first frame blurred, its detail, the change, and the place.

        asinh brings faint grain and strong edges to one scale, so that the critic sees both. No gradient
        passes the blurred frame, which is not the detail network's to change.
        """
        first, second = pairs.unbind(2)
        blurred = _blurred(first, block)
        parts = [
            _level(blurred.detach()),
            ((first - blurred) / 0.03).asinh(),
            ((second - first) / 0.015).asinh(),
        ]
        return channels_last(torch.cat([*parts, F.interpolate(places, scale_factor=block)], dim=1))


def band_energies(pairs: Tensor, plain: Tensor, block: int) -> Tensor:
    """log |detail| and log |change between the frames| in each octave, over squares of 4 x 4 blocks."""
    level = torch.stack([(pairs - plain)[:, :, 0].mean(1), pairs.diff(dim=2)[:, :, 0].mean(1)], dim=1)
    energies = []
    for octave in range(block.bit_length()):
        side, coarser = 4 * block // 2**octave, F.avg_pool2d(level, 2)
        energies.append(
            F.avg_pool2d((level - F.interpolate(coarser, level.shape[2:])).abs(), side, ceil_mode=True)
        )
        level = coarser
    energies.append(F.avg_pool2d(level.abs(), 2, ceil_mode=True))
    return (torch.cat(energies, dim=1) + 0.004).log()  # half a grey level
