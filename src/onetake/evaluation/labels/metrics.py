"""A label as a target, and its metrics on every resample at once.

They equal scikit-learn's with `sample_weight`, which would take a call for each of thousands of resamples.
`weights` is (resamples, clips), and each result (resamples,), with NaN where it is undefined.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onetake.conditioning.label_column import LabelColumn
from onetake.data.labels import Label, Labels
from onetake.errors import ConfigError
from onetake.evaluation.intervals import divide
from onetake.pipeline.output import describe_label

R2, ERROR, KAPPA, AUC, BALANCED = "R²", "mean absolute error", "weighted kappa", "AUC", "balanced accuracy"
RECALL, F1 = "recall of ", "F1 of "


@dataclass(frozen=True)
class Target:
    """Its truth is a number, or a place in `levels`: the levels of a score count by their rank.

    A prediction is (clips, classes) scores, or (clips, 1) in the units of the truth. NaN is unknown.
    """

    name: str
    kind: str
    levels: tuple[Any, ...] = ()  # none if it is continuous

    @classmethod
    def of(cls, column: LabelColumn, rows: Iterable[Labels]) -> "Target":
        """With the levels of all real clips, so that every fold has the same."""
        values = {value for row in rows if (value := row.get(column.name)) is not None}
        return cls(
            column.name, column.kind, tuple(sorted({*column.levels, *values} if column.levels else ()))
        )

    @property
    def classes(self) -> int:
        return len(self.levels) if self.kind in ("binary", "categorical") else 0

    def encode(self, label: Label) -> float:
        return np.nan if label is None else self.levels.index(label) if self.levels else float(label)

    def decode(self, truth: float) -> Label:
        return self.levels[int(truth)] if self.levels else float(truth)

    def likeliest(self, found: np.ndarray) -> np.ndarray:
        """A prediction in the form of the truth."""
        if self.classes:
            return np.where(found.any(1), found.argmax(1), -1)
        return found[:, 0].round().clip(0, len(self.levels) - 1) if self.levels else found[:, 0]

    def prediction(self, answer: Any, function: str) -> np.ndarray:
        """One row, from what the user's `function` said of a clip. An unknown category is just wrong."""
        if answer is None or answer != answer:
            return np.full(self.classes or 1, np.nan)
        try:
            if self.classes and (isinstance(answer, Mapping) or isinstance(self.levels[0], str)):
                scores = answer if isinstance(answer, Mapping) else {str(answer): 1}
                return np.array([float(scores.get(level, 0)) for level in self.levels])
            ranks, number = np.arange(len(self.levels)), float(answer)
        except (TypeError, ValueError):
            raise ConfigError(f"`{function}` must give a number for '{self.name}', not {answer!r}.") from None
        number = float(np.interp(number, self.levels, ranks)) if self.levels else number
        return np.maximum(1 - abs(ranks - number), 0) if self.classes else np.array([number])

    def metrics(self, truth: np.ndarray, found: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The first one decides. The recall of each level comes last."""
        named, scores = self.likeliest(found), {}
        present = np.unique(truth).astype(int) if self.levels else np.array([], int)
        members = truth[:, None] == present
        recalls = divide(weights @ (members & (named == truth)[:, None]), weights @ members)
        if self.kind == "ordinal":
            scores[KAPPA] = quadratic_kappa(truth, named, weights)
        if self.classes:
            scores = {BALANCED: _mean_of_classes(recalls), AUC: mean_auc(truth.astype(int), found, weights)}
            scores = dict(reversed(scores.items())) if self.kind == "binary" else scores
        else:
            ranks = range(len(self.levels))
            real, read = (np.interp(x, ranks, self.levels) if ranks else x for x in (truth, found[:, 0]))
            scores |= {R2: r2(real, read, weights), ERROR: weights @ abs(read - real) / weights.sum(1)}
        names = [RECALL + describe_label(self.levels[place]) for place in present]
        return scores | dict(zip(names, recalls.T, strict=True))

    def chance(self, truth: np.ndarray) -> float:
        """What guessing reaches in the metric that decides."""
        return {"binary": 0.5, "categorical": 1 / len(np.unique(truth))}.get(self.kind, 0.0)


def f1(is_true: np.ndarray, is_named: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return divide(2 * weights @ (is_true & is_named), weights @ is_true + weights @ is_named)


def r2(truth: np.ndarray, found: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """1 - MSE / var(truth), and not a squared correlation."""
    return 1 - divide(weights @ (found - truth) ** 2 / weights.sum(1), _moments(truth, weights)[1])


def quadratic_kappa(truth: np.ndarray, found: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Cohen's: 1 - E (a - b)² over its value for independent a and b, var a + var b + (E a - E b)²."""
    (mean_a, variance_a), (mean_b, variance_b) = _moments(truth, weights), _moments(found, weights)
    by_chance = np.where(variance_a > 0, variance_a + variance_b + (mean_a - mean_b) ** 2, 0)
    return 1 - divide(weights @ (found - truth) ** 2 / weights.sum(1), by_chance)


def mean_auc(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over classes: the chance that one of its clips outscores one of the rest, with ties counting half."""
    areas = []
    for each in np.unique(truth):
        inside, outside = weights[:, truth == each], weights[:, truth != each]
        wins = (np.sign(scores[truth == each, each][:, None] - scores[truth != each, each]) + 1) / 2
        areas.append(divide((inside @ wins * outside).sum(1), inside.sum(1) * outside.sum(1)))
    return _mean_of_classes(np.stack(areas, axis=1))


def _mean_of_classes(values: np.ndarray) -> np.ndarray:
    classes = np.isfinite(values).sum(1)
    return divide(np.nansum(values, axis=1), classes * (classes > 1))


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and variance. The variance of equal values is exactly 0, whatever the rounding of their mean."""
    total = weights.sum(1)
    mean = weights @ values / total
    is_drawn = weights > 0
    varies = np.where(is_drawn, values, -np.inf).max(1) > np.where(is_drawn, values, np.inf).min(1)
    return mean, varies * (weights * (values - mean[:, None]) ** 2).sum(1) / total
