import pytest
import torch
import yaml
from diffusers import AutoencoderKL
from omegaconf import OmegaConf
from safetensors.torch import save_file
from torch import nn

from onetake.echolvfm import (
    LinearFlow,
    RMMFlow,
    UNet3D,
    load_flow,
    load_model,
    load_model_from_hub,
    load_vae_processor,
)
from onetake.echolvfm.translate import flow_settings, unet_from_weights
from onetake.errors import ConfigError, ModelError

BLOCKS = {
    "down_block_types": ["DownBlockSpatioTemporal"],
    "up_block_types": ["UpBlockSpatioTemporal"],
    "block_out_channels": [32],
    "num_attention_heads": 2,
    "layers_per_block": 1,
    "cross_attention_dim": 1,
}
SIZES = {"sample_size": 6, "in_channels": 4, "out_channels": 2, "num_frames": 3}
CLIP = {"x": torch.zeros(2, 3, 6, 6), "cond_image": torch.zeros(2, 3, 6, 6)}
CONTEXT = torch.tensor([0.3, 0.6]).view(2, 1, 1)


def config(flow_type="mean", **sections):
    return {
        "model": {"type": "UNet", "init": SIZES, "kwargs": BLOCKS},
        "flow": {"type": flow_type},
    } | sections


class ContextModel(nn.Module):
    """Predicts its context everywhere, so that losses and samples have a closed form."""

    def forward(self, x, timestep, encoder_hidden_states, cond_image, cond_t=None):
        return 0 * x + encoder_hidden_states[..., None, None]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("wrap", [dict, OmegaConf.create])
@pytest.mark.parametrize(("flow_type", "flow_class"), [("mean", RMMFlow), ("linear", LinearFlow)])
def test_a_config_gives_a_flow_that_trains_and_remembers_its_shape(wrap, flow_type, flow_class):
    cfg = wrap(config(flow_type, dataset={"path": "${paths.gone}"}, trainer={"uncond_prob": 1.0}))
    flow = load_flow(cfg, load_model(cfg, CLIP, "cpu"))
    assert type(flow) is flow_class
    assert {key.split(".")[0] for key in flow.state_dict()} == {"model", "null_ehs"}
    x, cond_image = torch.randn(2, 2, 2, 3, 6, 6)
    with pytest.raises(ConfigError, match="data_shape"):
        flow.sample(CONTEXT, cond_image=cond_image)

    loss = flow(x, CONTEXT, cond_image=cond_image)
    if flow_class is RMMFlow:
        assert set(loss) == {"loss", "flow_loss"}
        loss = loss["loss"]
    loss.backward()
    assert flow.null_ehs.grad.item() != 0
    assert flow.sample(CONTEXT, cond_image=cond_image, batch_size=2, steps=2).shape == x.shape


def test_times_may_be_numbers():
    model, (x, cond_image) = UNet3D(**SIZES, **BLOCKS), torch.randn(2, 2, 2, 3, 6, 6)
    wanted = model(x, torch.ones(2), CONTEXT, cond_image, cond_t=torch.full((2,), 0.5))
    assert torch.equal(model(x, 1, CONTEXT, cond_image, cond_t=0.5), wanted)
    with pytest.raises(ConfigError, match="must join"):
        model(x, 1, CONTEXT, cond_image[:, :1])
    with pytest.raises(ConfigError, match="encoder_hidden_states"):
        model(x, 1, CONTEXT.expand(2, 2, 1), cond_image)


def test_the_linear_loss_regresses_on_data_minus_noise_where_counted():
    x, noise = torch.randn(2, 2, 1, 3, 2, 2)
    loss = LinearFlow(ContextModel())(x, CONTEXT, noise=noise, loss_mask=torch.tensor([[1.0, 1, 0]] * 2))
    torch.testing.assert_close(loss, (CONTEXT[..., None, None] - (x - noise))[:, :, :2].square().mean())


def test_linear_guidance_and_clipping():
    noise = torch.full((2, 1, 1, 1, 1), 5.0)

    def sample(guidance_scale=1, **kwargs):
        flow = LinearFlow(ContextModel(), **kwargs)
        if flow.null_ehs is not None:
            nn.init.constant_(flow.null_ehs, 0.1)
        return flow.sample(CONTEXT, noise=noise, steps=3, guidance_scale=guidance_scale).flatten().tolist()

    assert sample() == pytest.approx([5.3, 5.6])
    assert sample(guidance_scale=3, uncond_prob=0.1) == pytest.approx([5.7, 6.6])
    assert sample(clip_flow_values=(0, 0.4)) == pytest.approx([5.3, 5.4])
    assert sample(clip_values=(-1, 1)) == pytest.approx([1.15, 1.3])
    assert (noise == 5).all()
    with pytest.raises(ConfigError, match="null_ehs"):
        sample(guidance_scale=3)


def test_w_blends_the_unconditional_prediction_into_the_target():
    flow = RMMFlow(ContextModel(), uncond_prob=1e-9, w=0.25, use_adaptive_loss_weight=False)
    nn.init.constant_(flow.null_ehs, 0.1)
    x, noise = torch.randn(2, 2, 1, 3, 2, 2)
    wanted = (CONTEXT[..., None, None] - (0.25 * (noise - x) + 0.75 * 0.1)).square().mean()
    torch.testing.assert_close(flow(x, CONTEXT, noise=noise)["loss"], wanted)


def test_a_hub_folder_brings_its_null_context_and_loads_strictly(tmp_path):
    weights = LinearFlow(UNet3D(**SIZES, **BLOCKS)).state_dict() | {"null_ehs": torch.full((1, 1), 0.25)}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config("linear")))
    with pytest.raises(ModelError, match="There is no"):
        load_model_from_hub(tmp_path, None, "cpu")
    save_file(weights, tmp_path / "model.safetensors")
    assert load_model_from_hub(str(tmp_path), None, "cpu").null_ehs.item() == 0.25

    del weights["model.conv_in.bias"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match=r"1 missing, such as model\.conv_in\.bias"):
        load_model_from_hub(tmp_path, None, "cpu")
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="damaged"):
        load_model_from_hub(tmp_path, None, "cpu")


def test_a_hub_id_fetches_only_its_subfolder(tmp_path, monkeypatch):
    (folder := tmp_path / "linear").mkdir()
    (folder / "config.yaml").write_text(yaml.safe_dump(config("linear")))
    save_file(LinearFlow(UNet3D(**SIZES, **BLOCKS)).state_dict(), folder / "model.safetensors")

    def download(repo_id, revision, allow_patterns):
        assert (repo_id, revision) == ("owner/weights", "v1")
        assert all(pattern.startswith("linear/") for pattern in allow_patterns)
        return tmp_path

    monkeypatch.setattr("onetake.pipeline.folder.snapshot_download", download)
    assert type(load_model_from_hub("owner/weights", "linear", "cpu", revision="v1")) is LinearFlow
    with pytest.raises(ModelError, match="Name the subfolder"):
        load_model_from_hub(tmp_path, None, "cpu")


def test_channel_counts_come_from_the_weights():
    def translated(in_channels):
        weights = UNet3D(in_channels=in_channels, out_channels=2, **BLOCKS).state_dict()
        return unet_from_weights(BLOCKS, weights, "mean", null_ehs=torch.ones(1, 1))

    assert [translated(count).config.valid_channel for count in (4, 5)] == [False, True]
    assert translated(4).null_ehs.item() == 1
    with pytest.raises(ModelError, match="takes 7 channels"):
        translated(7)


def test_the_vae_comes_with_a_processor_of_its_scale(tmp_path):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    saved = AutoencoderKL(**blocks, block_out_channels=[4] * 3, norm_num_groups=2)
    saved.save_pretrained(tmp_path / "small")
    vae, processor = load_vae_processor({"vae": {"repo_id": tmp_path, "subfolder": "small"}}, "cpu")
    assert not vae.training
    assert torch.equal(vae.encoder.conv_in.weight, saved.encoder.conv_in.weight)
    assert processor.config.vae_scale_factor == 4
    with pytest.raises(ModelError, match=r"vae\.subfolder"):
        load_vae_processor({"vae": {"repo_id": tmp_path}}, "cpu")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: load_model({"model": {"type": "dit"}}, CLIP, "cpu"), "Unknown model type"),
        (lambda: load_model({}, CLIP, "cpu"), r"no model\.type"),
        (lambda: load_flow(config("curved"), ContextModel()), "Unknown flow type"),
        (lambda: flow_settings("mean", {"add_recon_los": True}), "Did you mean 'add_recon_loss'"),
        (lambda: UNet3D(**BLOCKS | {"cross_attention_dim": 8}), "cross_attention_dim"),
        (lambda: UNet3D(**BLOCKS | {"up_block_types": ["UpBlock3D"]}), "up_block_types"),
        (lambda: LinearFlow(ContextModel()).sample(CONTEXT, steps=1), "at least 2"),
    ],
)
def test_mistakes_are_value_errors_that_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
