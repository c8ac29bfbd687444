"""What every kind of condition defines, and the registry of the kinds that a run can add."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from onetake.config.schema import RunConfig, Settings
from onetake.data.caches.latents import LatentClip
from onetake.errors import ConfigError, known_names
from onetake.models.generators.observed import ObservedLayout

Values = Mapping[str, Tensor]
"""Encoded conditions by their names."""


@dataclass(frozen=True)
class Example:
    """One window of a real clip."""

    clip: LatentClip
    key: str  # of the cache entry that it comes from
    latents: Tensor  # (C, T', H, W), standardised
    stills: Callable[[list[int]], Tensor]  # these frames, each encoded alone and standardised: (C, N, H, W)
    layout: ObservedLayout
    label_dropout: float
    masks: Callable[[], Tensor] | None = None  # each frame's classes, uint8 (T, H, W)


@dataclass(frozen=True)
class Request:
    """A batch of windows to generate."""

    noise: Tensor  # (B, C, T', H, W)
    frames: int
    given: Mapping[str, Any]  # what the caller asked for, by the conditions' names
    layout: ObservedLayout
    categories: list[int]  # of each label; 0 for a number
    guidance: float = 1


def low_digits(noise: Tensor, first: int, count: int) -> Tensor:
    """(B, count) uniform numbers for a draw, so that a clip stays a function of its noise and conditions."""
    digits = (
        noise.flatten(1)[:, torch.arange(first, first + count, device=noise.device) % noise[0].numel()] * 1024
    )
    return digits - digits.floor()


def independent_noise(noise: Tensor, count: int) -> Tensor:
    """(B, count) unit normal numbers, by Box and Muller's transform of the low digits."""
    radii, turns = low_digits(noise, 0, count + count % 2).chunk(2, dim=1)
    radii, angles = (-2 * (1 - radii).log()).sqrt(), 2 * math.pi * turns
    return torch.cat([radii * angles.cos(), radii * angles.sin()], dim=1)[:, :count]


class Condition(Settings):
    """Its fields are what a model stores of it. `earlier` holds the values of the conditions before it."""

    NAME: ClassVar[str]
    """The keyword by which the pipeline is given it, and by which the backbone takes it."""

    @classmethod
    def fit(cls, config: RunConfig, clips: Sequence[LatentClip]) -> Self:
        """From the training clips, once for a run."""
        return cls()

    @property
    def label_columns(self) -> dict[str, int]:
        """If it joins the backbone's `labels`: each column's name, with its categories or 0 for a number.

        -n is a vector of n numbers.
        """
        return {}

    def of_example(self, example: Example, earlier: Values, rng: np.random.Generator) -> Tensor:
        """One training row's value. All its randomness must come from `rng`."""
        raise NotImplementedError

    def of_request(self, request: Request, earlier: Values) -> Tensor:
        """The same for sampling, with a row for each clip, on the device of the noise."""
        raise NotImplementedError

    def padded(self, value: Tensor, latent_frames: int) -> Tensor:
        """One row's value, for a batch whose longest clip has `latent_frames`."""
        return value

    def implies_labels(self, value: Tensor) -> bool:
        """Whether this row's value implies labels. Such rows often lose them, as requests do."""
        return False

    def dropped(self, values: Tensor) -> Tensor | None:
        """What replaces a batch's values in unconditional rows, and so in guidance. None if they stay."""
        return None


CONDITIONS: dict[str, type[Condition]] = {}
Registered = TypeVar("Registered", bound=type[Condition])


def register_condition(kind: Registered) -> Registered:
    CONDITIONS[kind.NAME] = kind
    return kind


def find_condition(name: str) -> type[Condition]:
    if name not in CONDITIONS:
        raise ConfigError(f"There is no kind of condition '{name}'. {known_names(name, CONDITIONS)}")
    return CONDITIONS[name]
