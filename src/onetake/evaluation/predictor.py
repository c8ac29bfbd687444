"""A small label predictor: ridge regression in closed form, so it takes no tuning and no time."""

from collections.abc import Sequence

import numpy as np

from onetake.data.labels import Label
from onetake.data.randomness import rng_at
from onetake.evaluation.intervals import Bootstrap, divide, percentile_interval
from onetake.evaluation.results import Score
from onetake.evaluation.usefulness.metrics import r2

PENALTIES = np.logspace(-5, 1, 13)  # as shares of the largest eigenvalue


def predict(known: np.ndarray, labels: Sequence[Label], asked: np.ndarray) -> list[Label]:
    """Fit the labels of the rows `known`, numbers or categories, and give those of the rows `asked`.

    The penalty is the one with the least leave-one-out error.
    """
    categories = sorted({label for label in labels if isinstance(label, str)})
    rows = [[label == name for name in categories] if categories else [label] for label in labels]
    targets = np.array(rows, dtype=float)
    centre, offset = known.mean(0), targets.mean(0)
    left, values, right = np.linalg.svd(known - centre, full_matrices=False)
    projected = left.T @ (targets - offset)

    def leave_one_out(penalty: float) -> float:
        kept = values**2 / (values**2 + penalty)
        leverage = left**2 @ kept + 1 / len(known)
        residuals = targets - offset - (left * kept) @ projected
        return float(((residuals / (1 - leverage)[:, None]) ** 2).sum())

    penalty = min(PENALTIES * (values[0] ** 2 or 1), key=leave_one_out)
    found = (asked - centre) @ (right.T * (values / (values**2 + penalty))) @ projected + offset
    return [categories[index] for index in found.argmax(1)] if categories else found[:, 0].tolist()


def score(
    found: Sequence[Label], wanted: Sequence[Label], patients: Sequence[str] | None = None
) -> Score | None:
    """Over the clips that have both. Without `patients`, each clip counts as one."""
    rows = [row for row, pair in enumerate(zip(found, wanted, strict=True)) if None not in pair]
    if not rows:
        return None
    given, asked = (np.array([each[row] for row in rows]) for each in (found, wanted))
    bootstrap = Bootstrap.of_patients(
        [patients[row] if patients else str(row) for row in rows], rng_at("score")
    )
    if isinstance(wanted[rows[0]], str):
        accuracy = bootstrap.mean(given == asked)
        majority = np.max([bootstrap.mean(asked == name) for name in np.unique(asked)], axis=0)
        skill = percentile_interval(divide(accuracy - majority, 1 - majority), bootstrap.units)
        return Score(clips=len(rows), accuracy=accuracy[0], majority=majority[0], skill=skill)
    skill = percentile_interval(r2(asked, given, bootstrap.weights), bootstrap.units)
    return Score(
        clips=len(rows), r2=skill.value if skill else None, error=np.abs(given - asked).mean(), skill=skill
    )
