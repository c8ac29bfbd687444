"""Noise that is stronger along the patterns in which the clips differ most.

A pattern of variance V is decided where the noise along it is about as large. With white noise that is
t > 0.9 for a position or a size, which training hardly visits: the generator learns to read them from z,
and not from the labels. Noise with the data's own spectrum moves them among the times that are trained.

As in whitening, the mean over time and the changes about it have their own patterns. These are kept as
the lowest cosine modes of the grid, so that they serve any size.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from onetake.config.schema import Settings

MODES = 8  # on a side
MOST_PATTERNS, CLIPS_PER_PATTERN = 48, 4  # with as many patterns as clips, they would hold each clip


class Patterns(Settings):
    gains: list[PositiveFloat]
    packed: str
    """A unit row of C x MODES² numbers for each gain, as fp16 in base64: lists would be slow to read."""

    @classmethod
    def strongest(cls, rows: Tensor, count: int, power: float) -> Self:
        """Principal components. Each one's gain is its spread over that of the rest, to the `power`."""
        _, singular, directions = torch.linalg.svd(rows, full_matrices=False)
        spreads = singular / len(rows) ** 0.5
        rest = max([1, *spreads[count:].tolist()])
        is_kept = spreads > rest
        packed = b64encode(directions[is_kept].numpy().astype("<f2").tobytes()).decode()
        return cls(gains=((spreads[is_kept] / rest) ** power).tolist(), packed=packed)

    @property
    def numbers(self) -> np.ndarray:
        return np.frombuffer(b64decode(self.packed, validate=True), "<f2").astype(np.float32)

    def added_to(self, white: Tensor) -> Tensor:
        """Of (..., C x MODES²)."""
        if not self.gains:
            return torch.zeros_like(white)
        rows = torch.from_numpy(self.numbers.reshape(len(self.gains), -1)).to(white)
        return (white @ rows.T * (white.new_tensor(self.gains) - 1)) @ rows


class NoiseColour(Settings):
    still: Patterns
    change: Patterns

    @classmethod
    def fit(cls, windows: Sequence[Tensor], clips: int, power: float) -> Self:
        """From standardised latents (C, T, H, W), of so many distinct clips."""
        frames = [_to_modes(window) for window in windows]
        means = torch.stack([each.mean(0) for each in frames])
        # Scaled so that white noise would have variance 1 in both.
        stills = (means - means.mean(0)) * torch.tensor([len(each) for each in frames]).sqrt()[:, None]
        changes = [(each - each.mean(0)) * (len(each) / max(len(each) - 1, 1)) ** 0.5 for each in frames]
        count = min(MOST_PATTERNS, clips // CLIPS_PER_PATTERN)
        still, change = (Patterns.strongest(rows, count, power) for rows in (stills, torch.cat(changes)))
        return cls(still=still, change=change)

    def fits(self, channels: int) -> bool:
        try:
            parts = [(each.numbers, len(each.gains)) for each in (self.still, self.change)]
        except ValueError:
            return False
        return all(len(x) == count * channels * MODES**2 and (abs(x) <= 1).all() for x, count in parts)

    def apply(self, white: Tensor, valid: Tensor | None = None) -> Tensor:
        """Of (B, C, T, H, W). `valid` (B, T) tells the frames from the padding."""
        with torch.autocast(white.device.type, enabled=False):
            frames = _to_modes(white)
            counted = torch.ones_like(frames[..., :1]) if valid is None else valid[..., None].to(frames)
            still = (frames * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True)
            added = (self.still.added_to(still) + self.change.added_to(frames - still)) * counted
            down, across = (_cosines(side, white.device) for side in white.shape[3:])
            return white + down.T @ added.unflatten(2, (-1, MODES, MODES)).transpose(1, 2) @ across


def _to_modes(latents: Tensor) -> Tensor:
    """(..., C, T, H, W) to (..., T, C x MODES²)."""
    down, across = (_cosines(side, latents.device) for side in latents.shape[-2:])
    return (down @ latents @ across.T).transpose(-4, -3).flatten(-3)


def _cosines(side: int, device: torch.device) -> Tensor:
    """(MODES, side): the orthonormal DCT-II. Modes that a short side lacks are zero."""
    modes, places = torch.arange(MODES, device=device)[:, None], torch.arange(side, device=device) + 0.5
    return (math.pi / side * modes * places).cos() * ((1 + (modes > 0)) / side).sqrt() * (modes < side)
