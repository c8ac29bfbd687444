"""Buckets give clips of any shape one of a few, so that they can share a batch. After ViMoGen.

Sizes are (height, width), and a ratio is height / width.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import total_ordering
from itertools import product

import numpy as np

from onetake.errors import ConfigError, known_names

Size = tuple[int, int]
Buckets = Mapping[float, tuple[Sequence[Size], Sequence[float]]]
Rng = np.random.RandomState | np.random.Generator

_SIDES = (144, 240, 256, 320, 384, 480, 512, 576, 720, 768, 960, 1024, 1072, 1280, 1440, 1920)
_WEIGHT_FROM_AREA = {144**2: 0.05, 256**2: 0.4, 384**2: 0.4, 512**2: 0.1, 480 * 720: 0.03, 768**2: 0.02}
_COMMON_RATIOS = (1 / 2, 9 / 16, 2 / 3, 3 / 4, 1.0, 4 / 3, 3 / 2, 16 / 9, 2.0)
_RATIO_LADDER = (1 / 4, 1 / 3, 2 / 5, *_COMMON_RATIOS, 5 / 2, 3.0, 4.0)


@total_ordering
@dataclass(frozen=True)
class Shape:
    """What the clips of one batch have in common. Shapes order by cost, then by their sides."""

    frames: int
    height: int
    width: int

    @property
    def cost(self) -> int:
        return self.frames * self.height * self.width

    def __lt__(self, other: object) -> bool:
        if not isinstance(other, Shape):
            return NotImplemented
        return (self.cost, self.frames, self.height) < (other.cost, other.frames, other.height)


class BucketConfig:
    """Sizes and their weights for each ratio.

    The settings limit the shapes that a call returns: sides are multiples of `multiple`, and frames
    are `frame_stride` * k + 1, at most `max_frames`, and few enough for a cost within `max_cost`.
    """

    def __init__(
        self,
        buckets: Buckets,
        *,
        multiple: int = 16,
        max_frames: int = 49,
        max_cost: int = 16_934_400,
        frame_stride: int = 8,
    ) -> None:
        _check_positive(
            multiple=multiple, max_frames=max_frames, max_cost=max_cost, frame_stride=frame_stride
        )
        if not buckets:
            raise ConfigError("There are no buckets. Give at least one ratio with its sizes and weights.")
        self.buckets = {float(ratio): _by_area(ratio, *buckets[ratio]) for ratio in sorted(buckets)}
        self.multiple = multiple
        self.max_frames = max_frames
        self.max_cost = max_cost
        self.frame_stride = frame_stride

    @staticmethod
    def from_class_name(name: str, kwargs: Mapping[str, int] | None = None) -> "BucketConfig":
        """The preset of that name, with `kwargs` as its settings."""
        if name not in _PRESETS:
            raise ConfigError(f"There is no bucket preset '{name}'. {known_names(name, _PRESETS)}")
        settings = ("multiple", "max_frames", "max_cost", "frame_stride")
        if unknown := next((key for key in kwargs or {} if key not in settings), None):
            raise ConfigError(f"Buckets have no setting '{unknown}'. {known_names(unknown, settings)}")
        return _PRESETS[name](**(kwargs or {}))

    def preprocess(self, n_frame: int, height: int, width: int, rng: Rng) -> Size:
        """Draw a size of the nearest ratio and of no larger area than the source, or else the smallest."""
        _check_positive(n_frame=n_frame, height=height, width=width)
        sizes, weights = self.buckets[_nearest(height / width, self.buckets)]
        fitting = sum(h * w <= height * width for h, w in sizes)
        if fitting <= 1:
            return sizes[0]
        odds = np.array(weights[:fitting])
        return sizes[rng.choice(fitting, p=odds / odds.sum())]

    def __call__(self, n_frame: int, height: int, width: int, rng: Rng) -> Shape:
        """Draw a size as `preprocess` does, and fit it and the length to the settings."""
        size = self.preprocess(n_frame, height, width, rng)
        height, width = (max(side // self.multiple, 1) * self.multiple for side in size)
        frames = max(min(int(n_frame), self.max_frames, self.max_cost // (height * width)), 1)
        return Shape(frames - (frames - 1) % self.frame_stride, height, width)


class BucketConfigHardCoded1(BucketConfig):
    def __init__(self, **settings: int) -> None:
        squares = ([(384, 384), (512, 512)], [0.4, 0.6])
        super().__init__({0.667: ([(480, 720)], [1]), 1: squares, 1.5: ([(720, 480)], [1])}, **settings)


class BucketConfigHardCoded2(BucketConfig):
    def __init__(self, **settings: int) -> None:
        super().__init__(_graded_buckets([0.2, 0.5, 0.3]), **settings)


class BucketConfigHardCoded3(BucketConfig):
    def __init__(self, **settings: int) -> None:
        super().__init__(_graded_buckets([0.2, 0.5, 0.2, 0.1]), **settings)


class DefaultBucketConfig(BucketConfig):
    def __init__(self, **settings: int) -> None:
        super().__init__(_side_pair_buckets(_COMMON_RATIOS), **settings)


class BucketConfig3AR(BucketConfig):
    def __init__(self, **settings: int) -> None:
        super().__init__(_side_pair_buckets((0.6667, 1.0, 1.5)), **settings)


_PRESETS: dict[str, Callable[..., BucketConfig]] = {p.__name__: p for p in BucketConfig.__subclasses__()}


def buckets_for_data(ratios: Iterable[float], size: int, multiple: int) -> BucketConfig:
    """One size of about `size`² pixels, with sides that `multiple` divides, for each ratio in the data.

    Ratios snap to a fixed ladder, so a clip's bucket does not depend on the other clips.
    """
    _check_positive(size=size, multiple=multiple)
    rungs = {_nearest(ratio, _RATIO_LADDER) for ratio in ratios}
    return BucketConfig(
        {rung: ([_size_near(rung, size, multiple)], [1]) for rung in rungs}, multiple=multiple
    )


def side_multiple(size: int, space_factor: int) -> int:
    """Sides of 16 waste less in patches, but a size that was asked for is honoured where it can be."""
    return math.lcm(space_factor, 16) if size % 16 == 0 else space_factor


def size_that_gives(buckets: Sequence[Size], space_factor: int) -> int:
    """The `size` from which `buckets_for_data` makes these again, or else the most of them."""
    root = math.prod(buckets[0]) ** 0.5

    def misfit(size: int) -> tuple[float, ...]:
        made = {rung: _size_near(rung, size, side_multiple(size, space_factor)) for rung in _RATIO_LADDER}
        missed = [each not in made.values() for each in buckets]
        # Rounding can carry a bucket nearer to another rung than to the one that made it.
        moved = sum(made[_nearest(each[0] / each[1], _RATIO_LADDER)] != each for each in buckets)
        return missed[0], sum(missed), moved, size % 16 != 0, abs(size - root)

    return min(range(max(8, int(root / 1.5)), max(9, int(root * 1.5))), key=misfit)


def _size_near(ratio: float, size: int, multiple: int) -> Size:
    if ratio > 1:
        height, width = _size_near(1 / ratio, size, multiple)
        return width, height

    def around(side: float) -> list[int]:
        return [max(rounded(side / multiple), 1) * multiple for rounded in (math.floor, math.ceil)]

    def error(sides: Size) -> float:
        # A wrong ratio crops the picture and a wrong area only scales it, so the ratio weighs more.
        height, width = sides
        return 4 * math.log(height / width / ratio) ** 2 + math.log(height * width / size**2) ** 2

    return min(product(around(size * ratio**0.5), around(size / ratio**0.5)), key=error)


def _nearest(ratio: float, ascending: Iterable[float]) -> float:
    return min(ascending, key=lambda candidate: abs(candidate - ratio))


def _check_positive(**numbers: int) -> None:
    for name, number in numbers.items():
        if number < 1:
            raise ConfigError(f"Buckets need a {name} of at least 1, not {number}.")


def _by_area(ratio: float, sizes: Sequence[Size], weights: Sequence[float]) -> tuple[list[Size], list[float]]:
    """The sizes that can be drawn, smallest first, and their weights, which sum to 1."""
    if len(sizes) != len(weights):
        raise ConfigError(
            f"Ratio {ratio} has {len(sizes)} sizes and {len(weights)} weights. Give one for each."
        )
    total = float(sum(weights))
    if not 0 < total < math.inf or min(weights) < 0:
        raise ConfigError(f"Ratio {ratio} needs a positive weight and no negative one, not {list(weights)}.")
    entries = []
    for (height, width), weight in zip(sizes, weights, strict=True):
        _check_positive(height=height, width=width)
        if weight > 0:
            entries.append(((int(height), int(width)), float(weight) / total))
    entries.sort(key=lambda entry: math.prod(entry[0]))
    return [size for size, _ in entries], [weight for _, weight in entries]


def _graded_buckets(weights: list[float]) -> Buckets:
    wide = [(240, 360), (360, 540), (480, 720), (720, 1080)][: len(weights)]
    squares = [(side, side) for side in (256, 384, 512, 768)][: len(weights)]
    return {0.667: (wide, weights), 1: (squares, weights), 1.5: ([(w, h) for h, w in wide], weights)}


def _side_pair_buckets(ratios: Sequence[float]) -> Buckets:
    buckets: dict[float, tuple[list[Size], list[float]]] = {ratio: ([], []) for ratio in ratios}
    for height, width in product(_SIDES, repeat=2):
        if height * width <= 1536**2 and 0.5 <= height / width <= 2:
            sizes, weights = buckets[_nearest(height / width, ratios)]
            sizes.append((height, width))
            weights.append(
                _WEIGHT_FROM_AREA[max(area for area in _WEIGHT_FROM_AREA if area <= height * width)]
            )
    return buckets
