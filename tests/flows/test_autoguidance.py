import pytest
import torch

from onetake.flows.autoguidance import autoguided
from onetake.flows.distillation import Distillation
from onetake.models.generators.observed import ObservedLayout
from tests.flows.test_distillation import SETTINGS, gaussian

LAYOUT = ObservedLayout(latent_channels=1, time_factor=4)


def clips(*rows):
    return torch.tensor(rows)[:, None, :, None, None]


def pushed(strong, weak, weight, **conditions):
    network = autoguided(lambda *_, **__: strong, lambda *_, **__: weak, weight, LAYOUT.shown)
    return network(strong, torch.ones(len(strong)), torch.zeros(len(strong)), **conditions)


def test_the_mean_over_time_gets_the_whole_push_and_the_changes_a_part():
    out = pushed(clips([4.0, 6.0, 8.0]), clips([3.0, 4.0, 5.0]), 3)
    torch.testing.assert_close(out, clips([4 + 4 - 0.6, 6 + 4, 8 + 4 + 0.6]))


def test_padding_does_not_enter_the_mean():
    valid = torch.tensor([[True, True, False]])
    padded = pushed(clips([4.0, 6.0, torch.nan]), clips([3.0, 4.0, 9.0]), 2, valid=valid)
    torch.testing.assert_close(padded[:, :, :2], pushed(clips([4.0, 6.0]), clips([3.0, 4.0]), 2))


@pytest.mark.parametrize("flag", [1, ObservedLayout.REST_FLAG])
def test_rows_with_an_observed_frame_are_left_alone(flag):
    still = torch.zeros(1, 1, 1, 1)
    observed = torch.stack(
        [LAYOUT.pack(4, [], still), LAYOUT.pack(4, [2], still, flag)]
    )  # both end in padding
    out = pushed(clips([1.0, 1.0], [1.0, 1.0]), clips([0.0, 0.0], [0.0, 0.0]), 2, observed=observed)
    torch.testing.assert_close(out, clips([2.0, 2.0], [1.0, 1.0]))


@pytest.mark.parametrize("weight", [1, 1.5, 2])
def test_the_path_ends_where_two_gaussians_say(weight):
    """The velocity is linear in log(spread), so the end's spread is strong^weight / weak^(weight - 1)."""

    def of_spread(spread):
        return lambda z, t, h: gaussian(z.flatten(1), t, h, 0, spread).view_as(z)

    flow = Distillation(SETTINGS, autoguided(of_spread(1.5), of_spread(2), weight, LAYOUT.shown))
    noise, whole = clips([1.0]), torch.ones(1)
    end = noise - flow.mean_velocity(noise, whole, whole, {})
    assert end.item() == pytest.approx(1.5**weight / 2 ** (weight - 1), rel=0.03)


def test_the_coarse_layout_gets_its_share_of_the_push_and_a_line_all_of_it():
    gap = torch.ones(1, 1, 2, 6, 6) + torch.tensor([2.0, -1, -1] * 2)[:, None]  # any three rows add up to 0
    network = autoguided(lambda *_, **__: gap, lambda *_, **__: 0 * gap, 2, LAYOUT.shown, coarse_share=0.25)
    push = network(gap, torch.ones(1), torch.zeros(1)) - gap
    torch.testing.assert_close(push[..., 1:-1, :], (gap - 1 + 0.25)[..., 1:-1, :])
