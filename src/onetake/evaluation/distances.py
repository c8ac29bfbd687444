"""How far apart two sets of feature vectors are. Each set is (clips, features), with at least two rows."""

import numpy as np
from scipy.spatial.distance import cdist, pdist

from onetake.evaluation.intervals import Bootstrap, Estimate, divide, percentile_interval

KERNEL_RESAMPLES, FRECHET_RESAMPLES = 500, 30
NEIGHBOURS = 5


def kernel_distance(made: np.ndarray, real: np.ndarray, rng: np.random.Generator) -> Estimate:
    """The unbiased squared MMD under the kernel -|x - y|: 2 E|x - y| - E|x - x'| - E|y - y'|.

    That kernel has no bandwidth to choose. It neither saturates far from the data, as a Gaussian one
    does, nor explodes, as a cubic one does. The interval is a Bayesian bootstrap of both sets.
    """

    def weights(count: int) -> np.ndarray:
        """Equal ones for the estimate, then a row for each resample."""
        return np.vstack([np.full(count, 1 / count), rng.dirichlet(np.ones(count), KERNEL_RESAMPLES)])

    def within(points: np.ndarray, weight: np.ndarray) -> np.ndarray:
        # A clip is never paired with itself, which is what removes the bias.
        return (weight @ cdist(points, points) * weight).sum(1) / (1 - (weight**2).sum(1))

    a, b = weights(len(made)), weights(len(real))
    values = 2 * (a @ cdist(made, real) * b).sum(1) - within(made, a) - within(real, b)
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return Estimate(value=values[0], low=min(low, values[0]), high=max(high, values[0]))


def frechet_distance(made: np.ndarray, real: np.ndarray, rng: np.random.Generator) -> Estimate:
    """|m1 - m2|² + tr(S1 + S2 - 2 (S1 S2)^½), plus or minus 1.96 bootstrap deviations.

    Few clips bias it upwards and repeated clips do so again, so percentiles would miss the estimate.
    """
    value = _frechet(made, real)
    resampled = [
        _frechet(rng.choice(made, len(made)), rng.choice(real, len(real))) for _ in range(FRECHET_RESAMPLES)
    ]
    margin = 1.96 * float(np.std(resampled, ddof=1))
    return Estimate(value=value, low=max(value - margin, 0), high=value + margin)


def _frechet(x: np.ndarray, y: np.ndarray) -> float:
    # With S1 = A'A and S2 = B'B, tr (S1 S2)^½ is the sum of the singular values of A B'. That needs no
    # root of a matrix, which is singular whenever there are fewer clips than features.
    a, b = _covariance_factor(x), _covariance_factor(y)
    spreads = (a**2).sum() + (b**2).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return max(float(((x.mean(0) - y.mean(0)) ** 2).sum() + spreads), 0)


def _covariance_factor(points: np.ndarray) -> np.ndarray:
    centred = (points - points.mean(0)) / np.sqrt(len(points) - 1)
    return np.asarray(np.linalg.qr(centred, mode="r")) if len(points) > points.shape[1] else centred


def density_and_coverage(made: np.ndarray, real: np.ndarray) -> tuple[float, float]:
    """Naeem et al. 2020. Around each real clip lies the ball that reaches its kth real neighbour.

    Density is the number of balls that hold a made clip, on average, over k. Coverage is the share of
    balls that hold any. Both are near 1 for sets of equal size from one distribution.
    """
    k = min(NEIGHBOURS, len(real) - 1)
    radii = np.sort(cdist(real, real), axis=1)[:, k]
    inside = cdist(made, real) <= radii
    return float(inside.sum(1).mean() / k), float(inside.any(0).mean())


def spread(points: np.ndarray) -> float:
    """The mean distance between two clips."""
    return float(pdist(points).mean())


def spread_ratio(made: np.ndarray, real: np.ndarray, rng: np.random.Generator) -> Estimate | None:
    def spreads(points: np.ndarray) -> np.ndarray:
        weights = Bootstrap.of_clips(len(points), rng).weights
        pairs = weights.sum(1) ** 2 - (weights**2).sum(1)  # of two different clips
        return divide((weights @ cdist(points, points) * weights).sum(1), pairs)

    return percentile_interval(divide(spreads(made), spreads(real)), min(len(made), len(real)))
