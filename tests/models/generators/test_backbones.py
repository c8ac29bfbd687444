import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dct

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.objectives import MeanFlow
from onetake.models.generators import InputShape, build_generator
from onetake.models.generators.gaussian import cosine_modes
from onetake.models.generators.sketcher import sketch_of
from onetake.system.hardware import autocast

EITHER = pytest.mark.parametrize("backbone", ["convnet", "folded_convnet", "transformer"])


def network(dtype=torch.float32, **settings):
    """With random weights throughout, since the real start has zeros that would hide faults."""
    torch.manual_seed(0)
    built = build_generator(
        ModelSettings(**{"width": 64, "retired": {"gated": 1, "grain": 1, "patch": 2}} | settings),
        FlowSettings(output="velocity" if settings["type"] == "convnet" else "clean"),
        InputShape(3, 4, [0, 2]),
    ).to(dtype)
    if built.HAS_GAUSSIAN:
        built.add_gaussian((4, 5, 6))
        built.gaussian.fit(torch.randn(50, 3, 4, 5, 6).cumsum(2))
    for weight in built.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return built


def inputs(frames=4, height=5, width=6):
    torch.manual_seed(1)
    conditions = {
        "labels": torch.tensor([[0.3, 1], [torch.nan, torch.nan]]),
        "observed": torch.randn(2, 4, frames, height, width),
        "valid": torch.arange(frames) < torch.tensor([[frames], [max(frames - 2, 1)]]),
        "guidance": torch.tensor([2.0, 1.0]),
    }
    return (
        torch.randn(2, 3, frames, height, width),
        torch.tensor([0.7, 0.4]),
        torch.tensor([0.5, 0.1]),
        conditions,
    )


@pytest.mark.parametrize("output", ["clean", "velocity"])
@pytest.mark.parametrize("backbone", ["convnet", "folded_convnet", "unet"])
@torch.no_grad()
def test_the_tangent_agrees_with_finite_differences(output, backbone):
    net, flow, (z, t, h, conditions) = network(type=backbone), MeanFlow(FlowSettings(output=output)), inputs()
    along, step = torch.randn_like(z), 2e-3
    ahead, behind = (flow.velocity(net, z + d * along, t + d, h + d, conditions) for d in (step, -step))
    difference = (ahead - behind) / (2 * step)
    error = flow.velocity_and_derivative(net, z, t, h, along, conditions)[1] - difference
    assert error.norm() / difference.norm() < 2e-3


@EITHER
@torch.no_grad()
def test_padding_changes_no_valid_frame_and_no_valid_tangent(backbone):
    net, flow, (z, t, h, conditions) = network(type=backbone), MeanFlow(FlowSettings()), inputs()
    z[1, :, 2:] = 50
    alone = {name: value[1:] for name, value in conditions.items() if name != "valid"}
    alone["observed"] = alone["observed"][:, :, :2]
    short = (z[1:, :, :2], t[1:], h[1:])
    torch.testing.assert_close(net(z, t, h, **conditions)[1:, :, :2], net(*short, **alone))
    padded_tangent = flow.velocity_and_derivative(net, z, t, h, z, conditions)[1][1:, :, :2]
    torch.testing.assert_close(
        padded_tangent, flow.velocity_and_derivative(net, *short, short[0], alone)[1], atol=1e-4, rtol=1e-4
    )


@EITHER
@given(st.integers(1, 6), st.integers(1, 9), st.integers(1, 9))
def test_any_frame_count_and_aspect_ratio_keeps_its_shape(backbone, frames, height, width):
    z, t, h, conditions = inputs(frames, height, width)
    assert network(width=32, type=backbone)(z, t, h, **conditions).shape == z.shape


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@EITHER
def test_every_parameter_gets_a_gradient_after_the_target_pass(backbone, dtype):
    net, (z, t, h, conditions) = network(type=backbone), inputs()
    if net.HAS_GAUSSIAN:
        conditions["sketch"] = sketch_of(z)
    with autocast(z.device, dtype):
        loss = MeanFlow(FlowSettings()).loss(
            net, FlowBatch(z, conditions), Draws.of(torch.randn_like(z), t, h)
        )
    loss.total.sum().backward()
    assert [
        name for name, weight in net.named_parameters() if weight.grad is None or not weight.grad.any()
    ] == []


@EITHER
def test_recomputing_activations_gives_the_same_gradients(backbone):
    z, t, h, conditions = inputs()
    nets = [network(type=backbone, recompute_activations=recompute) for recompute in (False, True)]
    for net in nets:
        net(z, t, h, **conditions).square().sum().backward()
    torch.testing.assert_close(*([weight.grad for weight in net.parameters()] for net in nets))


def test_the_modes_are_the_cosine_transform_of_each_rows_own_frames():
    modes = cosine_modes(torch.arange(5) < torch.tensor([[5], [3]]), 4)
    for found, length in zip(modes, (5, 3), strict=True):
        expected = torch.zeros(5, 5)
        expected[:length, :length] = torch.tensor(dct(torch.eye(length).numpy(), norm="ortho", axis=0))
        torch.testing.assert_close(found, expected[:4])
