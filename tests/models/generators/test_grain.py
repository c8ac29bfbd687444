import pytest
import torch

from onetake.models.generators.grain import FIRST_LOGITS, MAX_SPREAD, PACE, add_grain, kept_share


@pytest.mark.parametrize("spread", [0.05, 0.5, 2.0])
@pytest.mark.parametrize(("t", "h"), [(1.0, 1.0), (0.7, 0.4), (0.3, 0.3)])
def test_a_jump_lands_where_the_flow_onto_a_gaussian_does(spread, t, h):
    # For x ~ N(0, s²), regressing v = e - x on z gives dz/dt = z cov(v, z) / var(z).
    times = torch.linspace(t, t - h, 20_001, dtype=torch.float64)
    rates = (times - (1 - times) * spread**2) / ((1 - times) ** 2 * spread**2 + times**2)
    landed = torch.trapezoid(rates, times).exp().item()
    clean = kept_share(*torch.tensor([spread, t, h], dtype=torch.float64)).item()
    assert 1 - h * (1 - clean) / t == pytest.approx(landed, rel=1e-4)


def test_without_a_jump_it_is_the_posterior_mean():
    t, spread = torch.linspace(0.05, 1, 20), torch.full((20,), 0.4)
    wanted = (1 - t) * spread**2 / ((1 - t) ** 2 * spread**2 + t**2)
    torch.testing.assert_close(kept_share(spread, t, 0 * t), wanted)


@pytest.mark.parametrize("frames", [1, 2, 9])
def test_one_step_gives_both_spreads_at_any_length(frames):
    changing, staying = 0.1, 0.25
    logits = ((torch.tensor([changing, staying]) / MAX_SPREAD).logit() - torch.tensor(FIRST_LOGITS)) / PACE
    noise = torch.randn(1, 1, frames, 200, 200, generator=torch.Generator().manual_seed(0))
    one, shares = torch.ones(1), torch.full((1, 1, frames), 1 / frames)
    grain = add_grain(0 * noise, noise, one, one, logits.view(1, 2, 1, 1, 1), shares).view(frames, -1)
    wanted = staying**2 + changing**2 * (torch.eye(frames) - 1 / frames)
    torch.testing.assert_close(grain @ grain.T / 200**2, wanted, atol=0.003, rtol=0)
