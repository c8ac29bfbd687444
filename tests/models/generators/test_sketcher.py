"""Sketches and the network that draws them, against closed forms and finite differences."""

import math

import pytest
import torch
from scipy import stats

from onetake.conditioning.condition import independent_noise
from onetake.config.schema import FlowSettings
from onetake.data.warps import LARGEST, warped
from onetake.flows.objectives import MeanFlow
from onetake.models.generators.sketcher import STILL_VARIANCE, Sketcher, sketch_of, with_change_of


def test_a_sketch_is_the_mean_and_the_change_of_the_frames_that_are_not_padding():
    latents = torch.tensor([1.0, 3.0, 99.0]).view(1, 1, 3, 1, 1)
    mean, change = sketch_of(latents, torch.tensor([[True, True, False]])).flatten().tolist()
    assert mean == 2
    assert change == pytest.approx(math.log1p(1 / STILL_VARIANCE) / 2 - 2)
    torch.testing.assert_close(sketch_of(latents[:, :, :2]).flatten(), torch.tensor([mean, change]))


def test_motion_is_scaled_cell_by_cell_to_the_sketchs_and_the_mean_stays():
    torch.manual_seed(0)
    mean, motion = torch.randn(2, 3, 1, 4, 5), torch.randn(2, 3, 9, 4, 5)
    motion -= motion.mean(2, keepdim=True)
    wanted = mean + motion * (0.5 + torch.rand(2, 1, 1, 4, 5))
    torch.testing.assert_close(with_change_of(sketch_of(wanted), mean + motion), wanted, atol=0.01, rtol=0)
    assert torch.equal(with_change_of(sketch_of(wanted), mean), mean)


def test_a_sketchs_noise_is_normal_and_tells_nothing_of_the_clips():
    torch.manual_seed(0)
    noise = torch.randn(4000, 2, 2, 2, 2)
    drawn = independent_noise(noise, 11)
    assert stats.kstest(drawn.flatten(), "norm").pvalue > 0.01
    together = torch.cat([drawn, noise.flatten(1)], dim=1).T.corrcoef()
    assert (together - torch.eye(27)).abs().max() < 0.07  # by chance, 0 give or take 0.016


@pytest.mark.parametrize("cells", [(2, 3), (1, 2), (10, 10)])
def test_its_derivative_is_that_of_finite_differences_at_any_size(cells):
    torch.manual_seed(0)
    sketcher = Sketcher(2, (5, 2, 3), [3], 16)
    sketcher.gaussian.fit(torch.randn(200, 3, 1, 2, 3).cumsum(4))
    for weight in sketcher.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    z, along = torch.randn(2, 4, 3, 1, *cells)
    t, h = torch.full((4,), 0.7), torch.full((4,), 0.4)
    given = {"labels": torch.ones(4, 1), "framing": sketcher.framing((5, *cells), torch.rand(4, 4))}
    with torch.no_grad():
        _, change = MeanFlow(FlowSettings()).velocity_and_derivative(sketcher, z, t, h, along, given)
        ahead, behind = (sketcher(z + e * along, t + e, h + e, **given) for e in (1e-3, -1e-3))
    torch.testing.assert_close(change, (ahead - behind) / 2e-3, atol=0.01, rtol=0.01)


def test_a_warp_moves_and_mirrors_by_its_numbers():
    torch.manual_seed(0)
    pictures = 2 * torch.rand(1, 1, 40, 40).expand(3, -1, -1, -1) - 1
    plain, mirrored, moved = warped(pictures, torch.tensor([[0.0, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0]]))
    pixels = round(20 * LARGEST)
    torch.testing.assert_close(plain, pictures[0], atol=1e-4, rtol=0)
    torch.testing.assert_close(mirrored, pictures[0].flip(-1), atol=1e-4, rtol=0)
    torch.testing.assert_close(moved[..., :-pixels], pictures[0, ..., pixels:], atol=1e-4, rtol=0)


def test_motion_is_scaled_about_a_frame_that_must_stay_and_by_one_factor_for_all_cells():
    torch.manual_seed(0)
    clip, other = 3 * torch.randn(2, 1, 2, 6, 3, 3)
    scaled = with_change_of(sketch_of(other * torch.rand(3, 3)), clip, frame=2)
    assert torch.equal(scaled[:, :, 2], clip[:, :, 2])
    assert (scaled.std(2) / clip.std(2)).std() < 1e-5
    halved = with_change_of(sketch_of(clip.flip(3) / 2), clip, frame=2)
    torch.testing.assert_close(halved.diff(dim=2), clip.diff(dim=2) / 2, atol=0.01, rtol=0)
