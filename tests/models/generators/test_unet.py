import copy
from functools import partial

import pytest
import torch
from diffusers import UNetSpatioTemporalConditionModel
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad

from onetake.echolvfm.unet import EchoLVFMUNet
from onetake.errors import ConfigError
from onetake.models.generators.unet import VideoUNet
from onetake.models.generators.unet.pieces import TOKENS_PER_PIECE

KINDS = [None, "mean", "linear"]


def build(echolvfm=None, **changes):
    torch.manual_seed(0)
    arguments = {
        "latent_channels": 2,
        "observed_channels": 3,
        "categories": [0],
        "widths": (64, 64) if echolvfm else (16, 32),
        "heads": (2, 2),
        "transformer_layers": (1, 1),
        "down_attention": (True, False),
        "up_attention": (False, True),
        "layers_per_block": 1,
    }
    kind = partial(EchoLVFMUNet, echolvfm=echolvfm, valid_channel=True) if echolvfm else VideoUNet
    network = kind(**arguments | changes)
    with torch.no_grad():  # zeros and ones would hide a missing term
        for parameter in network.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return network


def inputs(frames=3, height=6, width=5, dtype=torch.float32):
    torch.manual_seed(1)
    z, observed = (torch.randn(2, channels, frames, height, width, dtype=dtype) for channels in (2, 3))
    t, h, labels = (torch.tensor(x, dtype=dtype) for x in ([0.8, 0.4], [0.3, 0.1], [[0.5], [torch.nan]]))
    return (z, t, h), {"labels": labels, "observed": observed}


def error(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


def tangent(network, primals, directions, conditions):
    with torch.no_grad(), forward_ad.dual_level():
        duals = map(forward_ad.make_dual, primals, directions)
        return forward_ad.unpack_dual(network(*duals, **conditions)).tangent


def gradients(network, primals, conditions):
    network.zero_grad()
    network(*primals, **conditions).square().mean().backward()
    return {name: value.grad for name, value in network.named_parameters() if value.requires_grad}


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors.values()])


SHORT_SECOND_CLIP = torch.tensor([[True, True, True], [True, True, False]])


def test_outputs_and_gradients_are_those_of_diffusers():
    shape = {"widths": (32, 64, 64), "heads": (1, 2, 4), "transformer_layers": (1, 1, 2)}
    attends = {"down_attention": (True, False, True), "up_attention": (True, False, True)}
    ours = build("linear", **shape, **attends, layers_per_block=2, valid_channel=False)
    theirs = UNetSpatioTemporalConditionModel(
        in_channels=4,
        out_channels=2,
        down_block_types=[f"{kind}DownBlockSpatioTemporal" for kind in ("CrossAttn", "", "CrossAttn")],
        up_block_types=[f"{kind}UpBlockSpatioTemporal" for kind in ("CrossAttn", "", "CrossAttn")],
        block_out_channels=shape["widths"],
        num_attention_heads=shape["heads"],
        transformer_layers_per_block=shape["transformer_layers"],
        cross_attention_dim=1,
    )
    missing, extra = theirs.load_state_dict(ours.state_dict(), strict=False)
    assert {name.split(".")[0] for name in missing} == {"add_embedding"}
    assert {name.split(".")[0] for name in extra} == {"cond_t_embedding", "null_ehs"}
    for parameter in theirs.add_embedding.parameters():
        torch.nn.init.zeros_(parameter)

    (z, t, h), conditions = inputs(height=16, width=32)
    conditions["labels"] = torch.tensor([[0.5], [0.2]])
    joined = torch.cat([z, conditions["observed"][:, :2]], dim=1).transpose(1, 2)
    wanted = -theirs(joined, 1 - t, conditions["labels"][:, None], torch.zeros(2, 3)).sample.transpose(1, 2)
    wanted.square().mean().backward()

    with torch.no_grad():
        assert error(ours(z, t, h, **conditions), wanted) < 1e-5
    found = gradients(ours, (z, t, h), conditions)
    del found["null_ehs"]
    for name, gradient in found.items():
        torch.testing.assert_close(gradient, theirs.get_parameter(name).grad, rtol=1e-3, atol=2e-6, msg=name)


@pytest.mark.parametrize(("kind", "valid"), [(None, SHORT_SECOND_CLIP)] + [(kind, None) for kind in KINDS])
def test_tangent_is_the_finite_difference(kind, valid):
    network = build(kind)
    primals, conditions = inputs()
    conditions["valid"] = valid
    directions = (torch.randn_like(primals[0]), torch.ones(2), torch.ones(2))

    def moved(step):
        at = [primal + step * direction for primal, direction in zip(primals, directions, strict=True)]
        return network(*at, **conditions).detach()

    wanted = (moved(2e-3) - moved(-2e-3)) / 4e-3
    assert error(tangent(network, primals, directions, conditions), wanted) < 3e-3
    network.recompute_activations = True
    value, found = torch.func.jvp(lambda *at: network(*at, **conditions), primals, directions)
    assert error(found, wanted) < 3e-3
    assert error(value, moved(0)) < 1e-5


def test_tangent_of_time_alone():
    network = build()
    (z, t, h), conditions = inputs()
    found = torch.func.jvp(lambda t: network(z, t, h, **conditions), (t,), (torch.ones(2),))[1]
    wanted = (network(z, t + 2e-3, h, **conditions) - network(z, t - 2e-3, h, **conditions)) / 4e-3
    assert error(found, wanted) < 1e-2


@pytest.mark.parametrize(("kind", "valid"), [(None, None), (None, SHORT_SECOND_CLIP), ("mean", None)])
def test_bf16_autocast_stays_near_fp32(kind, valid):
    network = build(kind)
    primals, conditions = inputs()
    conditions["valid"] = valid
    directions = (torch.randn_like(primals[0]), torch.ones(2), torch.ones(2))

    def results():
        return (
            network(*primals, **conditions),
            tangent(network, primals, directions, conditions),
            flat(gradients(network, primals, conditions)),
        )

    exact = results()
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        rounded = results()
    for found, wanted in zip(rounded, exact, strict=True):
        assert found.dtype == torch.float32
        assert 1e-4 < error(found, wanted) < 0.08


@settings(max_examples=12)
@given(frames=st.integers(1, 3), padding=st.integers(1, 2), height=st.integers(1, 7), width=st.integers(1, 7))
def test_padding_changes_no_valid_frame_at_any_size(frames, padding, height, width):
    network = build()
    (z, t, h), conditions = inputs(frames + padding, height, width)
    z[:, :, frames:] = conditions["observed"][:, :, frames:] = torch.nan
    valid = (torch.arange(frames + padding) < frames).expand(2, -1)
    padded = network(z, t, h, **conditions, valid=valid)
    conditions["observed"] = conditions["observed"][:, :, :frames]
    alone = network(z[:, :, :frames], t, h, **conditions)
    assert alone.shape == (2, 2, frames, height, width)
    assert padded.isfinite().all()
    assert error(padded[:, :, :frames], alone) < 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_every_trainable_parameter_gets_a_gradient_with_or_without_recomputing(kind):
    network = build(kind)
    primals, conditions = inputs()
    conditions |= {"valid": SHORT_SECOND_CLIP, "guidance": None if kind else torch.tensor([2.0, 1.0])}
    kept = gradients(network, primals, conditions)
    assert [name for name, gradient in kept.items() if gradient is None or not gradient.any()] == []
    network.recompute_activations = True
    assert error(flat(gradients(network, primals, conditions)), flat(kept)) < 1e-6


def test_an_unknown_label_is_the_null_context():
    network = build("mean")
    primals, conditions = inputs()
    unknown = network(*primals, **conditions)
    conditions["labels"] = conditions["labels"].nan_to_num(network.null_ehs.item())
    assert torch.equal(network(*primals, **conditions), unknown)


@pytest.mark.parametrize("kind", KINDS)
def test_saving_keeps_outputs_and_what_is_trainable(kind, tmp_path):
    network = build(kind)
    network.save_pretrained(tmp_path)
    loaded = type(network).from_pretrained(tmp_path)
    primals, conditions = inputs()
    assert torch.equal(loaded(*primals, **conditions), network(*primals, **conditions))
    assert gradients(loaded, primals, conditions).keys() == gradients(network, primals, conditions).keys()


def test_adapters_on_linear_layers_take_effect():
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=2, target_modules=["to_q", "proj", "net.2"], init_lora_weights=False)
    adapted = get_peft_model(build(), config)
    merged = copy.deepcopy(adapted).merge_and_unload()
    primals, conditions = inputs()
    assert error(adapted(*primals, **conditions), merged(*primals, **conditions)) < 1e-5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heads": (2,)}, "one entry for each level"),
        ({"widths": (16, 30)}, "multiple of 4"),
        ({"heads": (2, 3)}, "3 heads"),
        ({"echolvfm": "mean", "widths": (16, 32)}, "multiple of 32"),
        ({"echolvfm": "mean", "categories": [0, 3]}, "exactly one condition"),
    ],
)
def test_impossible_shapes_are_refused(changes, message):
    with pytest.raises(ConfigError, match=message):
        build(**changes)


def test_an_imported_network_refuses_guidance():
    primals, conditions = inputs()
    with pytest.raises(ConfigError, match="guidance"):
        build("mean")(*primals, **conditions, guidance=torch.ones(2))


@pytest.mark.parametrize("valid", [None, torch.arange(11) < torch.tensor([[11], [7]])])
def test_a_clip_run_in_pieces_gives_what_it_gives_whole(valid):
    network = build(up_attention=(False, False))
    primals, conditions = inputs(frames=11, height=21, width=20)
    assert TOKENS_PER_PIECE < 2 * 11 * 21 * 20
    conditions["valid"] = valid
    directions = (torch.randn_like(primals[0]), torch.ones(2), torch.ones(2))
    whole, whole_tangent = torch.func.jvp(lambda *at: network(*at, **conditions), primals, directions)
    with torch.no_grad():
        assert error(network(*primals, **conditions), whole) < 1e-5
    assert error(tangent(network, primals, directions, conditions), whole_tangent) < 1e-5
