"""A small network that reads the labels from a clip's latents."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.models.network import Network
from onetake.models.resampling import cell_means

SIDE, WIDTH, SPANS = 4, 128, 4  # cells that a frame is pooled to; features of a frame; parts of a clip


class LabelProbe(Network):
    """`categories` has each label's count, or 0 for a number. It gives logits, or the number."""

    HIDDEN = ("frame", "time")

    def __init__(self, channels: int, categories: Sequence[int]) -> None:
        super().__init__()
        self.categories = list(categories)
        self.frame = nn.Sequential(
            nn.Linear(2 * channels * SIDE**2, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH)
        )
        self.time = nn.Linear(3 * WIDTH, WIDTH)
        self.out = nn.Linear((SPANS + 1) * WIDTH, sum(count or 1 for count in categories))
        nn.init.zeros_(self.out.weight)

    def forward(self, latents: Tensor, valid: Tensor | None) -> Tensor:
        frames = cell_means(latents, SIDE).transpose(1, 2).flatten(2)
        present = torch.ones_like(frames[..., :1]) if valid is None else valid[..., None].float()
        lengths = present.sum(1, keepdim=True)
        changes = frames - (frames * present).sum(1, keepdim=True) / lengths
        x = F.silu(self.frame(torch.cat([frames, 3 * changes], dim=2))) * present
        padded = F.pad(x, (0, 0, 1, 1))
        x = (x + self.time(torch.cat([padded[:, :-2], x, padded[:, 2:]], dim=2))).float()
        # Pool over time: a cosine transform keeps the timing of features, and their maximum the extent.
        times = (torch.arange(x.shape[1], device=x.device)[:, None] + 0.5) / lengths
        waves = (torch.pi * times * torch.arange(SPANS, device=x.device)).cos() * present / lengths
        peak = x.where(present > 0, -torch.inf).amax(1)
        return self.out(torch.cat([(waves.mT @ x).flatten(1), peak], dim=1)).float()

    def error(self, readings: Tensor, wanted: Tensor) -> Tensor:
        """(B,): summed over the labels, cross-entropy or squared error. `wanted` is from `targets`."""
        sizes, total = [count or 1 for count in self.categories], readings.new_zeros(len(readings))
        for count, read, target in zip(
            self.categories, readings.split(sizes, 1), wanted.split(sizes, 1), strict=True
        ):
            known = target.nan_to_num()
            error = -(known * read.log_softmax(1)).sum(1) if count else (read - known).square()[:, 0]
            total = total + error * ~target[:, 0].isnan()
        return total

    def targets(self, labels: Tensor) -> Tensor:
        """Encoded labels (B, L) as one-hot rows and numbers. An unknown label stays NaN."""
        columns = zip(self.categories, labels.split(1, dim=1), strict=True)
        places = torch.arange(max(self.categories), device=labels.device)
        return torch.cat(
            [(each == places[:count]) + 0 * each if count else each for count, each in columns], 1
        )

    def beliefs(self, readings: Tensor) -> Tensor:
        """Readings in the form of `targets`."""
        parts = zip(
            self.categories, readings.split([count or 1 for count in self.categories], 1), strict=True
        )
        return torch.cat([each.softmax(1) if count else each for count, each in parts], dim=1)
