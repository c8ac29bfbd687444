"""Against what EchoLVFM's own code computed."""

import pytest
import torch
import yaml
from safetensors.torch import load_file

from onetake.config.schema import FlowSettings
from onetake.echolvfm import load_model_from_hub
from onetake.echolvfm.translate import flow_settings, unet_from_weights
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.objectives import build_flow
from onetake.flows.samplers import integrate

GRADIENTS = ["conv_in.weight", "conv_out.weight", "cond_t_embedding.linear_1.weight"]
SAMPLES = [
    ("mean", "mean_sample_1_step"),
    ("mean", "mean_sample_4_steps"),
    ("linear", "linear_sample_5_steps"),
]


@pytest.fixture(scope="module")
def expected(shared):
    return load_file(shared / "echolvfm/expected.safetensors")


def assert_near(found, wanted, tolerance=1e-4):
    assert found.shape == wanted.shape
    assert (found - wanted).abs().max() <= tolerance * wanted.abs().max()


def imported(shared, kind, expected):
    """The network and flow that the commands use, and the conditions in their layout."""
    folder = shared / "echolvfm" / kind
    config = yaml.safe_load((folder / "config.yaml").read_text())
    weights = {
        key.removeprefix("model."): value for key, value in load_file(folder / "model.safetensors").items()
    }
    network = unet_from_weights(config["model"]["kwargs"], weights, kind)
    flow = build_flow(FlowSettings(**flow_settings(kind, config["flow"]["kwargs"])))
    latents, real = expected["cond_image"].split([4, 1], dim=1)
    conditions = {
        "labels": expected["encoder_hidden_states"][:, 0],
        "observed": torch.cat([latents, torch.rand_like(real)], dim=1),  # the mask must go unread
        "valid": real[:, 0, :, 0, 0].bool(),
    }
    return network, flow, conditions


def test_network_and_derivative(shared, expected):
    model = load_model_from_hub(shared / "echolvfm", "mean", "cpu").model
    x, noise, t = expected["x"], expected["noise"], expected["t"]
    z, h = torch.lerp(x, noise, t.view(-1, 1, 1, 1, 1)), t - expected["r"]

    def network(z, t, h):
        return model(z, t, expected["encoder_hidden_states"], expected["cond_image"], cond_t=h)

    assert_near(network(z, t, h), expected["u"])
    with torch.no_grad():
        assert_near(network(z, t, None), expected["u_without_cond_t"])
        _, change = torch.func.jvp(network, (z, t, h), (noise - x, torch.ones(2), torch.ones(2)))
    assert_near(change, expected["du_dt"])


def test_losses_and_gradients(shared, expected):
    flow = load_model_from_hub(shared / "echolvfm", "mean", "cpu")
    given = {
        name: expected[name] for name in ("x", "encoder_hidden_states", "cond_image", "noise", "loss_mask")
    }
    terms = flow(**given, times=(expected["t"], expected["r"]))
    assert set(terms) == {"loss", "flow_loss", "recon_loss"}
    for name, value in terms.items():
        assert_near(value, expected[name])
    terms["loss"].backward()
    for name in GRADIENTS:
        assert_near(flow.model.get_parameter(name).grad, expected[f"grad.{name}"], 1e-3)


@pytest.mark.parametrize(("kind", "key"), SAMPLES)
def test_samples(shared, expected, kind, key):
    flow = load_model_from_hub(shared / "echolvfm", kind, "cpu")
    assert not flow.training
    given = {name: expected[name] for name in ("encoder_hidden_states", "cond_image", "noise")}
    assert_near(flow.sample(**given, batch_size=2, steps=int(key.split("_")[2])), expected[key])


def test_loss_and_gradients_in_our_own_terms(shared, expected):
    network, flow, conditions = imported(shared, "mean", expected)
    batch = FlowBatch(
        expected["x"], conditions, loss_mask=expected["loss_mask"].bool()[:, None, :, None, None]
    )
    draws = Draws.of(expected["noise"], expected["t"], expected["t"] - expected["r"])
    loss = flow.loss(network, batch, draws).total.mean()
    assert_near(loss, expected["loss"])
    loss.backward()
    for name in GRADIENTS:
        assert_near(network.get_parameter(name).grad, expected[f"grad.{name}"], 1e-3)


@torch.no_grad()
def test_linear_sample_in_our_own_terms(shared, expected):
    network, flow, conditions = imported(shared, "linear", expected)

    def velocity(z, t, h):
        return flow.velocity(network, z, t * torch.ones(2), h * torch.ones(2), conditions)

    assert_near(integrate(velocity, expected["noise"], 4, "midpoint"), expected["linear_sample_5_steps"])
