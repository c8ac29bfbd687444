import math

import numpy as np
import pytest
from scipy import stats

from onetake.evaluation.realism.classifier import classify, told_apart
from onetake.evaluation.realism.distances import Points, likeness


def alone(rows):
    return Points(rows, [None] * len(rows))


def of_patients(rng, patients, clips, features=8):
    """A patient's clips lie much closer together than two patients' do. Each row has the variance 1.09."""
    rows = rng.normal(size=(patients, features)).repeat(clips, 0)
    return Points(rows + rng.normal(0, 0.3, rows.shape), [f"p{row // clips}" for row in range(len(rows))])


def perfect(rng, count, features=8):
    return alone(rng.normal(0, 1.09**0.5, (count, features)))


def energy_of_shifted_normals(shift):
    """x - y is N(shift, 2) across the sets and N(0, 2) within, so each mean distance is a folded normal's."""
    across = stats.foldnorm.mean(shift / math.sqrt(2), scale=math.sqrt(2))
    return 2 * across - 4 / math.sqrt(math.pi)


@pytest.mark.parametrize("shift", [0, 0.5, 2])
def test_kernel_distance_matches_the_closed_form(shift):
    normal = stats.norm.ppf((np.arange(400) + 0.5) / 400)[:, None]  # a sample without sampling noise
    found = likeness(alone(normal + shift), alone(normal[::-1]), 0).kernel
    assert found.value * 2 / math.sqrt(math.pi) == pytest.approx(energy_of_shifted_normals(shift), abs=0.01)


def test_among_patients_of_several_clips_a_perfect_generator_has_the_distance_0_and_the_spread_1():
    rng = np.random.default_rng(0)
    trials = [likeness(perfect(rng, 48), of_patients(rng, 12, 5), seed) for seed in range(150)]
    assert np.mean([each.kernel.value for each in trials]) == pytest.approx(0, abs=0.01)
    assert np.mean([each.kernel.low <= 0 <= each.kernel.high for each in trials]) >= 0.93
    assert np.mean([each.spread_interval.low <= 1 <= each.spread_interval.high for each in trials]) >= 0.9
    shifted = alone(perfect(rng, 48).rows + 1)
    assert likeness(shifted, of_patients(rng, 12, 5), 0).kernel.low > 0


def test_density_and_coverage_have_their_expected_values():
    def measured(made, real):
        found = likeness(alone(made), alone(real), 0)
        return found.density, found.coverage

    real, made = np.random.default_rng(0).normal(size=(2, 600, 3))
    assert measured(made, real) == pytest.approx((1, 1 - 2**-5), abs=0.06)
    assert measured(made + 20, real) == (0, 0)
    assert measured(np.abs(made[:, :1]), real[:, :1]) == pytest.approx((1, 0.5), abs=0.08)  # half of them


def test_the_classifier_guesses_on_a_perfect_generator_and_its_interval_says_so():
    rng = np.random.default_rng(0)
    trials = [
        told_apart(classify(perfect(rng, 64), of_patients(rng, 12, 4), of_patients(rng, 20, 3), seed), seed)
        for seed in range(60)
    ]
    assert np.mean([each.value for each in trials]) == pytest.approx(0.5, abs=0.02)
    assert np.mean([each.low <= 0.5 <= each.high for each in trials]) >= 0.93


@pytest.mark.parametrize("shift", [1, 2, 4])
def test_the_classifier_comes_near_the_best_possible_accuracy_and_does_not_pass_it(shift):
    made, real, known = np.random.default_rng(0).normal(size=(3, 500, 1))
    found = told_apart(classify(alone(made + shift), alone(real), alone(known), 0), 0)
    assert found.low < stats.norm.cdf(shift / 2) < found.high < found.low + 0.08
