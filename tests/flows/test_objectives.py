import pytest
import torch
from torch import nn

from onetake.config.schema import FlowSettings
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.objectives import WEAK_SPREAD, FlowMatching, MeanFlow, build_flow
from onetake.flows.samplers import integrate
from onetake.models.generators.convnet import TIME_SCALE
from onetake.models.generators.embeddings import StepEmbedding
from onetake.models.tangent import Linear

PLAIN = {"output": "velocity", "weight_power": 0, "label_dropout": 0, "motion_weight": 0}


def draws(t, h, seed=0, **more):
    noise = torch.randn(len(t), 3, generator=torch.Generator().manual_seed(seed))
    return Draws.of(noise, torch.tensor(t), torch.tensor(h), **more)


def polynomial(z, t, h, labels=None, guidance=None):
    shift = 0 if labels is None else labels.nan_to_num(-1.0)
    return z**2 * t[:, None] + h[:, None] ** 2 + shift


@pytest.mark.parametrize("tangent", ["sample", "predicted"])
def test_the_target_is_the_formula(tangent):
    x, given = torch.tensor([[0.5, -1, 2]] * 2), draws([0.8, 0.4], [0.3, 0.0])
    t, h = given.t[:, None], given.h[:, None]
    z, v = (1 - t) * x + t * given.noise, given.noise - x
    along = v if tangent == "sample" else z**2 * t
    target = v - h * (2 * z * t * along + z**2 + 2 * h)
    loss = MeanFlow(FlowSettings(tangent=tangent, **PLAIN)).loss(polynomial, FlowBatch(x), given)
    torch.testing.assert_close(loss.error, (z**2 * t + h**2 - target).square().mean(1))


def test_guidance_is_trained_into_labelled_rows_only():
    x, labels = torch.zeros(2, 3), torch.tensor([[2.0], [2.0]])
    given = draws(
        [0.5, 0.5], [0.0, 0.0], dropped=torch.tensor([False, True]), guidance=torch.tensor([4.0, 1.0])
    )
    flow = MeanFlow(FlowSettings(max_guidance=8, **PLAIN))
    loss = flow.loss(polynomial, FlowBatch(x, {"labels": labels}, {"labels": labels * torch.nan}), given)
    u = (given.noise / 2) ** 2 / 2 + torch.tensor([[2.0], [-1.0]])
    target = given.noise + torch.tensor([[(1 - 1 / 4) * (2 - -1)], [0]])
    torch.testing.assert_close(loss.error, (u - target).square().mean(1))


@pytest.mark.parametrize("kind", ["mean", "linear"])
def test_predicting_a_lone_data_point_has_no_error(kind):
    x = torch.tensor([[1.0, -2, 3]] * 3)
    given = draws([0.9, 0.5, 0.01], [0.9, 0.2, 0.0] if kind == "mean" else [0.0] * 3)
    flow = build_flow(FlowSettings(type=kind, output="clean"))
    loss = flow.loss(lambda z, t, h: x[: len(z)], FlowBatch(x), given)
    assert loss.error.max() < 1e-9


def test_the_derivative_is_taken_without_gradients_and_only_where_h_is_above_0():
    calls = []

    def network(z, t, h):
        calls.append((len(z), torch.is_grad_enabled()))
        return polynomial(z, t, h)

    flow = MeanFlow(FlowSettings(tangent="sample", **PLAIN))
    flow.loss(network, FlowBatch(torch.ones(4, 3)), draws([0.5] * 4, [0, 0.1, 0, 0]))
    assert calls == [(1, False), (4, True)]


def test_uncounted_frames_do_not_reach_the_loss():
    generator = torch.Generator().manual_seed(0)
    x, noise = torch.randn(2, 1, 2, 4, 3, 3, generator=generator)
    flow, time = FlowMatching(FlowSettings()), (torch.tensor([0.5]), torch.zeros(1))
    short = flow.loss(lambda z, t, h: z, FlowBatch(x[:, :, :3]), Draws.of(noise[:, :, :3], *time))
    x[:, :, 3] = 1e3
    counted = (torch.arange(4) < 3)[:, None, None]
    padded = flow.loss(lambda z, t, h: z, FlowBatch(x, loss_mask=counted), Draws.of(noise, *time))
    torch.testing.assert_close(padded.total, short.total)


def test_draws_follow_their_settings_row_by_row():
    settings = FlowSettings(time_mean=-0.4, time_std=1, instant_share=0.75, max_guidance=8)
    uniforms = torch.rand(40_000, MeanFlow.UNIFORMS, generator=torch.Generator().manual_seed(0))
    given = MeanFlow(settings).draw(torch.zeros(len(uniforms), 1), uniforms)
    assert (given.h == 0).float().mean() == pytest.approx(0.75, abs=0.01)
    assert given.dropped.float().mean() == pytest.approx(0.1, abs=0.01)
    assert given.t.logit().mean() == pytest.approx(
        -0.4 + torch.pi**-0.5, abs=0.02
    )  # the larger of two normals
    assert given.guidance[~given.dropped].median() == pytest.approx(8**0.5, rel=0.03)
    assert (given.h <= given.t).all()


def test_a_huge_derivative_is_cut_to_a_few_times_the_velocity():
    def steep(z, t, h):
        return 1e6 * (t[:, None] - 0.5) + 0 * z

    flow = MeanFlow(FlowSettings(tangent="sample", derivative_limit=3, **PLAIN))
    given = Draws.of(torch.ones(1, 3), torch.tensor([0.5]), torch.tensor([0.5]))
    assert flow.loss(steep, FlowBatch(torch.zeros(1, 3)), given).error.item() == pytest.approx((3 - 1) ** 2)


class Mlp(nn.Module):
    """With a learned skip from input to output, as the default backbone has."""

    def __init__(self, numbers, width=64):
        super().__init__()
        self.step, self.first = StepEmbedding(width), Linear(numbers, width)
        layers = [layer for out in (width, width, numbers + 1) for layer in (nn.SiLU(), Linear(width, out))]
        self.rest = nn.Sequential(*layers)

    def forward(self, z, t, h):
        out = self.rest(self.first(z) + self.step(TIME_SCALE * t, TIME_SCALE * h, z.new_zeros(())))
        return out[:, 1:] + out[:, :1] * z


def fit(network, updates, rate, loss):
    optimizer = torch.optim.Adam(network.parameters(), rate, (0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)
    for _ in range(updates):
        loss().mean().backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("kind", ["linear", "mean"])
def test_the_defaults_learn_a_gaussian_mixture_with_its_weights_and_spreads(kind):
    """In many dimensions, as latents have. In two, weighing each row by its own error would seek modes."""
    torch.manual_seed(0)
    numbers, share, spreads = 48, 0.7, torch.tensor([0.5, 0.8])
    means = torch.tensor([[-0.5], [0.5]]) * torch.randn(numbers).sign()
    flow, network = build_flow(FlowSettings(type=kind)), Mlp(numbers)

    def real(count):
        component = (torch.rand(count) < share).long()
        return means[component] + spreads[component, None] * torch.randn(count, numbers)

    def sample(count):
        noise = torch.randn(count, numbers)
        return integrate(flow.field(network, {}), noise, flow.DEFAULT_STEPS, flow.SOLVERS[0])

    def flow_loss():
        given = flow.draw(torch.randn(128, numbers), torch.rand(128, flow.UNIFORMS))
        return flow.loss(network, FlowBatch(real(128)), given).total

    fit(network, 2000, 3e-3, flow_loss)

    with torch.no_grad():
        made = sample(4000)
    component = torch.cdist(made, means).argmin(1)
    assert component.float().mean() == pytest.approx(share, abs=0.04)
    for index, (mean, spread) in enumerate(zip(means, spreads, strict=True)):
        torch.testing.assert_close(made[component == index].mean(0), mean, atol=0.12, rtol=0)
        torch.testing.assert_close(made[component == index].std(0), spread.expand(numbers), atol=0, rtol=0.25)


@pytest.mark.parametrize("t", [0.0, 0.01, 0.4, 1.0])
def test_a_silent_preconditioned_network_gives_the_velocity_of_gaussian_latents(t):
    x, noise = torch.randn(2, 1, 400_000, generator=torch.Generator().manual_seed(0))
    x = WEAK_SPREAD * x
    z, flow = x.lerp(noise, t), FlowMatching(FlowSettings(output="preconditioned"))
    regressed = ((noise - x) * z).mean() / z.square().mean()
    torch.testing.assert_close(
        flow.field(lambda z, t, h: 0 * z, {})(z, t, 0), regressed * z, atol=0.03, rtol=0
    )


def test_a_preconditioned_output_is_the_clip_in_one_step_and_its_error_stays_bounded():
    z, out = torch.randn(2, 1, 3, generator=torch.Generator().manual_seed(0))
    flow = MeanFlow(FlowSettings(output="preconditioned"))
    u, off = (flow.field(lambda z, t, h, by=by: out + by, {}) for by in (0, 0.1))
    torch.testing.assert_close(integrate(u, z, 1, "jump"), out)
    assert (u(z, 0.001, 0) - off(z, 0.001, 0)).abs().max() < 0.2
