import math

import pytest
import torch

from onetake.errors import ConfigError
from onetake.flows.samplers import classifier_free, integrate

NOISE = torch.tensor([1.0], dtype=torch.float64)
EXACT = math.exp(-0.5)  # dz/dt = t z, from t = 1 back to 0


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("heun", 2)])
def test_solvers_converge_at_their_order(solver, order):
    def error(steps):
        return abs(integrate(lambda z, t, h: (t + 1) * z, NOISE, steps, solver).item() - math.exp(-1.5))

    assert math.log2(error(64) / error(128)) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_jumps_along_the_true_mean_velocity_are_exact(steps):
    def mean_velocity(z, t, h):
        return z * (1 - math.exp(((t - h) ** 2 - t**2) / 2)) / h

    assert integrate(mean_velocity, NOISE, steps, "jump").item() == pytest.approx(EXACT)


def test_classifier_free_guidance_extrapolates_from_the_unlabelled_velocity():
    guided = classifier_free(lambda z, t, h: 3 * z, lambda z, t, h: z, 2.5)
    assert guided(NOISE, 1, 0).item() == 6


def test_an_unknown_solver_is_answered_with_the_nearest():
    with pytest.raises(ConfigError, match="Did you mean 'heun'"):
        integrate(lambda z, t, h: z, NOISE, 1, "huen")
