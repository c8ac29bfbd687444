"""Clusters of similar training clips, whose number the generator is given as one more label.

A small network blends well separated kinds of clip, such as patients or probes, for the seeds that lie
between them. Choosing the cluster first avoids that, but it also invites copying.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from scipy.cluster.vq import kmeans2, vq
from torch import Tensor

from onetake.conditioning.condition import Condition, Example, Request, Values, low_digits
from onetake.conditioning.label_column import FARTHEST
from onetake.conditioning.labels import LabelSchema
from onetake.conditioning.masks import Masks
from onetake.conditioning.observed import ObservedFrames
from onetake.config.schema import Settings
from onetake.data.latent_cache import LatentCache, LatentClip
from onetake.models.generators.observed import ObservedLayout

MIN_CLIPS_PER_CLUSTER = 4  # on average, so that a cluster's number is not a clip's
THUMBNAIL_SIDE = 8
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
    """By cache key, in training only. It is kept in the run's record, and never in a model."""

    def with_groups(self, members: Iterable[tuple[LatentClip, int]], schema: LabelSchema) -> Self:
        """From training clips with their numbers."""
        is_category = np.array(schema.category_counts, dtype=bool)
        labels_by_group = defaultdict(list)
        for clip, number in members:
            labels = np.array(schema.encode(clip.labels), dtype=float)
            categories = tuple(np.nan_to_num(labels[is_category], nan=-1))
            labels_by_group[number, clip.cells, clip.frames > 1, categories].append(labels)
        groups, has_pools = [], any(isinstance(cell, list) for row in schema.cells for cell in row)
        for (cluster, cells, moving, _), rows in sorted(labels_by_group.items()):
            ranges = list(map(_range, np.transpose(rows), is_category))
            if has_pools:  # a group's own labels would undo them
                ranges = [(-FARTHEST, FARTHEST)] * len(ranges)
            groups.append(Group(cluster=cluster, clips=len(rows), cells=cells, moving=moving, ranges=ranges))
        return self.model_copy(update={"groups": groups})

    @property
    def label_columns(self) -> dict[str, int]:
        return {self.COLUMN: self.most}

    def of_example(self, example: Example, earlier: Values, rng: np.random.Generator) -> Tensor:
        is_shown = are_shown(example.layout, {name: value[None] for name, value in earlier.items()})
        return torch.tensor([torch.nan if is_shown else float(self._number(example))])

    def _number(self, example: Example) -> int:
        return self.assigned[example.key]

    def of_request(self, request: Request, earlier: Values) -> Tensor:
        picked = self.pick(request.noise, earlier[LabelSchema.NAME], request.categories)
        return picked.masked_fill(are_shown(request.layout, earlier), torch.nan)[:, None]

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


def assign_clusters(
    clips: Sequence[LatentClip],
    cache: LatentCache,
    schema: LabelSchema,
    most: int,
    earlier: Mapping[str, int],
) -> dict[str, int]:
    """A cluster for each cache key, by k-means on the training clips. Other clips join the nearest.

    What is in `earlier` keeps its cluster, so that a run can continue on changed data.
    """
    views = [(clip, view) for clip in clips for view in range(len(clip.keys))]
    keys = [clip.keys[view] for clip, view in views]
    if all(key in earlier for key in keys):
        return {key: earlier[key] for key in keys}
    thumbnails = np.stack([_thumbnail(cache.window(clip, view, 0)[0]) for clip, view in views])
    training = np.array([clip.split == "train" for clip, _ in views])

    # What a numeric label explains is left to that label.
    labels = np.nan_to_num([schema.encode(schema.within_range(clip.labels)) for clip, _ in views])
    numbers = labels[:, ~np.array(schema.category_counts, dtype=bool)]
    explaining = np.column_stack([numbers, np.ones(len(thumbnails))]).astype(thumbnails.dtype)
    thumbnails -= explaining @ np.linalg.lstsq(explaining[training], thumbnails[training])[0]

    known = np.array([earlier.get(key, -1) for key in keys])
    if len(kept := np.unique(known[known >= 0])):
        nearest = kept[vq(thumbnails, np.stack([thumbnails[known == each].mean(0) for each in kept]))[0]]
    else:
        distinct = np.unique(thumbnails[training], axis=0)
        sources = min(len(distinct), sum(clip.split == "train" for clip in clips))  # views add none
        count = max(1, min(most, sources // MIN_CLIPS_PER_CLUSTER))
        with warnings.catch_warnings(action="ignore"):  # a cluster that ends up empty is just never picked
            centres, _ = kmeans2(distinct, count, minit="++", seed=0)
        nearest = vq(thumbnails, centres)[0]
    return dict(zip(keys, np.where(known >= 0, known, nearest).tolist(), strict=True))


def are_shown(layout: ObservedLayout, values: Values) -> Tensor:
    """(B,): whether a row is given frames or masks."""
    is_shown = layout.shown(values[ObservedFrames.NAME]).flatten(1).any(1)
    return is_shown | Masks.are_given(values[Masks.NAME]) if Masks.NAME in values else is_shown


def _thumbnail(latents: Tensor) -> np.ndarray:
    return F.adaptive_avg_pool2d(latents.mean(1), THUMBNAIL_SIDE).flatten().numpy()


def _range(labels: np.ndarray, is_category: bool) -> tuple[float, float]:
    known = labels[~np.isnan(labels)]
    if is_category:
        return (known[0], known[0]) if len(known) else (-1, -1)
    if not len(known):
        return 0, 0
    return np.floor(2 * known.min() - 0.5) / 2, np.ceil(2 * known.max() + 0.5) / 2
