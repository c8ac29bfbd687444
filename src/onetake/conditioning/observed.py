"""Observed frames: which ones a training row is shown, and how they reach the generator.

Each observed frame is encoded alone, as a still. A tokenizer that compresses time would otherwise
mix in its hidden neighbours, and the answer would leak in training and be missing in sampling.
"""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.conditioning.condition import Condition, Example, Request, Values
from onetake.conditioning.retired.rest import RestFrame
from onetake.config.schema import ObserveSettings
from onetake.models.generators.observed import ObservedLayout

GEOMETRIC_MEAN_OBSERVED = 3.7  # EchoLVFM's p is this over the frame count


class Stills(NamedTuple):
    shown: list[int]  # frame numbers
    latents: Tensor  # (B, C, len(shown), H, W)


class ObservedFrames(Condition, ObserveSettings):
    """Sampling is given standardised `Stills`."""

    NAME: ClassVar[str] = "observed"
    rest: RestFrame | None = None

    def of_example(self, example: Example, earlier: Values, rng: np.random.Generator) -> Tensor:
        if self.share and self.rest and example.clip.frames > 1 and rng.random() < self.rest.share:
            return self.rest.of_example(example, rng)
        shown = draw_observed(example.clip.frames, self, rng)
        stills = example.stills(shown) if shown else example.latents[:, :0]
        return example.layout.pack(example.clip.frames, shown, stills)

    def of_request(self, request: Request, earlier: Values) -> Tensor:
        shown, latents = request.given.get(self.NAME) or Stills([], request.noise[:, :, :0])
        return torch.stack([request.layout.pack(request.frames, shown, row) for row in latents])

    def padded(self, value: Tensor, latent_frames: int) -> Tensor:
        return pad_in_time(value, latent_frames)

    def loss_mask(self, values: Tensor, layout: ObservedLayout) -> Tensor:
        """(B, T'), false for the latent frames that the loss leaves out because they are observed."""
        known = layout.shown(values)[:, :, -1] & (self.loss == "hidden")
        if layout.time_factor > 1:  # only the first frame fills a latent alone
            known[:, 1:] = False
        return ~known


def pad_in_time(value: Tensor, length: int) -> Tensor:
    """(..., T, H, W) with zeros at the end."""
    return F.pad(value, (0, 0, 0, 0, 0, length - value.shape[-3])) if value.shape[-3] < length else value


def draw_observed(frames: int, settings: ObserveSettings, rng: np.random.Generator) -> list[int]:
    """Indices of the frames shown. At least one frame stays hidden."""
    if frames == 1 or rng.random() >= settings.share:
        return []
    kind = settings.frames
    if kind == "mixed":
        pattern = rng.choice(["first", "one", "every", "prefix", "uniform"], p=[0.25, 0.1, 0.25, 0.25, 0.15])
        if pattern == "first":
            return [0]
        if pattern == "every":
            return list(range(0, frames, int(rng.integers(2, 9))))
        if pattern == "prefix":
            return list(range(int(rng.integers(1, frames // 2 + 1))))
        kind = pattern
    count = 1
    if kind == "uniform":
        count = int(rng.integers(1, frames))
    elif kind == "geometric":
        count = min(int(rng.geometric(min(GEOMETRIC_MEAN_OBSERVED / frames, 1))), frames - 1)
    return sorted(rng.choice(frames, count, replace=False).tolist())
