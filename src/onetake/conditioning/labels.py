"""Labels: which columns a model takes, as what numbers, and how they were distributed."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from onetake.conditioning.condition import Condition, Example, Request, Values
from onetake.config.schema import Settings
from onetake.data.labels import Label, Labels
from onetake.errors import ConfigError, DataError, known_names

logger = logging.getLogger(__name__)

BINS = 8


class LabelColumn(Settings):
    """A category if it has `categories`. Otherwise a number, whose quantiles are `edges`."""

    name: str
    categories: list[str] = []
    edges: list[float] = []
    mean: float = 0.0
    std: float = 1.0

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
        if not math.isfinite(number):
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
        return ", ".join(self.categories) or f"{self.edges[0]:g} to {self.edges[-1]:g}"

    def cell(self, label: Label) -> int:
        """The category's or the bin's index, or -1 if unknown."""
        if label is None:
            return -1
        if isinstance(label, str):
            return self.categories.index(label)
        return int(np.searchsorted(self.edges[1:-1], label, side="right"))

    def draw(self, cell: int, rng: np.random.Generator) -> Label:
        if cell < 0:
            return None
        if self.categories:
            return self.categories[cell]
        return float(f"{rng.uniform(self.edges[cell], self.edges[cell + 1]):.6g}")


class LabelSchema(Condition):
    """`cells` is a coarse joint histogram: each row is a cell per condition, and then a count.

    Sampling is given encoded labels (B, L).
    """

    NAME: ClassVar[str] = "labels"
    conditions: list[LabelColumn] = []
    cells: list[list[int]] = []

    @classmethod
    def of_columns(
        cls, columns: Sequence[str], rows: Sequence[Labels], earlier: "LabelSchema | None" = None
    ) -> "LabelSchema":
        """Columns of `earlier` keep their scale and their categories' places, so its weights still fit."""
        conditions = [_fit(name, rows, earlier.find(name) if earlier else None) for name in columns]
        counts = Counter(tuple(each.cell(row[each.name]) for each in conditions) for row in rows)
        return cls(conditions=conditions, cells=[[*cell, count] for cell, count in sorted(counts.items())])

    @property
    def names(self) -> list[str]:
        return [condition.name for condition in self.conditions]

    @property
    def category_counts(self) -> list[int]:
        return [len(condition.categories) for condition in self.conditions]

    @property
    def label_columns(self) -> dict[str, int]:
        return dict(zip(self.names, self.category_counts, strict=True))

    def of_example(self, example: Example, earlier: Values, rng: np.random.Generator) -> Tensor:
        clip = example.clip
        known = clip.labels if clip.split == "train" else self.within_range(clip.labels)
        labels = np.array(self.encode(known), dtype=np.float32)
        if len(labels) > 1:  # the flow drops all labels at once; this teaches any subset of them
            labels[rng.random(len(labels)) < example.label_dropout] = np.nan
        return torch.from_numpy(labels)

    def of_request(self, request: Request, earlier: Values) -> Tensor:
        return request.given[self.NAME]

    def dropped(self, values: Tensor) -> Tensor:
        return torch.full_like(values, torch.nan)

    def find(self, name: str) -> LabelColumn | None:
        return next((each for each in self.conditions if each.name.casefold() == name.casefold()), None)

    def parse(self, asked: Mapping[str, Any]) -> dict[str, Label]:
        labels = {}
        for name, value in asked.items():
            if (condition := self.find(name)) is None:
                raise ConfigError(f"This model has no condition '{name}'. {known_names(name, self.names)}")
            labels[condition.name] = condition.parse(value)
        return labels

    def warn_outside_range(self, rows: Sequence[Labels]) -> None:
        for each in self.conditions:
            values = (row.get(each.name) for row in rows)
            outside = [v for v in values if isinstance(v, float) and not each.edges[0] <= v <= each.edges[-1]]
            if outside:
                logger.warning(
                    "%s=%g is outside the training range, %s.", each.name, outside[0], each.describe()
                )

    def within_range(self, labels: Labels) -> dict[str, Label]:
        """A held-out clip's labels as the model knows them: numbers clamped, and a new category unknown."""
        known: dict[str, Label] = {}
        for each in self.conditions:
            label = labels.get(each.name)
            if isinstance(label, float) and each.edges:
                known[each.name] = min(max(label, each.edges[0]), each.edges[-1])
            else:
                known[each.name] = label if label in each.categories else None
        return known

    def encode(self, labels: Labels) -> list[float]:
        return [condition.encode(labels.get(condition.name)) for condition in self.conditions]

    def complete(self, given: Labels, rng: np.random.Generator) -> dict[str, Label]:
        """Draw the labels not given, as they were distributed among the clips most like the given ones."""
        if not self.conditions:
            return {}
        table = np.array(self.cells)
        # Fully labelled clips are preferred, so that a drawn label is seldom a blank.
        agreement = (table[:, :-1] >= 0).all(axis=1) / 2
        for column, each in enumerate(self.conditions):
            if given.get(each.name) is not None:
                agreement += table[:, column] == each.cell(given[each.name])
        counts = table[:, -1] * (agreement == agreement.max())
        cells = table[rng.choice(len(table), p=counts / counts.sum()), :-1]
        drawn = {each.name: each.draw(cell, rng) for each, cell in zip(self.conditions, cells, strict=True)}
        return {**drawn, **given}


def _fit(name: str, rows: Sequence[Labels], earlier: LabelColumn | None) -> LabelColumn:
    known = [row[name] for row in rows if row[name] is not None]
    if not known:
        raise DataError(f"No training clip has a value for '{name}'. Fill the column, or leave it out.")
    if earlier and bool(earlier.categories) != isinstance(known[0], str):
        raise DataError(
            f"'{name}' changed between numbers and categories since the initial model. Rename it."
        )
    if isinstance(known[0], str):
        kept = earlier.categories if earlier else []
        return LabelColumn(name=name, categories=kept + sorted(set(map(str, known)) - set(kept)))
    values = np.array(known, dtype=float)
    edges = np.quantile(values, np.linspace(0, 1, BINS + 1)).tolist()
    mean, std = (earlier.mean, earlier.std) if earlier else (values.mean(), values.std() or 1.0)
    return LabelColumn(name=name, edges=edges, mean=mean, std=std)
