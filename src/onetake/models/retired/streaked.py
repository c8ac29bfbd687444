"""The lapped VAE, with speckle that runs along the picture's own lines.

Much of what a small code loses is thin lines that lie side by side, such as layers of tissue. Even grain in
their place breaks up the lines that the code does hold. So the speckle that stays over a clip is split by
direction, and the decoder weighs the directions at each place. It may also sharpen instead of adding noise.
"""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from onetake.models.retired.lapped import SpeckledVAE, across_edges
from onetake.models.retired.speckle import ENERGY_FLOOR, UNIT, FittedSpeckle, blurred
from onetake.models.retired.vae import PATCH, History
from onetake.models.tokenizers.base import LatentGrid
from onetake.models.tokenizers.layers import zeroed

DIRECTIONS, WEDGE_REACH = 12, 10  # pixels
DECISIVENESS = 1.5  # a power on the expected shares, since an average is flatter than any clip's own
SHARPENING_SIGMA, SHARPENING_GAIN = 1.2, 2 / UNIT  # pixels; from a strength to a factor
LEANING_GAIN = 3


def wedge_filters() -> Tensor:
    """(DIRECTIONS, 1, side, side). Each passes the waves of one direction, and together they pass all."""
    side = 2 * WEDGE_REACH + 1
    down, across = torch.meshgrid(*[torch.fft.fftfreq(4 * side)] * 2, indexing="ij")
    turns = torch.atan2(down, across) * DIRECTIONS / math.pi - torch.arange(DIRECTIONS)[:, None, None]
    apart = (turns + DIRECTIONS / 2) % DIRECTIONS - DIRECTIONS / 2
    gains = (apart.clamp(-1, 1) * math.pi / 2).cos().square()
    kernels = torch.fft.ifft2(gains).real.roll((WEDGE_REACH, WEDGE_REACH), (1, 2))[:, None, :side, :side]
    fade = torch.hamming_window(side, periodic=False)
    return kernels * fade * fade[:, None]


def leaning(pictures: Tensor) -> Tensor:
    """(N, 1, H, W) to (N, H / 4, W / 4, 2): cos 2a and sin 2a of the slope's angle, times how clear it is."""
    padded = F.pad(pictures, (1, 1, 1, 1), mode="replicate")
    y, x = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    tensor = torch.cat([x * x - y * y, 2 * x * y, x * x + y * y], dim=1)  # the structure tensor
    tensor = F.avg_pool2d(F.avg_pool2d(tensor, PATCH), 3, stride=1, padding=1).movedim(1, -1)
    return tensor[..., :2] / (tensor[..., 2:] + (ENERGY_FLOOR / 3) ** 2)


class Streaks(FittedSpeckle):
    FIELDS = 3  # the third strength is that of the sharpening
    wedges: Tensor
    shares: Tensor  # of the directions in the fixed field's variance

    def __init__(self, grid: LatentGrid, width: int) -> None:
        super().__init__(grid, width)
        self.direction = zeroed(nn.Linear(width + 2, DIRECTIONS))
        self.register_buffer("wedges", wedge_filters())
        self.register_buffer("shares", torch.full((DIRECTIONS,), 1 / DIRECTIONS))

    def by_direction(self, pictures: Tensor) -> Tensor:
        """(B, 1, H, W) to (B, DIRECTIONS, H, W)."""
        return F.conv2d(pictures, self.wedges, padding=WEDGE_REACH)

    def logits(self, features: Tensor, pictures: Tensor) -> Tensor:
        """From features (B, T', H / 4, W / 4, width) and each latent's picture (B, T', H, W)."""
        lines = leaning(pictures.flatten(0, 1)[:, None]).unflatten(0, pictures.shape[:2])
        return self.direction(torch.cat([features, LEANING_GAIN * lines], dim=-1))

    def steered(self, fixed: Tensor, logits: Tensor) -> Tensor:
        """The field (B, 1, H, W) as (B, T', 1, H, W), by logits (B, T', H / 4, W / 4, DIRECTIONS)."""
        gains = ((DECISIVENESS * logits).softmax(-1) / self.shares).sqrt()
        parts = rearrange(self.by_direction(fixed), "b d (h p) (w q) -> b h w d (p q)", p=PATCH, q=PATCH)
        return rearrange(gains.movedim(1, 3) @ parts, "b h w t (p q) -> b t 1 (h p) (w q)", p=PATCH)


class StreakedVAE(SpeckledVAE):
    SPECKLE, SPECKLE_REACH = Streaks, WEDGE_REACH + 8  # and half of the largest block, for its edge filter

    @property
    def streaks(self) -> Streaks:
        assert isinstance(self.decoder.speckle, Streaks)
        return self.decoder.speckle

    def _speckle(self, features: Tensor, noise: Tensor, history: History, plain: Tensor) -> Tensor:
        """What is added to the plain frames (B, C, frames, H, W)."""
        streaks = self.streaks
        with torch.autocast(plain.device.type, enabled=False):
            features = features.float()
            fixed, fresh = self._fields(*streaks.white(noise, history))
            detail = (plain - blurred(plain, SHARPENING_SIGMA)).unflatten(2, (features.shape[1], -1))
            logits = streaks.logits(features, detail.detach()[:, :, :, -1].mean(1))
            of_fixed, of_fresh, of_detail = streaks.strengths(features, plain.shape[-2:])
            grain = torch.addcmul(of_fixed * streaks.steered(fixed[:, 0], logits.detach()), of_fresh, fresh)
            drawn = torch.addcmul(grain[:, None], SHARPENING_GAIN * of_detail[:, None], detail)
        return drawn.flatten(2, 3)

    def _fields(self, fixed: Tensor, fresh: Tensor) -> list[Tensor]:
        return [across_edges(each, self.edges[1]) for each in self.streaks.fields(fixed, fresh)]
