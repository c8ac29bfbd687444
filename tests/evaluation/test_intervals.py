import numpy as np
import pytest
from scipy import stats

from onetake.evaluation.intervals import Bootstrap, proportion


def mean_interval(values, patients, seed=0):
    bootstrap = Bootstrap(patients, seed)
    return bootstrap.interval(bootstrap.mean(values))


def test_repeating_a_patients_clips_does_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=30)
    patients = [f"p{index}" for index in range(30)]
    once, tenfold = mean_interval(values, patients), mean_interval(values.repeat(10), np.repeat(patients, 10))
    assert vars(tenfold) == pytest.approx(vars(once))
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (once.low, once.high) == pytest.approx(expected, abs=0.04)


def test_the_interval_holds_the_truth_95_times_in_100_among_12_patients():
    rng, patients, held = np.random.default_rng(0), np.repeat(list("abcdefghijkl"), 5), []
    for seed in range(400):
        found = mean_interval(rng.normal(size=12).repeat(5) + rng.normal(0, 0.3, 60), patients, seed)
        held.append(found.low < 0 < found.high)
    assert 0.92 < np.mean(held) < 0.98


def test_one_patient_gives_no_interval_of_no_width():
    found = mean_interval(np.arange(10.0), ["only"] * 10)
    assert found.low < 3.5 < 5.5 < found.high
    assert mean_interval(np.ones(1), ["only"]) is None


def test_a_proportion_has_its_closed_form_at_the_ends():
    assert vars(proportion(10, 10)) == pytest.approx({"value": 1, "low": 0.025**0.1, "high": 1})
