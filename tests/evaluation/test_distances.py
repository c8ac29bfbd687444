import math

import numpy as np
import pytest
from scipy import linalg, stats

from onetake.evaluation.distances import density_and_coverage, frechet_distance, kernel_distance, spread


def energy_of_shifted_normals(shift):
    """x - y is N(shift, 2) across the sets and N(0, 2) within, so each mean distance is a folded normal's."""
    across = stats.foldnorm.mean(shift / math.sqrt(2), scale=math.sqrt(2))
    return 2 * across - 4 / math.sqrt(math.pi)


@pytest.mark.parametrize("shift", [0, 0.5, 2])
def test_kernel_distance_matches_the_closed_form(shift):
    rng = np.random.default_rng(0)
    normal = stats.norm.ppf((np.arange(600) + 0.5) / 600)[:, None]  # a sample without sampling noise
    found = kernel_distance(normal + shift, normal[::-1], rng)
    assert found.value == pytest.approx(energy_of_shifted_normals(shift), abs=0.005)


def test_kernel_distance_is_unbiased_on_few_clips_and_its_interval_covers():
    rng, truth = np.random.default_rng(0), energy_of_shifted_normals(1)
    tiny = [kernel_distance(rng.normal(1, size=(4, 1)), rng.normal(size=(6, 1)), rng) for _ in range(1000)]
    assert np.mean([each.value for each in tiny]) == pytest.approx(truth, abs=0.08)  # the biased one: +0.47
    some = [kernel_distance(rng.normal(1, size=(60, 1)), rng.normal(size=(60, 1)), rng) for _ in range(150)]
    assert 0.88 <= np.mean([each.low <= truth <= each.high for each in some]) <= 0.99


def test_frechet_distance_matches_the_closed_form():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 4, 4))
    first, second, shift = a @ a.T, b @ b.T, np.array([1.0, -2, 0, 0.5])
    truth = shift @ shift + np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    x, y = rng.multivariate_normal(shift, first, 8000), rng.multivariate_normal(0 * shift, second, 6000)
    found = frechet_distance(x, y, rng)
    assert found.low < truth < found.high < 1.1 * truth


def test_frechet_distance_with_fewer_clips_than_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 40))
    x -= x.mean(0)
    expected = 40 * 0.5**2 + (3 - 1) ** 2 * x.var(0, ddof=1).sum()
    assert frechet_distance(3 * x + 0.5, x, rng).value == pytest.approx(expected)


def test_density_and_coverage_have_their_expected_values():
    rng = np.random.default_rng(0)
    real, made = rng.normal(size=(2, 1000, 3))
    assert density_and_coverage(made, real) == pytest.approx((1, 1 - 2**-5), abs=0.03)
    assert density_and_coverage(made + 20, real) == (0, 0)
    density, coverage = density_and_coverage(np.abs(made[:, :1]), real[:, :1])  # one half of the real ones
    assert (density, coverage) == pytest.approx((1, 0.5), abs=0.06)
    assert spread(real[:, :1]) == pytest.approx(2 / math.sqrt(math.pi), rel=0.05)
