"""The metrics that each kind of label asks for, on every resample at once.

They equal scikit-learn's with `sample_weight`, which would take a call for each of thousands of resamples.
`weights` is (resamples, clips), and each result (resamples,), with NaN where it is undefined.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onetake.data.labels import Label
from onetake.evaluation.intervals import divide

R2, ERROR, KAPPA, AUC, BALANCED = "R²", "mean absolute error", "weighted kappa", "AUC", "balanced accuracy"


@dataclass(frozen=True)
class Target:
    """A label to predict. Its truth is a number, or a class's place in `levels`.

    A prediction is (clips,) numbers, or (clips, classes) scores.
    """

    name: str
    kind: str
    levels: list[Label]  # sorted; empty if it is continuous

    @property
    def has_classes(self) -> bool:
        return self.kind in ("binary", "categorical")

    def encode(self, values: Sequence[Label]) -> np.ndarray:
        if not self.has_classes:
            return np.array(values, dtype=float)
        places = {level: place for place, level in enumerate(self.levels)}
        return np.array([places[value] for value in values], dtype=int)

    def metrics(self, truth: np.ndarray, found: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The first one leads."""
        if self.has_classes:
            auc, balanced = (
                mean_auc(truth, found, weights),
                balanced_accuracy(truth, found.argmax(1), weights),
            )
            return {AUC: auc, BALANCED: balanced} if self.kind == "binary" else {BALANCED: balanced, AUC: auc}
        error = weights @ np.abs(found - truth) / weights.sum(1)
        if self.kind == "continuous":
            return {R2: r2(truth, found, weights), ERROR: error}
        levels = np.array(self.levels, dtype=float)
        rounded = levels[np.abs(found[:, None] - levels).argmin(1)]
        return {KAPPA: quadratic_kappa(truth, rounded, weights), ERROR: error}

    def chance(self, truth: np.ndarray) -> float:
        """What guessing reaches in the leading metric."""
        return {"binary": 0.5, "categorical": 1 / len(np.unique(truth))}.get(self.kind, 0.0)


def r2(truth: np.ndarray, found: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """1 - MSE / var(truth), and not a squared correlation."""
    return 1 - divide(weights @ (found - truth) ** 2 / weights.sum(1), _moments(truth, weights)[1])


def quadratic_kappa(truth: np.ndarray, found: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Cohen's: 1 - E (a - b)² over its value for independent a and b, var a + var b + (E a - E b)²."""
    (mean_a, variance_a), (mean_b, variance_b) = _moments(truth, weights), _moments(found, weights)
    by_chance = np.where(variance_a > 0, variance_a + variance_b + (mean_a - mean_b) ** 2, 0)
    return 1 - divide(weights @ (found - truth) ** 2 / weights.sum(1), by_chance)


def balanced_accuracy(truth: np.ndarray, found: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean recall of the classes that occur, if there are at least two."""
    members = truth[:, None] == np.unique(truth)
    recalls = divide(weights @ (members & (found == truth)[:, None]), weights @ members)
    return _mean_of_classes(recalls)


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
