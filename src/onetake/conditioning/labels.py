"""Labels: which columns a model takes, as what numbers, and how they were distributed."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from onetake.conditioning.condition import Condition, Example, Request, Values
from onetake.conditioning.label_column import LabelColumn
from onetake.conditioning.label_pools import FEWEST_PATIENTS, fitted_weights, pools, with_full_bins
from onetake.data.labels import Label, Labels
from onetake.errors import ConfigError, known_names

logger = logging.getLogger(__name__)

FEWEST_IDENTIFYING = 5  # categories


class LabelSchema(Condition):
    """`cells` is a coarse joint histogram: each row is a cell per condition, and then a count of clips.

    A row that pools several combinations lists a condition's cells, which are drawn by their `weights`.
    Sampling is given encoded labels (B, L).
    """

    NAME: ClassVar[str] = "labels"
    conditions: list[LabelColumn] = []
    cells: list[list[Any]] = []
    weights: list[list[float]] = Field(default=[], exclude_if=lambda weights: not weights)
    """For each condition and cell. Empty until the table is `pooled`, as in format versions 1 and 2."""

    @classmethod
    def of_columns(
        cls, columns: Sequence[str], rows: Sequence[Labels], earlier: "LabelSchema | None" = None
    ) -> "LabelSchema":
        conditions = [
            LabelColumn.fit(name, [row[name] for row in rows], earlier.find(name) if earlier else None)
            for name in columns
        ]
        counts = Counter(tuple(each.cell(row[each.name]) for each in conditions) for row in rows)
        return cls(conditions=conditions, cells=[[*cell, count] for cell, count in sorted(counts.items())])

    def pooled(self, rows: Sequence[Labels] = (), patients: Sequence[str] = ()) -> "LabelSchema":
        """So that no row or bin describes fewer than five patients. By default each stored clip is one."""
        if not self.conditions or self.weights:
            return self
        if rows:
            cells = np.array([[each.cell(row[each.name]) for each in self.conditions] for row in rows])
        else:
            cells = np.repeat([row[:-1] for row in self.cells], [row[-1] for row in self.cells], axis=0)
        subjects = np.unique(patients, return_inverse=True)[1] if patients else np.arange(len(cells))
        columns = list(self.with_private(self.private_names).conditions)  # while the counts are still exact
        for place, each in enumerate(columns):
            if each.values:  # its quantiles would tell how many have each value
                columns[place] = each.model_copy(update={"edges": [each.edges[0], each.edges[-1]]})
            elif not each.levels:
                columns[place], cells[:, place] = with_full_bins(each, cells[:, place], subjects)
        members = sorted(pools(cells, subjects), key=lambda pool: min(cells[pool].tolist()))
        listed = [[np.unique(column).tolist() for column in cells[pool].T] for pool in members]
        return LabelSchema(
            conditions=columns,
            cells=[
                [*(each if len(each) > 1 else each[0] for each in row), len(pool)]
                for row, pool in zip(listed, members, strict=True)
            ],
            weights=[fitted_weights(c.size, cells[:, i], subjects, members) for i, c in enumerate(columns)],
        )

    @property
    def has_rare_rows(self) -> bool:
        """Whether drawn labels may be one patient's own combination."""
        is_exact = len(self.conditions) > 1 and not self.weights
        return is_exact and min(row[-1] for row in self.cells) < FEWEST_PATIENTS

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

    def column(self, name: str) -> LabelColumn:
        if (found := self.find(name)) is None:
            raise ConfigError(f"This model has no condition '{name}'. {known_names(name, self.names)}")
        return found

    def parse(self, asked: Mapping[str, Any]) -> dict[str, Label]:
        return {self.column(name).name: self.column(name).parse(value) for name, value in asked.items()}

    def warn_outside_range(self, rows: Sequence[Labels]) -> None:
        for each in self.conditions:
            numbers = [value for row in rows if isinstance(value := row.get(each.name), float)]
            if outside := [number for number in numbers if not each.edges[0] <= number <= each.edges[-1]]:
                logger.warning(
                    "%s=%g is outside the training range, %s.", each.name, outside[0], each.describe()
                )
            elif each.levels and (between := [number for number in numbers if number not in each.levels]):
                logger.warning(
                    "No training clip has %s=%g. They have %s.", each.name, between[0], each.describe()
                )

    @property
    def private_names(self) -> list[str]:
        """The columns whose categories tell who a clip is of: the group, and nearly unique ones."""

        def is_nearly_unique(place: int) -> bool:
            labelled = sum(row[-1] for row in self.cells if row[place] != -1)
            return self.category_counts[place] >= max(FEWEST_IDENTIFYING, labelled / 2)

        return [
            each.name
            for place, each in enumerate(self.conditions)
            if (is_nearly_unique(place) if each.private is None else each.private)
        ]

    def with_private(self, names: Collection[str], private: bool = True) -> "LabelSchema":
        marked = {self.column(name).name for name in names}
        columns = [
            c.model_copy(update={"private": private}) if c.name in marked else c for c in self.conditions
        ]
        return self.model_copy(update={"conditions": columns})

    def anonymous(self, published: Collection[str]) -> "LabelSchema":
        """Without the values of private columns, but for those that are to be `published`."""
        schema = self.with_private(published, False)
        hidden = schema.private_names
        for name in hidden:
            logger.warning(
                "The values of '%s' may tell who a clip is of, so other numbers are written in their place. "
                "Give --publish %s to keep them.",
                *(name, name),
            )
        columns = [each.anonymous() if each.name in hidden else each for each in schema.conditions]
        return schema.model_copy(update={"conditions": columns})

    def rows_for(
        self, asked: Sequence[Mapping[str, Any]], balance: str | Sequence[str], count: int
    ) -> list[dict[str, Label]]:
        """Each of `asked` with every combination of the `balance` columns' values, to take in turn."""
        rows = [self.parse(each) for each in asked]
        choices: dict[str, Sequence[Label]] = {}
        if not balance:
            return rows
        for column in map(self.column, [balance] if isinstance(balance, str) else balance):
            if column.name in rows[0]:
                if len({row[column.name] for row in rows}) == 1:
                    raise ConfigError(f"'{column.name}' cannot be both balanced and given one value.")
            elif column.levels:
                choices[column.name] = column.levels
            else:
                raise ConfigError(
                    f"'{column.name}' is continuous, so name the values to balance, as in "
                    f"--with {column.name}={column.edges[0]:g}:{column.edges[-1]:g}:5."
                )
        combinations = [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]
        balanced = [{**row, **combination} for row in rows for combination in combinations]
        if spare := count % len(balanced):
            raise ConfigError(
                f"{count:,} clips cannot be shared equally among {len(balanced):,} combinations of labels. "
                f"Give a count such as {count - spare + len(balanced)}."
            )
        if unseen := [row for row in balanced if not self._occurs(row)]:
            logger.warning(
                "No training clip is like %d of the %d combinations of labels, such as %s. Their clips may "
                "not show what their labels say.",
                *(len(unseen), len(balanced), ", ".join(f"{k}={v}" for k, v in unseen[0].items())),
            )
        return balanced

    def _occurs(self, given: Labels) -> bool:
        known = [(i, c) for i, c in enumerate(self.conditions) if given.get(c.name) is not None]
        cells = [(place, column.cell(given[column.name])) for place, column in known]
        return any(all(cell in self._chances(row, place) for place, cell in cells) for row in self.cells)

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
        # Fully labelled clips are preferred, so that a drawn label is seldom a blank.
        agreement = np.array([-1 not in row for row in self.cells]) / 2
        counts = np.array([row[-1] for row in self.cells], dtype=float)
        for place, each in enumerate(self.conditions):
            if given.get(each.name) is not None:
                cell = each.cell(given[each.name])
                chances = np.array([self._chances(row, place).get(cell, 0) for row in self.cells])
                agreement += chances > 0
                counts *= np.where(chances > 0, chances, 1)
        counts *= agreement == agreement.max()
        row, drawn = self.cells[rng.choice(len(counts), p=counts / counts.sum())], {}
        for place, each in enumerate(self.conditions):
            cells, shares = zip(*self._chances(row, place).items(), strict=True)
            cell = rng.choice(cells, p=shares) if len(cells) > 1 else cells[0]
            drawn[each.name] = each.draw(cell, rng, self._bin_means(place))
        return {**drawn, **given}

    def _chances(self, row: Sequence[Any], place: int) -> dict[int, float]:
        """Of a condition's cells, within a row of the table."""
        if isinstance(row[place], int):
            return {row[place]: 1}
        weights = {cell: self.weights[place][cell] for cell in row[place] if cell >= 0}
        total = sum(weights.values())
        return {cell: weight / total for cell, weight in weights.items()}

    def _bin_means(self, place: int) -> list[float]:
        column = self.conditions[place]
        if not column.has_only_edges:
            return column.bin_means
        counts = np.zeros(column.size + 1)  # the last counts blanks
        for row in self.cells:
            for cell, chance in self._chances(row, place).items():
                counts[cell] += chance * row[-1]
        return column.estimated_bin_means(counts[:-1])
