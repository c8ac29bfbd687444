"""How far apart two sets of feature vectors are, and how much they vary."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from onetake.evaluation.intervals import Bootstrap, Patients, divide
from onetake.evaluation.results import Likeness

NEIGHBOURS = 5


class Points(NamedTuple):
    rows: np.ndarray  # (clips, features)
    patients: Patients


def likeness(made: Points, real: Points, seed: int) -> Likeness | None:
    """The kernel distance is the unbiased squared MMD under -|x - y|: 2 E|x - y| - E|x - x'| - E|y - y'|.

    That kernel has no bandwidth to choose. x and x' are never of one patient, whose clips lie closer than
    two patients' do. Density and coverage are those of Naeem et al. 2020.
    """
    if min(len(made.rows), len(real.rows)) < 2:
        return None
    a, b = Bootstrap(made.patients, seed, "made"), Bootstrap(real.patients, seed, "real")
    across, among_real = cdist(made.rows, real.rows), cdist(real.rows, real.rows)
    between = (a.weights @ across * b.weights).sum(1) / (a.weights.sum(1) * b.weights.sum(1))
    spread, real_spread = _spread(cdist(made.rows, made.rows), a), _spread(among_real, b)
    unit = real_spread[0] or 1.0
    if not (kernel := a.interval((2 * between - spread - real_spread) / unit, b)):
        return None
    # Around each real clip lies the ball that reaches its kth neighbour among the other patients' clips.
    others = np.where(b.unit[:, None] != b.unit, among_real, np.inf)
    k = min(NEIGHBOURS, int(np.isfinite(others).sum(1).min()))
    inside = across <= np.sort(others, axis=1)[:, k - 1]
    return Likeness(
        kernel=kernel,
        density=inside.sum(1).mean() / k,
        coverage=inside.any(0).mean(),
        spread=spread[0] / unit,
        spread_interval=a.interval(divide(spread, real_spread), b),
    )


def _spread(distances: np.ndarray, bootstrap: Bootstrap) -> np.ndarray:
    """The mean distance between clips of different patients, for each resample."""
    differ, weights = bootstrap.unit[:, None] != bootstrap.unit, bootstrap.weights
    return divide((weights @ (distances * differ) * weights).sum(1), (weights @ differ * weights).sum(1))
