"""One label: its kind, the values it takes, and the cells by which its distribution is stored."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from onetake.config.schema import Settings
from onetake.data.labels import Label
from onetake.errors import ConfigError, DataError, known_names, some_names

BINS = 8
MOST_LEVELS = 16
LARGEST = 1e100  # so that sums of squares stay finite
FARTHEST = 10_000  # standard deviations from the mean
CLIPS_PER_LEVEL = 4  # with fewer, the values are measurements that happen to be few

Kind = Literal["continuous", "ordinal", "binary", "categorical"]


class LabelColumn(Settings):
    """A category if it has `categories`. Otherwise a number, whose quantiles are `edges`.

    A cell is a category, one of `values`, or else the bin between two edges.
    """

    name: str
    categories: list[str] = []
    edges: list[float] = []
    mean: float = 0.0
    std: float = 1.0
    values: list[float] = []
    """All that the number takes, if it takes few."""
    bin_means: list[float] = []
    whole: bool = False
    private: bool | None = None
    """Whether its values tell who a clip is of. None leaves that to how many there are."""

    @classmethod
    def fit(cls, name: str, labels: Sequence[Label], earlier: "LabelColumn | None") -> Self:
        """A column of `earlier` keeps its scale and its categories' places, so that weights still fit."""
        known = [label for label in labels if label is not None]
        if not known:
            raise DataError(f"No training clip has a value for '{name}'. Fill the column, or leave it out.")
        if earlier and bool(earlier.categories) != isinstance(known[0], str):
            raise DataError(
                f"'{name}' changed between numbers and categories since the initial model. Rename it."
            )
        if isinstance(known[0], str):
            kept = earlier.categories if earlier else []
            categories = kept + sorted(set(map(str, known)) - set(kept))
            return cls(name=name, categories=categories, private=(earlier and earlier.private) or None)
        numbers = np.array(known, dtype=float)
        if (largest := np.abs(numbers).max()) > LARGEST:
            raise DataError(f"'{name}' holds {largest:g}, and the limit is {LARGEST:g}. Mend the table.")
        mean, std = (earlier.mean, earlier.std) if earlier else (numbers.mean(), numbers.std() or 1.0)
        edges = np.quantile(numbers, np.linspace(0, 1, BINS + 1)).tolist()
        column = cls(name=name, edges=edges, mean=mean, std=std)
        distinct, whole = np.unique(numbers), bool((numbers % 1 == 0).all())
        is_score = whole and distinct[-1] - distinct[0] < MOST_LEVELS
        if is_score or len(distinct) <= min(MOST_LEVELS, max(2, len(numbers) // CLIPS_PER_LEVEL)):
            return column.model_copy(update={"values": distinct.tolist()})
        bins = np.array([column._bin(number) for number in numbers])
        means = [float(numbers[bins == i].mean()) if i in bins else edges[i] for i in range(BINS)]
        return column.model_copy(update={"bin_means": means, "whole": whole})

    @property
    def kind(self) -> Kind:
        if len(self.levels) == 2:
            return "binary"
        return "categorical" if self.categories else "ordinal" if self.levels else "continuous"

    @property
    def levels(self) -> Sequence[str] | Sequence[float]:
        """The values that it takes. A continuous label has none."""
        if self.categories or self.values or not self._seems_whole:
            return self.categories or self.values
        low, high = int(self.edges[0]), int(self.edges[-1])
        return [float(level) for level in range(low, high + 1)] if high - low < MOST_LEVELS else []

    @property
    def middle(self) -> float:
        """A number's median, or its mean where too few quantiles are kept to tell that."""
        if len(self.edges) == BINS + 1:
            return self.edges[BINS // 2]
        is_own = self.edges[0] < self.mean < self.edges[-1]  # or it is an initial model's
        return self.mean if is_own else (self.edges[0] + self.edges[-1]) / 2

    @property
    def is_whole(self) -> bool:
        return self.whole or self._seems_whole or bool(self.values and not any(v % 1 for v in self.values))

    @property
    def has_only_edges(self) -> bool:
        """As format version 1 stored every number."""
        return not (self.categories or self.values or self.bin_means)

    @property
    def _seems_whole(self) -> bool:
        """Equal quantiles show that values repeat. Those of whole numbers are multiples of 1 / BINS."""
        repeated = [low for low, high in pairwise(self.edges) if low == high]
        if not (self.has_only_edges and repeated) or any(edge * BINS % 1 for edge in self.edges):
            return False
        return not any(edge % 1 for edge in (self.edges[0], *repeated, self.edges[-1]))

    def parse(self, value: Any) -> Label:
        """What a user asked for, as a label. None, an empty text and `n/a` mean unknown."""
        text = "" if value is None else str(value).strip()
        if text in self.categories:
            return text
        if text.lower() in ("", "n/a"):
            return None
        if self.categories:
            matches = [name for name in self.categories if name.casefold() == text.casefold()]
            if len(matches) != 1:
                raise ConfigError(
                    f"'{self.name}' has no category '{text}'. {known_names(text, self.categories)}"
                )
            return matches[0]
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            number = math.nan
        is_trained = self.edges[0] <= number <= self.edges[-1]
        if not (is_trained or abs(number - self.mean) <= FARTHEST * self.std):
            raise ConfigError(f"'{self.name}' takes a number ({self.describe()}), not '{text}'.")
        return number

    def encode(self, label: Label) -> float:
        if label is None:
            return math.nan
        if self.categories and label in self.categories:
            return self.categories.index(str(label))
        if self.categories or isinstance(label, str):
            raise DataError(
                f"'{label}' is new in the column '{self.name}', for which this run knows {self.describe()}. "
                "Mend the table, or start a new run from this one with --init."
            )
        return (label - self.mean) / self.std

    def describe(self) -> str:
        if self.categories:
            return some_names(self.categories)
        return ", ".join(f"{each:g}" for each in self.levels) or f"{self.edges[0]:g} to {self.edges[-1]:g}"

    def anonymous(self) -> Self:
        """It gives the network the same inputs, from numbered categories or from standardised numbers."""
        if self.categories:
            numbers = [str(number) for number in range(1, len(self.categories) + 1)]
            return self.model_copy(update={"categories": numbers, "private": False})
        scaled = {
            name: list(map(self.encode, getattr(self, name))) for name in ("edges", "values", "bin_means")
        }
        return self.model_copy(update=scaled | {"mean": 0.0, "std": 1.0, "whole": False, "private": False})

    def is_like(self, other: "LabelColumn") -> bool:
        """Whether a label means the same in both."""
        return (self.categories, self.mean, self.std) == (other.categories, other.mean, other.std)

    def converted(self, label: Label, source: "LabelColumn") -> Label:
        """A label of `source`, which is this column or the one that this is the anonymous form of."""
        if label is None or self.is_like(source):
            return label
        return self.categories[int(source.encode(label))] if self.categories else source.encode(label)

    @property
    def size(self) -> int:
        """How many cells it has."""
        return len(self.categories or self.values or self.edges[1:])

    def cell(self, label: Label) -> int:
        """Its index, or -1 if the label is unknown."""
        if label is None:
            return -1
        if isinstance(label, str):
            return self.categories.index(label)
        if self.values:
            return int(np.abs(np.subtract(self.values, label)).argmin())
        if self.has_only_edges:
            return int(np.searchsorted(self.edges[1:-1], label, side="right"))
        return self._bin(label)

    def _bin(self, number: float) -> int:
        """A value that many clips share, such as 0, gets the bin of no width that it makes."""
        if self.edges.count(number) > 1:
            return self.edges.index(number)
        return int(np.searchsorted(self.edges[1:-1], number, side="right"))

    def estimated_bin_means(self, counts: np.ndarray) -> list[float]:
        """Where only edges are stored: each bin's middle, and an outer bin's moved to give the data's mean.

        A long tail lies in an outer bin, whose middle is far from its mean.
        """
        bounds = np.array([self._bounds(cell) for cell in range(len(counts))])
        means, total = bounds.mean(1), counts.sum()
        excess = counts @ means / total - self.mean
        if not self._seems_whole and abs(excess) < self.std * max(0.1, total**-0.5):
            return means.tolist()  # near enough, so each seed keeps the clip that it has always given
        filled = np.flatnonzero(counts * (bounds[:, 1] > bounds[:, 0]))
        for cell in filled[:: -1 if excess > 0 else 1]:
            moved = np.clip(means[cell] - excess * total / counts[cell], *bounds[cell])
            excess, means[cell] = excess - (means[cell] - moved) * counts[cell] / total, moved
        # What is left over shows that the stored mean is an initial model's, and says nothing of this data.
        return (means if abs(excess) < 1e-6 * self.std else bounds.mean(1)).tolist()

    def draw(self, cell: int, rng: np.random.Generator, bin_means: Sequence[float]) -> Label:
        if cell < 0:
            return None
        if self.categories or self.values:
            return (self.categories or self.values)[cell]
        (low, high), uniform = self._bounds(cell), rng.random()
        if low == high:
            return low
        # u^p has the mean 1 / (p + 1), so a power puts the mean at any place in the bin.
        place = min(max((bin_means[cell] - low) / (high - low), 1e-9), 1 - 1e-9)
        share = uniform ** (1 / place - 1) if place <= 0.5 else 1 - (1 - uniform) ** (place / (1 - place))
        number = low + share * (high - low)
        if self.is_whole:  # rounded at random, which keeps the mean
            return float(math.floor(number + rng.random()))
        return float(f"{number:.6g}")

    def _bounds(self, cell: int) -> tuple[float, float]:
        """The least and the greatest value in a bin. Only the last holds its upper edge."""
        low, high = self.edges[cell : cell + 2]
        if not self.is_whole:
            return low, high
        greatest = high if cell == len(self.edges) - 2 else math.ceil(high) - 1
        return float(math.ceil(low)), float(max(greatest, math.ceil(low)))
