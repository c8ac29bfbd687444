"""A small label predictor: ridge regression in closed form, so it takes no tuning and no time."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from onetake.data.labels import Label
from onetake.evaluation.results import Score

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


def score(found: Sequence[Label], wanted: Sequence[Label]) -> Score | None:
    """Over the clips that have both. R² is 1 - MSE / var(wanted), and not a squared correlation."""
    pairs = [(a, b) for a, b in zip(found, wanted, strict=True) if a is not None and b is not None]
    if not pairs:
        return None
    if isinstance(pairs[0][1], str):
        commonest = max(Counter(b for _, b in pairs).values())
        right = sum(a == b for a, b in pairs)
        return Score(clips=len(pairs), accuracy=right / len(pairs), majority=commonest / len(pairs))
    measured, asked = np.array(pairs, dtype=float).T
    r2 = 1 - np.mean((measured - asked) ** 2) / asked.var() if np.ptp(asked) else None
    return Score(clips=len(pairs), r2=r2, error=np.abs(measured - asked).mean())
