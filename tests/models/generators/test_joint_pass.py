"""The pass that gives MeanFlow its prediction and its derivative at once, against the two passes."""

import weakref

import pytest
import torch

from onetake.config.schema import FlowSettings
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.objectives import MeanFlow
from onetake.system.hardware import autocast
from tests.models.generators.test_backbones import inputs, network


def loss_of(net, h, joint, dtype=torch.float32, padded=True):
    x, t, _, conditions = inputs()
    if not padded:
        del conditions["valid"]
    draws = Draws.of(torch.randn_like(x), t, torch.tensor(h))
    with autocast(x.device, dtype):
        return MeanFlow(FlowSettings()).loss(net, FlowBatch(x, conditions), draws, joint=joint)


@pytest.mark.parametrize("h", [[0.5, 0.1], [0.0, 0.1], [0.5, 0.0]])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_errors_and_gradients_are_those_of_two_passes(h, dtype, tolerance):
    net = network(type="unet")

    def results(joint):
        loss = loss_of(net, h, joint, dtype)
        gradients = torch.autograd.grad(loss.total.mean(), list(net.parameters()))
        return loss.error, torch.cat([gradient.flatten() for gradient in gradients])

    joint = net.joint_pass(net)
    assert joint is not None
    for found, wanted in zip(results(joint), results(None), strict=True):
        assert (found - wanted).norm() < tolerance * wanted.norm()


def test_the_graph_keeps_nothing_for_the_tangent():
    net = network(type="unet")
    weights = {weight.data_ptr() for weight in net.parameters()}

    def kept_bytes(joint):
        saved = weakref.WeakSet()

        def pack(tensor):
            saved.add(held := tensor.detach())
            return held

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda held: held):
            loss = loss_of(net, [0.5, 0.1], joint, padded=False)
        assert loss.total.requires_grad
        storages = {each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in saved}
        return sum(size for address, size in storages.items() if address not in weights)

    two_passes = kept_bytes(None)
    assert kept_bytes(net.joint_pass(net)) < 1.05 * two_passes
    assert kept_bytes(net) > 1.5 * two_passes


def test_recomputing_networks_and_the_transformer_keep_to_two_passes():
    for net in (network(type="unet", recompute_activations=True), network(type="convnet")):
        assert net.joint_pass(net) is None
