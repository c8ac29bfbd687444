"""Positions, times, labels and guidance as vectors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from onetake.models.tangent import Linear, add_constant, dual

POSITION_FEATURES = 96
TIME_SCALE = 0.15  # on t and h. An embedding that changes faster makes MeanFlow's target diverge
NORM_EPS = 1e-2  # large, since the norm of a nearly blank cell would have a huge derivative


def sinusoidal_embedding(x: Tensor, frequencies: Tensor) -> Tensor:
    """(...) to (..., 2 F): the cosine and sine of x at each frequency."""
    x, dx = unpack_dual(x)
    angles = x[..., None] * frequencies
    cos, sin = angles.cos(), angles.sin()
    if dx is None:
        return torch.cat([cos, sin], dim=-1)
    rate = dx[..., None] * frequencies
    return dual(torch.cat([cos, sin], dim=-1), torch.cat([-sin * rate, cos * rate], dim=-1))


def log_spaced(lowest: float, highest: float, count: int, device: torch.device) -> Tensor:
    """Apple's GPUs lack `logspace`. On CUDA, a copy from the host would hold up every pass."""
    maker = device if device.type == "cuda" else "cpu"
    return torch.logspace(math.log10(lowest), math.log10(highest), count, device=maker).to(device)


def position_features(frames: int, rows: int, columns: int, device: torch.device) -> Tensor:
    """(T x H x W, features). Space counts from the centre. Time counts from 0, so padding moves none."""
    axes = [
        torch.arange(frames, device=device, dtype=torch.float32),
        torch.arange(rows, device=device) - (rows - 1) / 2,
        torch.arange(columns, device=device) - (columns - 1) / 2,
    ]
    return sinusoidal_embedding(
        torch.cartesian_prod(*axes), log_spaced(0.05, 3, POSITION_FEATURES // 6, device)
    ).flatten(1)


class LabelEmbedding(nn.Module):
    """One condition. `categories` is 0 for a number, which arrives standardised. NaN means unknown."""

    FREQUENCIES = 4

    def __init__(self, categories: int, width: int) -> None:
        super().__init__()
        self.categories = categories
        self.unknown = nn.Parameter(torch.zeros(width))
        # Zero at first, so that a column added for fine-tuning leaves the model as it was.
        self.table = nn.Parameter(torch.zeros(categories or 1 + 2 * self.FREQUENCIES, width))

    def forward(self, value: Tensor) -> Tensor:
        known = value.nan_to_num()
        if self.categories:
            embedded = self.table[known.long()]
        else:
            # Low frequencies only: neighbouring values should give neighbouring clips.
            slow = sinusoidal_embedding(known, log_spaced(0.5, 2, self.FREQUENCIES, value.device))
            embedded = torch.cat([known[:, None], slow], dim=-1) @ self.table
        return torch.where(value.isnan()[:, None], self.unknown, embedded)


class VectorEmbedding(nn.Module):
    """Numbers (B, n) that are known or unknown together, such as those of a text."""

    def __init__(self, numbers: int, width: int) -> None:
        super().__init__()
        self.unknown, self.table = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(numbers, width))

    def forward(self, value: Tensor) -> Tensor:
        return torch.where(value[:, :1].isnan(), self.unknown, value.nan_to_num() @ self.table)


class ConditionEmbedding(nn.Module):
    """The sum of all labels' embeddings and the guidance weight's: (B, L), (B,) to (B, width)."""

    def __init__(self, categories: Sequence[int], width: int) -> None:
        super().__init__()
        self.labels = nn.ModuleList(
            VectorEmbedding(-count, width) if count < 0 else LabelEmbedding(count, width)
            for count in categories
        )
        self.guidance = nn.Parameter(torch.zeros(width))

    def randomise(self, column: int, rows: int | None = None) -> None:
        nn.init.normal_(self.labels.get_parameter(f"{column}.table")[:rows])

    def forward(self, labels: Tensor, guidance: Tensor | None) -> Tensor:
        # The guided velocity is linear in 1 - 1/W, which is 0 without guidance.
        strength = labels.new_zeros(len(labels)) if guidance is None else 1 - 1 / guidance
        total = strength[:, None] * self.guidance
        column = 0
        for embed in self.labels:
            if isinstance(embed, VectorEmbedding):
                total = total + embed(labels[:, column : column + len(embed.table)])
                column += len(embed.table)
            else:
                total, column = total + embed(labels[:, column]), column + 1
        return total


class StepEmbedding(nn.Module):
    """(t, h) and an embedded condition to (B, width). Frequencies are low to keep the derivative small."""

    FREQUENCIES = 16

    def __init__(self, width: int) -> None:
        super().__init__()
        self.times = Linear(4 * self.FREQUENCIES, width)
        self.mix = nn.Sequential(nn.SiLU(), Linear(width, width), nn.SiLU())

    def forward(self, t: Tensor, h: Tensor, condition: Tensor) -> Tensor:
        frequencies = log_spaced(0.5, 16, self.FREQUENCIES, t.device)
        times = self.times(sinusoidal_embedding(torch.stack([t, h], dim=-1), frequencies).flatten(1))
        return self.mix(add_constant(times, condition))
