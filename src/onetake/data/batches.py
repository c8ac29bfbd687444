"""Which clips make up each update. A function of the seed and the step alone."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from onetake.data.buckets import Shape
from onetake.data.randomness import rng_at

Item = TypeVar("Item")

MAX_GROWTH = 4  # a cheap shape's batch is at most this many times the costliest one's
MOST_PLANNED_ROWS = 2**20


class BatchPlan:
    """Each epoch holds each clip once, in batches of one shape and of similar cost.

    A batch is global: devices split its rows. So they all take the same steps at the same shape,
    and the order does not depend on how many there are.
    """

    def __init__(self, shapes: Sequence[Shape], batch_size: int, seed: int) -> None:
        self.seed = seed
        members = defaultdict(list)
        for clip, shape in enumerate(shapes):
            members[shape].append(clip)
        budget = batch_size * max(members).cost
        self._buckets = []  # its clips, and how many batches they make
        for shape in sorted(members):
            size = min(budget // shape.cost, MAX_GROWTH * batch_size)
            self._buckets.append((np.array(members[shape]), -(-len(members[shape]) // size)))
        self.steps_per_epoch = sum(batches for _, batches in self._buckets)
        self._epoch = lru_cache(maxsize=2)(self._shuffle)

    def batch(self, step: int) -> list[int]:
        epoch, position = divmod(step, self.steps_per_epoch)
        return self._epoch(epoch)[position].tolist()

    def _shuffle(self, epoch: int) -> list[np.ndarray]:
        rng = rng_at(self.seed, "order", epoch)
        batches = [
            batch for clips, count in self._buckets for batch in np.array_split(rng.permutation(clips), count)
        ]
        return [batches[index] for index in rng.permutation(len(batches))]


class RepeatingBatchPlan:
    """A `BatchPlan` over several epochs at once, so that few clips, or a rare shape, still fill a batch.

    Each update counts alike, so the clips of a small batch would weigh more, and be learned by heart.
    """

    def __init__(self, shapes: Sequence[Shape], batch_size: int, seed: int) -> None:
        self.clips = len(shapes)
        repeats = -(-4 * batch_size * len(set(shapes)) // self.clips)
        for_rarest = -(-batch_size // min(Counter(shapes).values()))
        repeats = max(repeats, min(for_rarest, MOST_PLANNED_ROWS // self.clips))
        self.plan = BatchPlan(list(shapes) * repeats, batch_size, seed)

    def batch(self, step: int) -> list[int]:
        return [item % self.clips for item in self.plan.batch(step)]


def share_of(rows: int, parts: int, part: int) -> range:
    """The rows of a batch that one of `parts` passes takes. It may be empty."""
    return range(rows * part // parts, rows * (part + 1) // parts)


def length_bucket(frames: int, window: int) -> int:
    """Stills, clips up to half the window, and the rest. Masks cover the differences within each."""
    half = -(-window // 2)
    return 1 if frames == 1 else half if frames <= half else window


def spread_evenly(items: Sequence[Item], most: int) -> list[Item]:
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]
