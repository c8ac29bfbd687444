import pytest
import torch

from onetake.config.schema import FlowSettings
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.distillation import Distillation

SPREAD = 0.7
SETTINGS = FlowSettings(output="velocity", weight_power=0, label_dropout=0)


def spread_at(t, spread=SPREAD):
    return ((1 - t[:, None]) ** 2 * spread**2 + t[:, None] ** 2).sqrt()


def gaussian(z, t, h, labels, spread=SPREAD):
    """The exact instantaneous velocity for data from N(labels, spread²). It knows no jumps."""
    assert not h.any()
    time = t[:, None]
    return (time - (1 - time) * spread**2) / spread_at(t, spread) ** 2 * (z - (1 - time) * labels) - labels


def exact_end(z, t, r, labels):
    return (1 - r[:, None]) * labels + spread_at(r) / spread_at(t) * (z - (1 - t[:, None]) * labels)


def test_the_mean_velocity_carries_each_row_along_the_teachers_path():
    z, labels = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
    t, h = torch.tensor([1, 1, 0.6, 0.5]), torch.tensor([1, 0.3, 0.6, 0.1])
    u = Distillation(SETTINGS, gaussian).mean_velocity(z, t, h, {"labels": labels})
    torch.testing.assert_close(z - h[:, None] * u, exact_end(z, t, t - h, labels), atol=0.02, rtol=0)


def test_the_single_step_keeps_the_variety_of_weak_and_of_strong_patterns():
    spread, whole = torch.tensor([[0.5, 1, 2, 4, 8, 16]]), torch.ones(1)
    conditions = {"labels": 0 * spread, "spread": spread}
    u = Distillation(SETTINGS, gaussian).mean_velocity(torch.ones_like(spread), whole, whole, conditions)
    torch.testing.assert_close(1 - u, spread, atol=0, rtol=0.06)  # equal steps give 0.6 of the strongest


def test_jumps_learn_from_the_teacher_and_the_other_rows_from_the_data():
    x, noise, labels = torch.randn(3, 2, 3, generator=torch.Generator().manual_seed(0))
    t, h = torch.tensor([1, 0.5]), torch.tensor([1, 0.0])
    loss = Distillation(SETTINGS, gaussian).loss(
        lambda z, t, h, labels: 0 * z, FlowBatch(x, {"labels": labels}), Draws.of(noise, t, h)
    )
    targets = torch.stack([noise[0] - (labels[0] + SPREAD * noise[0]), noise[1] - x[1]])
    torch.testing.assert_close(loss.error, targets.square().mean(1), atol=0, rtol=0.02)


def test_whole_jumps_go_from_different_noises_to_each_rows_own_clip():
    x, noise, labels = torch.randn(3, 2, 7, generator=torch.Generator().manual_seed(0))
    mask, starts = torch.arange(7) < torch.tensor([[7], [4]]), []

    def standing_still(z, t, h, labels):
        assert t.tolist() == h.tolist() == [1] * 6
        starts.extend(z)
        return 0 * z

    batch = FlowBatch(x, {"labels": labels}, loss_mask=mask)
    losses = Distillation(SETTINGS, gaussian).whole_jumps(standing_still, batch, noise, 3)
    assert len(torch.stack(starts).unique(dim=0)) == 6
    for row in range(2):
        own = torch.stack(starts[row::2])
        torch.testing.assert_close(own.sort().values, noise[row].sort().values.expand(3, -1))
        ways = own - (labels[row] + SPREAD * own)
        torch.testing.assert_close(losses[row], ways[:, mask[row]].square().mean(1).sum(), atol=0, rtol=0.03)


def test_most_jumps_are_the_single_step_and_none_goes_past_the_data():
    uniforms = torch.rand(20_000, Distillation.UNIFORMS, generator=torch.Generator().manual_seed(0))
    given = Distillation(SETTINGS, gaussian).draw(torch.zeros(len(uniforms), 1), uniforms)
    assert (given.h == 0).float().mean() == pytest.approx(1 / 3, abs=0.01)
    assert (given.h[given.jumping] == 1).float().mean() == pytest.approx(0.85**2, abs=0.01)
    assert (given.h <= given.t).all()
