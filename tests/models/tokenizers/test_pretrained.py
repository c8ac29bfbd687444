import json
import shutil
from functools import cache

import diffusers
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from onetake.errors import DataError, ModelError
from onetake.models.tokenizers.pretrained import PretrainedTokenizer, load_pretrained_vae, wrap_vae

MEAN, STD = [0.1, -0.2, 0.3, 0.4], [0.5, 1.5, 2.0, 0.8]
IMAGE = {
    "block_out_channels": (4, 4),
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
    "norm_num_groups": 2,
    "scaling_factor": 0.3,
}
WAN = {"base_dim": 4, "z_dim": 4, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1}
WAN |= {"latents_mean": MEAN, "latents_std": STD}
LTX = {
    "latent_channels": 4,
    "block_out_channels": (8,) * 4,
    "decoder_block_out_channels": (8,) * 4,
    "layers_per_block": (1,) * 5,
    "decoder_layers_per_block": (1,) * 5,
    "patch_size": 1,
    "scaling_factor": 0.7,
}
COSMOS = {
    "latent_channels": 4,
    "encoder_block_out_channels": (8,) * 4,
    "decode_block_out_channels": (8,) * 4,
    "num_layers": 1,
    "latents_mean": [i / 10 for i in range(8)],  # two latent frames for each channel
    "latents_std": [1 + i / 10 for i in range(8)],
}
KINDS = {
    "image": ("AutoencoderKL", IMAGE),
    "shifted": ("AutoencoderKL", IMAGE | {"shift_factor": 0.2}),
    "standardised": ("AutoencoderKL", IMAGE | {"latents_mean": MEAN, "latents_std": STD}),
    "wan": ("AutoencoderKLWan", WAN),
    "wan2.2": (
        "AutoencoderKLWan",
        WAN | {"is_residual": True, "patch_size": 2, "in_channels": 12, "out_channels": 12},
    ),
    "ltx": ("AutoencoderKLLTXVideo", LTX),
    "ltx0.9.5": (
        "AutoencoderKLLTXVideo",
        LTX
        | {
            "block_out_channels": (8, 16, 32, 64, 128),
            "down_block_types": ("LTXVideo095DownBlock3D",) * 4,
            "downsample_type": ("spatial", "temporal", "spatiotemporal", "spatiotemporal"),
            "spatio_temporal_scaling": (True,) * 4,
            "spatial_compression_ratio": 8,
            "temporal_compression_ratio": 8,
            "timestep_conditioning": True,
            "decoder_inject_noise": (True,) * 5,
        },
    ),
    "cosmos": ("AutoencoderKLCosmos", COSMOS),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
each_class = pytest.mark.parametrize("kind", ["image", "wan", "ltx", "cosmos"])


def build(kind, **changes):
    torch.manual_seed(0)
    name, config = KINDS[kind]
    vae = getattr(diffusers, name)(**config | changes).eval().requires_grad_(False)
    if kind.startswith("ltx"):
        vae.latents_mean, vae.latents_std = torch.tensor(MEAN), torch.tensor(STD)
        for key, parameter in vae.named_parameters():
            if "per_channel_scale" in key:  # the injected noise starts switched off
                parameter.fill_(0.1)
    return vae


small_vae = cache(build)


def clip(frames, height=16, width=16, channels=3, batch=1):
    generator = torch.Generator().manual_seed(1)
    return torch.rand(batch, channels, frames, height, width, generator=generator) * 2 - 1


def raw_latents(vae, video):
    if isinstance(vae, diffusers.AutoencoderKL):
        return torch.stack([vae.encode(frame).latent_dist.mode() for frame in video.unbind(2)], 2)
    return vae.encode(video).latent_dist.mode()


def pipeline_scaling(kind, latents):
    mean, std = torch.tensor([MEAN, STD]).view(2, 4, 1, 1, 1)
    if kind.startswith("ltx"):
        return diffusers.LTXPipeline._normalize_latents(latents, mean, std, 0.7)
    if kind == "cosmos":
        # The third latent frame is past the end of the table.
        mean = torch.tensor([[0, 1, 1], [2, 3, 3], [4, 5, 5], [6, 7, 7]]).view(4, 3, 1, 1) / 10
        return (latents - mean) * diffusers.EDMEulerScheduler().config.sigma_data / (1 + mean)
    return {
        "image": latents * 0.3,
        "shifted": (latents - 0.2) * 0.3,
        "standardised": (latents - mean) * 0.3 / std,
    }.get(kind, (latents - mean) / std)


@each_class
def test_every_length_round_trips(kind):
    tokenizer = wrap_vae(small_vae(kind))
    time, space = {"image": (1, 2), "wan": (4, 8)}.get(kind, (8, 8))
    assert (tokenizer.grid.time_factor, tokenizer.grid.space_factor) == (time, space)
    for frames in range(1, 19):
        video = clip(frames, 7, 16)
        latents = tokenizer.encode(video)
        assert latents.shape == (1, 4, tokenizer.grid.latent_frames(frames), 8 // space, 16 // space)
        assert tokenizer.decode(latents, frames, (7, 16)).shape == video.shape


@each_kind
def test_scaling_is_the_pipelines_and_decode_undoes_it(kind):
    vae, video = small_vae(kind), clip(17, batch=2)
    raw, scaled, unscaled = raw_latents(vae, video), wrap_vae(vae), wrap_vae(vae, scaled=False)
    assert_close(unscaled.encode(video), raw, atol=1e-4, rtol=0)
    assert_close(scaled.encode(video), pipeline_scaling(kind, raw), atol=1e-4, rtol=0)
    decoded = scaled.decode(pipeline_scaling(kind, raw))
    assert decoded.shape == video.shape
    assert_close(decoded, unscaled.decode(raw), atol=1e-4, rtol=0)


@each_kind
def test_later_frames_never_change_earlier_latents_and_the_last_one_counts(kind):
    tokenizer, video = wrap_vae(small_vae(kind)), clip(10)
    latents = tokenizer.encode(video)
    assert_close(tokenizer.encode(video[:, :, :9]), latents[:, :, :-1], atol=1e-4, rtol=0)
    video[:, :, -1] *= -1
    changed = tokenizer.encode(video)
    assert torch.equal(changed[:, :, :-1], latents[:, :, :-1])
    assert not torch.equal(changed[:, :, -1], latents[:, :, -1])


@pytest.mark.parametrize("kind", ["image", "ltx", "ltx0.9.5"])
def test_long_clips_are_worked_in_windows_that_equal_the_whole(kind):
    vae, image = small_vae(kind), kind == "image"
    tokenizer, video = wrap_vae(vae, scaled=False), clip(11 if image else 481, 8, 8, batch=1 + image)
    if image:
        tokenizer.family.pixels_per_call = 2 * 4 * 64
    sizes = {"encoder": [], "decoder": []}
    for name, seen in sizes.items():
        getattr(tokenizer.vae, name).register_forward_pre_hook(lambda _, x, s=seen: s.append(x[0].numel()))
    latents = tokenizer.encode(video)
    decoded = tokenizer.decode(latents)
    assert max(sizes["encoder"]) < video.numel() and max(sizes["decoder"]) < latents.numel()
    assert_close(latents, raw_latents(vae, video), atol=1e-5, rtol=0)
    if image:
        whole = torch.stack([vae.decode(frame).sample for frame in latents.unbind(2)], 2)
    else:
        whole = tokenizer.vae.decode(latents, torch.zeros(1)).sample
    assert_close(decoded, whole.clamp(-1, 1), atol=1e-4, rtol=0)


def test_grey_on_a_colour_vae_but_not_the_reverse():
    grey, colour = wrap_vae(small_vae("image"), channels=1), wrap_vae(small_vae("image"), channels=3)
    video = clip(2, channels=1)
    latents = grey.encode(video)
    assert grey.grid.channels == 1
    assert_close(latents, colour.encode(video.repeat(1, 3, 1, 1, 1)))
    assert_close(grey.decode(latents), colour.decode(latents).mean(1, keepdim=True))
    with pytest.raises(ModelError, match="data has 3 channels"):
        wrap_vae(build("image", in_channels=1, out_channels=1), channels=3)
    with pytest.raises(DataError, match=r"\(B, 4, T, H, W\)"):
        grey.decode(latents[:, :2])


@each_class
def test_half_precision_vaes_take_and_give_float32(kind):
    tokenizer = wrap_vae(build(kind).bfloat16())
    # The CPU has no half-precision avg_pool3d, which Cosmos's encoder needs.
    latents = torch.zeros(1, 4, 1, 2, 2) if kind == "cosmos" else tokenizer.encode(clip(1))
    assert latents.dtype == tokenizer.decode(latents).dtype == torch.float32


@each_kind
def test_a_saved_tokenizer_is_identical_and_needs_nothing_else(kind, tmp_path):
    small_vae(kind).save_pretrained(tmp_path / "pipeline" / "vae")
    load_pretrained_vae(str(tmp_path / "pipeline"), channels=1).save_pretrained(tmp_path / "first")
    shutil.rmtree(tmp_path / "pipeline")
    loaded = PretrainedTokenizer.from_pretrained(tmp_path / "first")
    original, video = wrap_vae(small_vae(kind), channels=1), clip(3, channels=1)
    latents = original.encode(video)
    assert_close(loaded.state_dict(), original.state_dict(), atol=0, rtol=0)
    # Weights mapped from a file are aligned differently, which can change a kernel's rounding.
    assert_close(loaded.encode(video), latents)
    assert_close(loaded.decode(latents), original.decode(latents))
    loaded.save_pretrained(tmp_path / "second")
    assert tmp_path.name not in (tmp_path / "second" / "config.json").read_text()


@pytest.mark.filterwarnings("ignore:The `local_dir_use_symlinks` argument")
def test_hub_ids_with_a_subfolder(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository, revision = tmp_path / "models--owner--name", "a" * 40
    for subfolder in ("vae", "more/small"):
        small_vae("image").save_pretrained(repository / "snapshots" / revision / subfolder)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    for location in ("owner/name", "owner/name/more/small"):
        latents = load_pretrained_vae(location, scaled=False).encode(clip(1))
        assert_close(latents, raw_latents(small_vae("image"), clip(1)))
    with pytest.raises(ModelError, match="check the id"):
        load_pretrained_vae("owner/other")


def test_pickled_weights_load_but_their_code_never_runs(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    small_vae("image").save_config(tmp_path)
    weights, path = small_vae("image").state_dict(), tmp_path / "diffusion_pytorch_model.bin"
    torch.save(weights | {"extra": Touch()}, path)
    with pytest.raises(ModelError, match="Cannot load the VAE"):
        load_pretrained_vae(str(tmp_path))
    assert not (tmp_path / "ran").exists()
    torch.save(weights, path)
    assert_close(load_pretrained_vae(str(tmp_path)).vae.state_dict(), weights)


def test_unusable_folders_are_explained(tmp_path):
    def refused(message, folder=tmp_path):
        with pytest.raises(ModelError, match=message):
            load_pretrained_vae(str(folder))

    refused("no folder", tmp_path / "absent")
    refused("Found no VAE")
    (tmp_path / "config.json").write_text("{")
    refused("Cannot read config.json")
    (tmp_path / "config.json").write_text(json.dumps({"_class_name": "VQModel"}))
    refused("VQModel.*AutoencoderKLWan")
    small_vae("image").save_pretrained(tmp_path)
    path = tmp_path / "diffusion_pytorch_model.safetensors"
    save_file(
        {key: value.clone() for key, value in load_file(path).items() if key != "quant_conv.bias"}, path
    )
    refused("lacks 1 of its weights")
    path.write_bytes(path.read_bytes()[:100])
    refused("Cannot load the VAE")


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("wan", {"temperal_downsample": [False, False, True]}, "lose frames"),
        ("wan", {"latents_mean": [0.0] * 3}, "latents_mean"),
        ("ltx", {"encoder_causal": False}, "not causal"),
        ("ltx", {"spatial_compression_ratio": 4}, "its config states"),
    ],
)
def test_vaes_that_break_the_interface_are_refused(kind, changes, message):
    with pytest.raises(ModelError, match=message):
        wrap_vae(build(kind, **changes)).encode(clip(1))
