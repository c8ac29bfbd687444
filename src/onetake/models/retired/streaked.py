"""The lapped VAE, with speckle that runs along the picture's own lines.

Much of what a small code loses is thin lines that lie side by side, such as layers of tissue. Even grain in
their place breaks up the lines that the code does hold. So the speckle that stays over a clip is split by
direction, and the decoder weighs the directions at each place. It may also sharpen instead of adding noise.
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from onetake.models.retired.lapped import SpeckledVAE, across_edges
from onetake.models.retired.speckle import UNIT, FittedSpeckle, blurred
from onetake.models.retired.vae import PATCH, LastFrames
from onetake.models.tokenizers.base import LatentGrid

DIRECTIONS, WEDGE_REACH = 12, 10  # pixels
DECISIVENESS = 1.5  # a power on the expected shares, since an average is flatter than any clip's own
SHARPENING_SIGMA, SHARPENING_GAIN = 1.2, 2 / UNIT  # pixels; from a strength to a factor
ORIENTATION_GAIN = 3
FAINT_SLOPE = 0.001


def orientation(pictures: Tensor) -> Tensor:
    """(N, 1, H, W) to (N, H / 4, W / 4, 2): cos 2a and sin 2a of the slope's angle, times how clear it is."""
    padded = F.pad(pictures, (1, 1, 1, 1), mode="replicate")
    y, x = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    tensor = torch.cat([x * x - y * y, 2 * x * y, x * x + y * y], dim=1)  # the structure tensor
    tensor = F.avg_pool2d(F.avg_pool2d(tensor, PATCH), 3, stride=1, padding=1).movedim(1, -1)
    return tensor[..., :2] / (tensor[..., 2:] + FAINT_SLOPE**2)


class Streaks(FittedSpeckle):
    FIELDS = 3  # the third strength is that of the sharpening
    wedges: Tensor  # filters, each of which passes the waves of one direction
    shares: Tensor  # of the directions in the fixed field's variance

    def __init__(self, grid: LatentGrid, width: int) -> None:
        super().__init__(grid, width)
        self.direction = nn.Linear(width + 2, DIRECTIONS)
        self.register_buffer("wedges", torch.zeros(DIRECTIONS, 1, 2 * WEDGE_REACH + 1, 2 * WEDGE_REACH + 1))
        self.register_buffer("shares", torch.zeros(DIRECTIONS))

    def logits(self, features: Tensor, pictures: Tensor) -> Tensor:
        """From features (B, T', H / 4, W / 4, width) and each latent's picture (B, T', H, W)."""
        lines = orientation(pictures.flatten(0, 1)[:, None]).unflatten(0, pictures.shape[:2])
        return self.direction(torch.cat([features, ORIENTATION_GAIN * lines], dim=-1))

    def steered(self, fixed: Tensor, logits: Tensor) -> Tensor:
        """The field (B, 1, H, W) as (B, T', 1, H, W), by logits (B, T', H / 4, W / 4, DIRECTIONS)."""
        gains = ((DECISIVENESS * logits).softmax(-1) / self.shares).sqrt()
        by_direction = F.conv2d(fixed, self.wedges, padding=WEDGE_REACH)
        parts = rearrange(by_direction, "b d (h p) (w q) -> b h w d (p q)", p=PATCH, q=PATCH)
        return rearrange(gains.movedim(1, 3) @ parts, "b h w t (p q) -> b t 1 (h p) (w q)", p=PATCH)


class StreakedVAE(SpeckledVAE):
    SPECKLE, SPECKLE_REACH = Streaks, WEDGE_REACH + 8  # and half of the largest block, for its edge filter

    def _speckle(self, features: Tensor, noise: Tensor, history: LastFrames, plain: Tensor) -> Tensor:
        """What is added to the plain frames (B, C, frames, H, W)."""
        streaks = self.decoder.speckle
        assert isinstance(streaks, Streaks)
        with torch.autocast(plain.device.type, enabled=False):
            features = features.float()
            fields = streaks.fields(*streaks.white(noise, history))
            fixed, fresh = (across_edges(each, self.edges[1]) for each in fields)
            detail = (plain - blurred(plain, SHARPENING_SIGMA)).unflatten(2, (features.shape[1], -1))
            logits = streaks.logits(features, detail[:, :, :, -1].mean(1))
            of_fixed, of_fresh, of_detail = streaks.strengths(features, plain.shape[-2:])
            grain = torch.addcmul(of_fixed * streaks.steered(fixed[:, 0], logits), of_fresh, fresh)
            drawn = torch.addcmul(grain[:, None], SHARPENING_GAIN * of_detail[:, None], detail)
        return drawn.flatten(2, 3)
