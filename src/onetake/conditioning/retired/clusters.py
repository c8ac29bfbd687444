"""Clusters of similar training clips, whose number the generator is given as one more label.

A small network blends well separated kinds of clip, such as patients or probes, for the seeds that lie
between them. Choosing the cluster first avoids that, but it also invites copying.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from onetake.conditioning.builder import shows_layout
from onetake.conditioning.condition import Condition, Example, Request, Values, low_digits
from onetake.conditioning.labels import LabelSchema
from onetake.config.schema import Settings

# In log-odds, for a group that lacks the category, the shape or motion, or a number's standard deviation.
CATEGORY_PENALTY, SHAPE_PENALTY, NUMBER_PENALTY = 200, 50, 8


class Group(Settings):
    """The clips of one cluster that share a shape and their categories."""

    cluster: int
    clips: int
    cells: tuple[int, int]
    moving: bool
    ranges: list[tuple[float, float]]
    """Of each encoded label. Numbers are rounded outwards, so that no clip's own value is stored."""


class Clusters(Condition):
    """The cluster is unknown in a row with observed frames or masks, which already show the kind of clip."""

    NAME: ClassVar[str] = "cluster"
    COLUMN: ClassVar[str] = "(cluster)"
    FIRST_DIGITS: ClassVar[int] = 0  # where in the noise `pick` starts to read
    most: int
    """The rows of the generator's embedding, whether or not the data filled them."""
    groups: list[Group]
    assigned: dict[str, int] = Field(default={}, exclude=True)
    """By cache key, for a stored run that continues. It is in the run's record, and never in a model."""

    @property
    def label_columns(self) -> dict[str, int]:
        return {self.COLUMN: self.most}

    def of_example(self, example: Example, earlier: Values, rng: np.random.Generator) -> Tensor:
        is_shown = shows_layout({name: value[None] for name, value in earlier.items()}, example.layout)
        return torch.tensor([torch.nan if is_shown else float(self._number(example))])

    def _number(self, example: Example) -> float:
        return self.assigned.get(example.key, torch.nan)

    def of_request(self, request: Request, earlier: Values) -> Tensor:
        picked = self.pick(request.noise, earlier[LabelSchema.NAME], request.categories)
        return picked.masked_fill(shows_layout(earlier, request.layout), torch.nan)[:, None]

    def pick(self, noise: Tensor, labels: Tensor, category_counts: Sequence[int]) -> Tensor:
        """A cluster (B,) for noise (B, C, T, H, W) and encoded labels (B, L), among those that fit them.

        The Gumbel-max trick draws in proportion to size, and keeps its choice while the same groups
        cover a moving label.
        """
        scores = -(-low_digits(noise, self.FIRST_DIGITS, len(self.groups)).clamp(min=1e-6).log()).log()
        shape, moving = tuple(noise.shape[-2:]), noise.shape[2] > 1
        misfits = np.array([(group.cells != shape) + (moving and not group.moving) for group in self.groups])
        sizes = np.log([group.clips for group in self.groups])
        scores = scores + noise.new_tensor((sizes - SHAPE_PENALTY * misfits).tolist())
        for column, categories in enumerate(category_counts):
            low, high = noise.new_tensor([group.ranges[column] for group in self.groups]).T
            label = labels[:, column, None]
            outside = torch.where(label.isnan(), 0, (low - label).relu() + (label - high).relu())
            scores = scores - (CATEGORY_PENALTY * outside.sign() if categories else NUMBER_PENALTY * outside)
        return noise.new_tensor([group.cluster for group in self.groups])[scores.argmax(dim=1)]
