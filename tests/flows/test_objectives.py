import pytest
import torch
from torch import nn

from onetake.config.schema import FlowSettings
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.objectives import LinearFlow, MeanFlow, build_flow
from onetake.flows.samplers import integrate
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
    loss = build_flow(FlowSettings(type=kind)).loss(lambda z, t, h: x[: len(z)], FlowBatch(x), given)
    assert loss.error.max() < 1e-9


def test_the_derivative_is_taken_without_gradients_and_on_jumping_rows_only():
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
    flow, time = LinearFlow(FlowSettings()), (torch.tensor([0.5]), torch.zeros(1))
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


class Mlp(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.step, self.first = StepEmbedding(width), Linear(2, width)
        layers = [layer for out in (width, width, 2) for layer in (nn.SiLU(), Linear(width, out))]
        self.rest = nn.Sequential(*layers)

    def forward(self, z, t, h):
        return self.rest(self.first(z) + self.step(t, h, z.new_zeros(())))


@pytest.mark.parametrize(("kind", "steps", "solver"), [("linear", 24, "midpoint"), ("mean", 1, "jump")])
def test_a_gaussian_mixture_is_learned_with_its_weights_and_spreads(kind, steps, solver):
    torch.manual_seed(0)
    means, spreads, share = torch.tensor([[-1.5, 0], [1.5, 0.5]]), torch.tensor([0.25, 0.5]), 0.7
    # In two dimensions a row's error is too noisy to weigh it by: that would seek modes.
    times = {"time_mean": 0, "time_std": 2, "instant_share": 0.25}
    flow = build_flow(FlowSettings(type=kind, tangent="sample", **times, **PLAIN))
    # At a higher rate MeanFlow's training is chaotic, and its outcome depends on the processor's rounding.
    updates, rate = {"linear": (2000, 2e-3), "mean": (5000, 7e-4)}[kind]
    network = Mlp()
    optimizer = torch.optim.Adam(network.parameters(), rate, (0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)
    for _ in range(updates):
        component = (torch.rand(256) < share).long()
        x = means[component] + spreads[component, None] * torch.randn(256, 2)
        given = flow.draw(torch.randn_like(x), torch.rand(256, flow.UNIFORMS))
        flow.loss(network, FlowBatch(x), given).total.mean().backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    ones = torch.ones(4000)
    with torch.no_grad():
        made = integrate(lambda z, t, h: network(z, ones * t, ones * h), torch.randn(4000, 2), steps, solver)
    # One smooth pass leaves a few points between the modes. They are counted apart from the spreads.
    between = (made[:, 0] + 0.4).abs() < 0.35
    assert between.float().mean() < 0.05
    made = made[~between]
    right = made[:, 0] > -0.4
    assert right.float().mean() == pytest.approx(share, abs=0.04)
    for points, mean, spread in zip((made[~right], made[right]), means, spreads, strict=True):
        torch.testing.assert_close(points.mean(0), mean, atol=0.12, rtol=0)
        torch.testing.assert_close(points.std(0), spread.expand(2), atol=0, rtol=0.25)
