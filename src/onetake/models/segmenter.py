"""A small U-Net that gives each pixel of a frame its class."""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from onetake.models.network import Network
from onetake.models.pixels import to_unit_range

PIXELS_PER_PASS = 2**19
COARSEST_SIDE = 4


class ResidualConv(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.conv = nn.GroupNorm(1, width), nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(F.silu(self.norm(x)))


class Segmenter(Network):
    """It sees one frame at a time, so it learns from stills, and from clips with a few outlined frames."""

    HIDDEN = ("down", "up")
    THREAD_SAFE = True

    @register_to_config
    def __init__(self, channels: int, classes: int, width: int, levels: int) -> None:
        super().__init__()
        widths = [width * 2 ** min(level, 2) for level in range(levels)]
        self.multiple = 2**levels
        self.pixels_in = nn.Sequential(nn.Conv2d(channels, width, 4, 2, 1), ResidualConv(width))
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, 2, 2), ResidualConv(coarse))
            for fine, coarse in pairwise(widths)
        )
        self.up = nn.ModuleList(
            nn.ModuleList([nn.Conv2d(coarse, fine, 1), ResidualConv(fine)])
            for fine, coarse in pairwise(widths)
        )
        self.pixels_out = nn.Sequential(nn.SiLU(), nn.Conv2d(width, 4 * classes, 3, padding=1))

    @classmethod
    def for_size(cls, channels: int, classes: int, width: int, side: int) -> "Segmenter":
        """With enough levels to see the whole of a picture."""
        return cls(channels, classes, width, max(2, (side // COARSEST_SIDE).bit_length() - 1))

    def forward(self, pictures: Tensor) -> Tensor:
        """(B, C, H, W) in [-1, 1] to logits (B, classes, H, W)."""
        height, width = pictures.shape[2:]
        padded = F.pad(pictures, (0, -width % self.multiple, 0, -height % self.multiple), value=-1)
        levels = [self.pixels_in(padded.contiguous(memory_format=torch.channels_last))]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for level in reversed(list(self.up)):
            narrow, block = level.children()
            x = block(levels.pop() + F.interpolate(narrow(x), scale_factor=2))
        return F.pixel_shuffle(self.pixels_out(x), 2)[:, :, :height, :width].float()

    @torch.no_grad()
    def segment(self, video: Tensor) -> Tensor:
        """(B, C, T, H, W) in [-1, 1] to classes, uint8 (B, T, H, W)."""
        frames = video.movedim(2, 1).flatten(0, 1)
        passes = frames.split(max(1, PIXELS_PER_PASS // (video.shape[3] * video.shape[4])))
        classes = torch.cat([self(each).max(1).indices.to(torch.uint8) for each in passes])
        return classes.unflatten(0, (len(video), -1))

    def outline(self, pictures: Tensor) -> np.ndarray:
        """uint8 (N, C, H, W) to classes (N, H, W)."""
        return self.segment(to_unit_range(pictures.to(self.device))[:, :, None])[:, 0].cpu().numpy()


def segmentation_loss(logits: Tensor, shares: Tensor) -> Tensor:
    """(B,): cross-entropy plus soft Dice, which keeps a small class from being drowned by the background."""
    logs = logits.log_softmax(1)
    # An ignored pixel has no share in any class, and so none in either term.
    drawn, true = logs.exp()[:, 1:] * (shares.sum(1, keepdim=True) > 0.5), shares[:, 1:]
    overlap = (2 * (drawn * true).sum((2, 3)) + 1) / ((drawn.square() + true.square()).sum((2, 3)) + 1)
    return -(shares * logs).sum(1).mean((1, 2)) + 1 - overlap.mean(1)


def dice(drawn: np.ndarray, true: np.ndarray, ignored: int = -1) -> float:
    """2 |A and B| / (|A| + |B|), averaged over the classes above 0 that either holds. 1 if there is none."""
    drawn, true = drawn[true != ignored], true[true != ignored]
    pairs = [(drawn == each, true == each) for each in np.union1d(drawn, true) if each]
    return float(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs] or [1]))
