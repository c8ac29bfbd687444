"""The Gaussian under the convnet, against the statistics of data whose law is known."""

import pytest
import torch

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.flows.objectives import MeanFlow
from onetake.flows.samplers import integrate
from onetake.models.generators import InputShape, build_generator
from onetake.models.generators.gaussian import MOST_COMPONENTS, SKETCHED_COMPONENTS, interpolation
from onetake.models.generators.sketcher import sketch_of
from onetake.pipeline.edits import with_picture_of

FRAMES = 8


def drifting(count, cells=(2, 3), frames=FRAMES):
    """(count, 2, frames, *cells): a picture that all cells share in part, and a random walk about it."""
    picture = 3 + torch.randn(count, 2, 1, *cells) + 2 * torch.randn(count, 1, 1, 1, 1)
    return picture + 0.3 * torch.randn(count, 2, frames, *cells).cumsum(2)


def untrained(cells=(2, 3)):
    torch.manual_seed(0)
    network = build_generator(ModelSettings(width=32, depth=1), FlowSettings(), InputShape(2, 3, []))
    network.add_gaussian((FRAMES, *cells))
    network.gaussian.fit(drifting(3000, cells))
    return network.requires_grad_(False)


def drawn(network, noise, steps=1, solver="jump", **conditions):
    field = MeanFlow(FlowSettings()).field(network, {"labels": torch.zeros(len(noise), 0), **conditions})
    prior = network.prior(noise, conditions.get("observed"), None, conditions.get("sketch"))
    return prior.unwhiten(integrate(field, noise, steps, solver))


def statistics(clips):
    return [
        each.item()
        for each in (clips.mean(), clips.std(), clips.mean((1, 2, 3, 4)).std(), clips.diff(dim=2).std())
    ]


@pytest.mark.parametrize("cells", [(2, 3), (12, 12)], ids=["all components", "the strongest"])
def test_an_untrained_model_draws_the_datas_covariance_in_one_step(cells):
    network, real = untrained(cells), drifting(1000, cells)
    assert network.gaussian.basis.shape[1] == min(2 * cells[0] * cells[1], MOST_COMPONENTS)
    noise = torch.randn_like(real[:500])  # with its opposite, so that the mean has no sampling error
    assert statistics(drawn(network, torch.cat([noise, -noise]))) == pytest.approx(statistics(real), rel=0.08)


def test_a_shorter_clip_moves_as_the_start_of_a_long_one():
    network, real = untrained(), drifting(2000, frames=4)
    assert statistics(drawn(network, torch.randn_like(real))) == pytest.approx(statistics(real), rel=0.08)


def test_its_one_step_is_where_its_instantaneous_velocity_leads():
    network, noise = untrained(), torch.randn(2, 2, FRAMES, 2, 3)
    torch.testing.assert_close(
        drawn(network, noise, 200, "midpoint"), drawn(network, noise), atol=0.01, rtol=0
    )


def test_with_observed_frames_it_draws_what_interpolation_leaves():
    network, real, shown = untrained(), drifting(2000), torch.tensor([0, 4, 7])
    observed = torch.stack([network.layout.pack(FRAMES, shown.tolist(), row[:, shown]) for row in real])
    mixing = interpolation(torch.isin(torch.arange(FRAMES), shown)[None])[0]
    assert mixing[1].tolist() == pytest.approx([0.75, 0, 0, 0, 0.25, 0, 0, 0], abs=1e-5)
    blend = torch.einsum("ts,bcshw->bcthw", mixing, real)
    made = drawn(network, torch.randn_like(real), observed=observed)
    assert (made - blend).std().item() == pytest.approx((real - blend).std().item(), rel=0.1)


@pytest.mark.parametrize("shape", [(FRAMES, 2, 3), (1, 2, 3), (11, 5, 4), (3, 1, 2)])
def test_whitening_is_undone_at_any_length_and_size(shape):
    network, clips = untrained(), torch.randn(2, 2, *shape)
    prior = network.prior(clips, None, None)
    torch.testing.assert_close(prior.unwhiten(prior.whiten(clips)), clips, atol=1e-3, rtol=0)


@pytest.mark.parametrize("cells", [(2, 3), (3, 2)], ids=["fitted size", "another size"])
def test_a_clip_strays_from_its_sketch_as_far_as_real_ones_do_and_a_row_without_one_is_free(cells):
    network, real = untrained(), drifting(1000, cells)
    sketch, noise = sketch_of(real), torch.randn_like(real)
    sketch[500:] = torch.nan
    made = drawn(network, noise, sketch=sketch)
    pictures = real[:500].mean(2)
    errors = (network.gaussian.with_errors(sketch, torch.randn(1000, SKETCHED_COMPONENTS)) - sketch)[
        :500, :-1, 0
    ]
    torch.testing.assert_close((made[:500].mean(2) - pictures).std(0), errors.std(0), atol=0, rtol=0.2)
    assert 0.1 < errors.std() / pictures.std(0).mean() < 0.5
    assert made[:500].diff(dim=2).std().item() == pytest.approx(0.3, rel=0.08)
    torch.testing.assert_close(made[500:], drawn(network, noise[500:]))


@pytest.mark.parametrize("t", [1.0, 0.6])
def test_an_edit_keeps_the_mean_picture_until_its_own_noise_rises_and_draws_the_motion_anew(t):
    network, real = untrained(), drifting(1000)
    prior, noise = network.prior(real, None, None), torch.randn_like(real)
    field = MeanFlow(FlowSettings()).field(network, {"labels": torch.zeros(len(real), 0)})
    kept, half = (
        prior.unwhiten(integrate(field, with_picture_of(real, prior, noise, t, level), 1, "jump", t))
        for level in (0, 0.6)
    )

    def correlation(a, b):
        return torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1].item()

    torch.testing.assert_close(kept.mean(2), real.mean(2), atol=1e-3, rtol=0)
    assert correlation(half.mean(2), real.mean(2)) == pytest.approx(0.8, abs=0.04)  # the root of 1 - 0.6²
    assert (correlation(kept.diff(dim=2), real.diff(dim=2)) > 0.1) == (t < 1)
