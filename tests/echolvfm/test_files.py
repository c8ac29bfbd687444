"""EchoLVFM's files in Onetake's commands."""

import shutil

import pytest
import torch
import yaml
from diffusers import AutoencoderKL
from safetensors.torch import load_file

import onetake
from onetake.config.layers import Layers
from onetake.config.sample_options import SampleOptions
from onetake.config.tree import read_tree
from onetake.echolvfm.hydra_config import HydraConfig
from onetake.errors import ConfigError
from onetake.models.generators.observed import ObservedLayout
from onetake.run.folder.record import Record
from onetake.workflows.sample import sample
from tests.training.harness import last_state, logged


@pytest.fixture
def latents(shared):
    return shared / "data" / "camus_latents"


@pytest.fixture
def vae(tmp_path):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    AutoencoderKL(block_out_channels=[8] * 3, norm_num_groups=4, **blocks).save_pretrained(tmp_path / "vae")
    return tmp_path / "vae"


@pytest.fixture
def lightning_run(shared, tmp_path):
    source, run = shared / "echolvfm" / "mean", tmp_path / "lightning"
    (run / "checkpoints").mkdir(parents=True)
    (run / ".hydra").mkdir()
    weights = {f"model.{name}": value for name, value in load_file(source / "model.safetensors").items()}
    torch.save(
        {"state_dict": weights, "hyper_parameters": SampleOptions()}, run / "checkpoints" / "last.ckpt"
    )
    config = read_tree(source / "config.yaml") | {
        "dataset": {"max_frames": 6},
        "vae": {"scaling_factor": 0.5},
    }
    (run / ".hydra" / "config.yaml").write_text(yaml.safe_dump(config))
    return run


@pytest.mark.parametrize("kind", ["hub", "run", "checkpoint"])
@torch.no_grad()
def test_an_imported_generator_gives_their_output_from_our_inputs(shared, lightning_run, kind):
    places = {
        "hub": shared / "echolvfm/mean",
        "run": lightning_run,
        "checkpoint": lightning_run / "checkpoints/last.ckpt",
    }
    pipe, given = (
        onetake.load(places[kind], device="cpu"),
        load_file(shared / "echolvfm/expected.safetensors"),
    )
    stills, valid = given["cond_image"][:, :4], given["cond_image"][:, 4, :, 0, 0].bool()
    observed = torch.stack(
        [
            ObservedLayout(pipe.spec.grid.latent_channels, pipe.spec.grid.time_factor).pack(
                6, list(range(6)), row
            )
            for row in stills
        ]
    )
    labels = torch.tensor(
        [pipe.spec.labels.encode({"EF_AL": 100 * ef.item()}) for ef in given["encoder_hidden_states"]]
    )
    ones = torch.ones(len(labels))
    made = given["noise"] - pipe.generator(
        given["noise"], ones, ones, labels=labels, observed=observed, valid=valid
    )
    assert (made - given["mean_sample_1_step"]).norm() / made.norm() < 1e-4
    assert pipe.spec.latent_std == [1 if kind == "hub" else 2] * 4


def test_without_a_vae_samples_are_latents_and_with_one_pictures(shared, latents, vae, tmp_path, caplog):
    model, stats = shared / "echolvfm" / "mean", latents / "CAMUS_Scaling_4f4.pt"
    (file,) = sample(model, tmp_path / "latents", SampleOptions(with_=["EF_AL=55"]))
    assert load_file(file)["latents"].shape == (4, 6, 28, 28)
    assert "Pictures need --tokenizer" in caplog.text
    with pytest.raises(ConfigError, match="--latent-stats"):
        onetake.load(model, tokenizer=vae)
    (file,) = sample(
        model, tmp_path / "pictures", SampleOptions(tokenizer=vae, latent_stats=stats, format="npy")
    )
    assert onetake.read_video(file).frames.shape == (6, 112, 112, 3)

    scaling = {
        name: value.view(4, 1, 1, 1)
        for name, value in torch.load(stats, weights_only=True).items()
        if name in ("mean", "std")
    }
    plain, scaled = (onetake.load(model, **more)().latents for more in ({}, {"latent_stats": stats}))
    torch.testing.assert_close(scaled, plain * scaling["std"] + scaling["mean"])


@pytest.mark.parametrize("backbone", ["convnet", "unet"])
@pytest.mark.parametrize("flow", ["mean", "linear"])
def test_their_latents_train_each_backbone_with_each_flow(latents, tmp_path, backbone, flow):
    settings = {
        "model.type": backbone,
        "flow": {"type": flow, "max_guidance": 1},
        "train.batch_size": 2,
        "precision": "fp32",
    }
    run = onetake.train(
        latents, tmp_path / "run", condition=["EF_AL"], preset="tiny", frames=2, steps=12, set=settings
    )
    first, *_, last = logged(run, "val_loss").values()
    if backbone == "unet":
        assert last < 0.95 * first
    else:  # the Gaussian holds so few frames whole, which leaves the network little to learn
        assert max(logged(run, "loss").values()) < 0.1 * first
        assert last_state(run)["weights/cells_out.weight"].any()
    assert onetake.load(run)(steps=1).latents.shape == (1, 4, 2, 28, 28)


def test_a_fold_of_latents_is_refused_and_not_ignored(tmp_path):
    (data := tmp_path / "latents").mkdir()
    (data / "metadata.csv").write_text("video_name\na\n")
    torch.save({"mu": torch.zeros(2, 4, 8, 8)}, data / "a.pt")
    with pytest.raises(ConfigError, match=r"data\.fold does not apply to a folder of latents"):
        onetake.train(data, tmp_path / "run", preset="tiny", fold="1/2")


def test_a_patient_s_latents_stay_on_one_side_also_when_the_run_continues(tmp_path):
    (data := tmp_path / "latents").mkdir()
    names = [f"patient{number:04}_{view}" for number in range(40) for view in ("2CH", "4CH")]
    (data / "metadata.csv").write_text("\n".join(["video_name", *names]))
    for name in names:
        torch.save({"mu": torch.randn(2, 4, 4, 4)}, data / f"{name}.pt")

    def held_out(steps):
        run = onetake.train(data, tmp_path / "run", preset="tiny", steps=steps)
        return {name for name, row in Record.read(run).kept.rows.items() if row.split == "val"}

    first = held_out(1)
    assert len(first) == 2 * len({name.partition("_")[0] for name in first}) > 0
    assert held_out(2) == first


def test_their_hydra_config_is_the_echolvfm_preset(shared):
    theirs = Layers(
        HydraConfig(read_tree(shared / "echolvfm" / "hydra-config.yaml")).settings(800), {}
    ).settle()
    ours = Layers({}, {"preset": "echolvfm"}).settle()
    assert (theirs.flow, theirs.observe, theirs.data.frames) == (ours.flow, ours.observe, 32)
    assert theirs.train.model_copy(update={"previews": ours.train.previews}) == ours.train
    assert (theirs.flow.instant_share, theirs.train.lr, theirs.train.steps) == (0.75, 5e-5, 1000 * 400)
    assert theirs.model.unet.widths == [128, 128, 256, 256]


def test_their_config_and_weights_start_a_run(shared, latents, tmp_path):
    config = read_tree(shared / "echolvfm" / "hydra-config.yaml")
    config["model"] = read_tree(shared / "echolvfm" / "mean" / "config.yaml")["model"]
    config["dataset"] |= {"max_frames": 2, "batch_size": 1, "add_eps_to_train_latents": True}
    config["trainer"]["loss_mask"] = "pad_and_observed"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    initial = shutil.copytree(shared / "echolvfm" / "mean", tmp_path / "initial")
    run = onetake.train(
        latents,
        tmp_path / "run",
        config=tmp_path / "config.yaml",
        init=initial,
        steps=1,
        set={"precision": "fp32"},
    )
    before, after = onetake.load(initial), onetake.load(run)
    change = (after.generator.conv_in.weight - before.generator.conv_in.weight).abs().max()
    assert 0 < change < 5e-5
    assert after.spec.observe.loss == "hidden"
    assert after.spec.latent_std == pytest.approx(
        torch.load(latents / "CAMUS_Scaling_4f4.pt")["std"].flatten().tolist()
    )
    onetake.train(latents, run, config=tmp_path / "config.yaml", steps=1)
    config["trainer"]["lr"] = 0.01
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(ConfigError, match=r"train\.lr: 5e-05 in the run, 0\.01 now"):
        onetake.train(latents, run, config=tmp_path / "config.yaml", steps=1)


def test_references_in_a_hydra_config_are_resolved_or_named(monkeypatch):
    def rate(value):
        tree = {"model": {"type": "unet"}, "base": {"fast": 0.25}, "kind": "fast", "trainer": {"lr": value}}
        return HydraConfig(tree | {"unread": "${gone}"}).number("trainer.lr", 5e-5)

    monkeypatch.setenv("LR", "0.5")
    assert [rate("${oc.env:LR}"), rate("${base.${kind}}"), rate(None)] == [0.5, 0.25, 5e-5]
    for broken in ("${gone}", "${trainer.lr}", "${oc.env:NO_SUCH_VARIABLE}"):
        with pytest.raises(ConfigError, match=r"trainer\.lr"):
            rate(broken)
