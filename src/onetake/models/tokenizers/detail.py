"""The detail network, which adds what small latents lose: speckle, grain, sharp edges. And its critic."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from onetake.models.tokenizers.layers import Residual, channels_last, zeroed

# The logarithms of how fast each field of noise turns: by the picture's change there, and by the frame.
FIRST_RATES = ((0.7, 1.7, 2.7, 3.2, 3.7, 4.2, 4.7, 5.2), (-6, -6, -6, -5.5, -4.5, -3.5, -2, -1))
FIELDS = len(FIRST_RATES[0])
ANGLES = 3 * FIELDS  # random numbers for each 2x2 pixels: every field's phase, and its two rates
RATE_PACE = 10  # so that the rates cross their range within a short training
UNIT = 0.15  # of the output, in the pixels' range of 2


def positions(height: int, width: int, device: torch.device) -> Tensor:
    """(2, height, width), from -1 to 1."""
    axes = (torch.linspace(-1, 1, side, device=device) for side in (height, width))
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))


def distance_travelled(video: Tensor) -> Tensor:
    """(B, C, T, H, W) to (B, T, H / 2, W / 2): how much the picture around each place has changed so far."""
    grey = F.avg_pool2d(video.mean(1), 2)
    steps = (grey - torch.cat([grey[:, :1], grey[:, :-1]], dim=1)).abs()
    return F.avg_pool2d(steps, 5, 1, 2, count_include_pad=False).cumsum(1)


class Detail(nn.Module):
    """A small U-Net on single frames at half size.

    Its noise turns with the distance that the picture has travelled. So speckle stays where the picture
    stays and is renewed where it moves, and no frame has to see another.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.log_rates = nn.Parameter(torch.tensor(FIRST_RATES)[:, :, None, None] / RATE_PACE)
        self.first = nn.Conv2d(4 * channels + FIELDS + 2, width, 3, padding=1)
        self.coarse = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(width, 2 * width, 4, 2, 1),
            Residual(2 * width),
            nn.Conv2d(2 * width, width, 1),
            nn.Upsample(scale_factor=2, mode="bilinear"),
        )
        self.fine = nn.Conv2d(width, width, 3, padding=1)
        self.out = zeroed(nn.Conv2d(width, 4 * channels, 3, padding=1))

    def forward(
        self, video: Tensor, travelled: Tensor, times: Tensor, angles: Tensor, places: Tensor
    ) -> Tensor:
        """`video` (B, C, T, H, W) with its detail. `times` (B, T) are the frames' numbers.

        The others are at half size: uniform `angles` (B, ANGLES, ...), and `places` (B, 2, ...).
        """
        phase, by_change, by_time = angles[:, None].chunk(3, dim=2)
        per_change, per_frame = math.sqrt(2) * (RATE_PACE * self.log_rates).exp()
        turned = phase + per_change * by_change.cos() * travelled[:, :, None]
        turned = turned + per_frame * by_time.cos() * times[:, :, None, None, None]
        pixels = rearrange(video, "b c t (h p) (w q) -> b t (c p q) h w", p=2, q=2)
        places = places[:, None].expand(len(video), video.shape[2], -1, -1, -1)
        x = self.first(channels_last(torch.cat([2 * pixels, 0.7 * turned.cos(), places], 2).flatten(0, 1)))
        x = F.silu(x + self.coarse(x))
        detail = self.out(x + F.silu(self.fine(x))).float()
        return video + UNIT * rearrange(
            detail, "(b t) (c p q) h w -> b c t (h p) (w q)", b=len(video), p=2, q=2
        )


class Critic(nn.Sequential):
    """Scores each patch of a pair of frames. Higher is more like a real one."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(
            nn.Conv2d(4 * channels + 2, width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 2 * width, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 1, 1),
        )

    @staticmethod
    def inputs(pairs: Tensor, places: Tensor) -> Tensor:
        """(B, C, 2, H, W) as the blurred picture, each frame's detail, the change, and the place.

        asinh brings faint grain and strong edges to one scale, so that the critic sees both.
        """
        blurred = F.avg_pool2d(pairs.flatten(1, 2), 5, 1, 2, count_include_pad=False).view_as(pairs)
        detail = pairs - blurred
        change = torch.lerp(detail, pairs, 0.3).diff(dim=2)
        parts = [2 * blurred[:, :, :1], (detail / 0.02).asinh(), (change / 0.01).asinh()]
        where = F.interpolate(places, scale_factor=2)
        return channels_last(torch.cat([torch.cat(parts, dim=2).flatten(1, 2), where], dim=1))
