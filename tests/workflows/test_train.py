import json

import numpy as np
import pytest
import torch
import yaml
from diffusers import AutoencoderKL

import onetake
from onetake.config.tree import leaves
from onetake.data.labels.tables import write_table
from onetake.errors import ConfigError, DataError
from onetake.media import write_video
from onetake.models.generators import LatentConvNet, VideoUNet
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.system.storage import read_lines

QUICK = {"preset": "tiny", "steps": 2, "device": "cpu"}
FP32 = {"precision": "fp32"}


def held_out_errors(run, stage):
    return [
        row["val_loss"]
        for row in read_lines(run / "metrics.jsonl")
        if row["stage"] == stage and "val_loss" in row
    ]


def test_a_run_holds_what_the_manual_says(clips, tiny_run):
    names = {path.name for path in tiny_run.iterdir()}
    assert {
        "config.yaml",
        "model",
        "checkpoints",
        "cache",
        "previews",
        "metrics.jsonl",
        "report.html",
    } <= names
    config = yaml.safe_load((tiny_run / "config.yaml").read_text())
    assert len(list(leaves(config))) <= 140
    assert config["precision"] in ("bf16", "fp32")
    source = onetake.read_video(next(clips.glob("*.mp4")))
    assert (config["data"]["channels"], config["data"]["fps"]) == (source.frames.shape[-1], source.fps)
    assert config["tokenizer"]["train"]["steps"] == config["train"]["steps"]
    assert {path.suffix for path in (tiny_run / "model").rglob("*.*")} == {".json", ".safetensors"}
    preview = onetake.read_video(next((tiny_run / "previews").glob("generator*")))
    assert len(preview.frames) == config["data"]["frames"]


def test_the_tokenizers_held_out_error_falls(clips, tmp_path):
    errors = held_out_errors(onetake.train_tokenizer(clips, tmp_path, preset="tiny", steps=100), "tokenizer")
    assert errors[-1] < 0.5 * errors[0]


def test_held_out_clips_and_labels_leave_no_trace_in_the_weights(clips, tmp_path):
    """After one update, since among several the held-out clips choose the sketcher's."""
    runs, options = [], QUICK | {"steps": 1, "set": FP32}
    for name, held_out in {"a": "02.mp4,1", "b": "06.mp4,80"}.items():
        table = tmp_path / f"{name}.csv"
        others = "".join(f"{i:02}.mp4,5,test\n" for i in range(2, 16) if f"{i:02}" != held_out[:2])
        table.write_text(f"path,ef,split\n00.mp4,20,train\n01.mp4,30,train\n{held_out},val\n{others}")
        runs.append(onetake.train(clips, tmp_path / name, labels=table, condition="ef", **options))
    assert (runs[0] / "checkpoints/sketch").is_dir()
    for file in [*runs[0].glob("model/**/*.*"), *runs[0].glob("checkpoints/*/*/shard-*")]:
        assert file.read_bytes() == (runs[1] / file.relative_to(runs[0])).read_bytes()


def test_a_length_that_one_clip_has_is_cut_from_a_usual_one(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for index, frames in enumerate([5] + [9] * 12):
        np.save(tmp_path / "data" / f"{index}.npy", rng.integers(0, 256, (frames, 32, 32, 1), dtype=np.uint8))
    options = QUICK | {"set": FP32 | {"data.val_fraction": 0}}
    pipe = onetake.load(onetake.train(tmp_path / "data", tmp_path / "run", **options))
    assert np.array_equal(pipe(frames=4, seed=0).frames, pipe(frames=9, seed=0).frames[:, :4])


def test_mixed_shapes_lengths_stills_and_colours_train_together(tmp_path, capsys):
    rng = np.random.default_rng(0)
    shapes = {
        "tall": (30, 96, 48, 1),
        "wide": (4, 48, 96, 3),
        "still": (1, 64, 64, 1),
        "square": (9, 64, 64, 1),
    }
    for name, shape in shapes.items():
        write_video(tmp_path / "data" / f"{name}.mkv", rng.integers(0, 256, shape, dtype=np.uint8), 20)
    (tmp_path / "data" / "empty.mp4").touch()
    options = QUICK | {"steps": 8, "set": FP32 | {"data.val_fraction": 0}}
    pipe = onetake.load(onetake.train(tmp_path / "data", tmp_path / "data" / "run", **options))
    assert "colour (3 channels)" in capsys.readouterr().err
    assert sorted(np.sign(height - width) for height, width in pipe.sizes) == [-1, 0, 1]
    assert pipe.spec.lengths == [1, 4, 9]
    for size in pipe.sizes:
        assert pipe(size=size).frames.shape == (1, 9, *size, 3)
    onetake.train(tmp_path / "data", tmp_path / "data" / "run", **options)  # the run inside is not data
    assert "All 4 clips are encoded already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folder", "options"),
    [("formats", {}), ("lung_ultrasound", {"condition": ["probe"], "group": "patient"})],
)
def test_real_folders_train_as_they_are(shared, tmp_path, folder, options):
    run = onetake.train(shared / "data" / folder, tmp_path / "run", set=FP32, **QUICK, **options)
    record = json.loads((run / "record.json").read_text())
    assert len(record["clips"]) == {"formats": 23, "lung_ultrasound": 43}[folder]
    assert onetake.load(run)().frames.shape[:2] == (1, 9)


@pytest.mark.parametrize("channels", [1, 3])
def test_stills_go_through_every_stage(tmp_path, channels):
    rng, data = np.random.default_rng(0), tmp_path / "data"
    data.mkdir()
    for index in range(8):
        np.save(data / f"{index}.npy", rng.integers(0, 256, (1, 24, 40, channels), dtype=np.uint8))
    write_table(data / "labels.csv", [{"path": f"{index}.npy", "level": index % 2} for index in range(8)])
    run = onetake.train(data, tmp_path / "run", condition="level", **QUICK)
    stages = {path.name for path in (run / "checkpoints").iterdir()}
    assert stages == {"tokenizer", "sketch", "generator", "detail"}
    pipe = onetake.load(run)
    assert pipe(2, guidance=2).frames.shape == (2, 1, *pipe.sizes[0], channels)


def test_a_linear_flow_has_the_same_networks_and_takes_many_steps(clips, tmp_path):
    run = onetake.train(clips, tmp_path, condition="ef", set={"flow.type": "linear"}, **QUICK)
    pipe, passes = onetake.load(run), []
    assert isinstance(pipe.generator, LatentConvNet) and pipe.tokenizer.detail is not None
    with pipe.generator.register_forward_hook(lambda *_: passes.append(1)):
        assert pipe().frames.shape == (1, 9, 32, 32, 1)
        assert len(passes) > 10
        passes.clear()
        pipe(steps=3)
    assert len(passes) == 3


def test_the_echolvfm_preset_trains_on_videos_and_completes_a_first_frame(clips, tmp_path):
    small = FP32 | {"model.width": 32, "tokenizer.width": 16, "train.previews": 0}
    options = QUICK | {"preset": "echolvfm", "size": 16, "frames": 4, "set": small}
    pipe = onetake.load(onetake.train(clips, tmp_path, condition="ef", **options))
    assert isinstance(pipe.generator, VideoUNet) and pipe.tokenizer.detail is None
    first = onetake.read_video(clips / "00.mp4").frames[0]
    assert pipe(observed={0: first}, conditions={"ef": 40}).frames.shape == (1, 4, 16, 16, 1)


def test_a_tokenizer_trained_alone_serves_another_run(clips, tmp_path):
    settings = FP32 | {"tokenizer.space_factor": 16, "tokenizer.augment": True}
    alone = onetake.train_tokenizer(clips, tmp_path / "alone", set=settings, **QUICK)
    tokenizer = onetake.load_tokenizer(alone)
    assert isinstance(tokenizer, FrameAutoencoder)
    assert tokenizer.encode(torch.zeros(1, 1, 9, 32, 32)).shape == (1, 8, 9, 2, 2)
    assert {"val_psnr", "val_ssim"} <= read_lines(alone / "metrics.jsonl")[-1].keys()
    run = onetake.train(clips, tmp_path / "run", tokenizer=alone, set=FP32, **QUICK)
    assert onetake.load_tokenizer(run).digest(with_decoder=True) == tokenizer.digest(with_decoder=True)


def test_a_model_on_a_diffusers_vae_is_complete_without_it(clips, tmp_path):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    AutoencoderKL(block_out_channels=[8] * 3, norm_num_groups=4, **blocks).save_pretrained(
        tmp_path / "pipe" / "vae"
    )
    run = onetake.train(clips, tmp_path / "run", tokenizer=tmp_path / "pipe" / "vae", set=FP32, **QUICK)
    (tmp_path / "pipe").rename(tmp_path / "gone")
    assert onetake.load(run)(frames=5).frames.shape == (1, 5, 32, 32, 1)


def test_a_folder_of_other_files_is_never_used_as_a_run(clips, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(ConfigError, match="holds other files"):
        onetake.train(clips, tmp_path, **QUICK)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_command_can_be_corrected_in_the_same_folder(clips, tmp_path):
    with pytest.raises(DataError, match="ef"):
        onetake.train(clips, tmp_path / "run", condition=["fe"], **QUICK)
    run = onetake.train(clips, tmp_path / "run", condition=["ef"], set=FP32, **QUICK)
    assert onetake.load(run).spec.labels.names == ["ef"]


def test_a_budget_that_leaves_the_generator_nothing_is_named(clips, tiny_run, tmp_path, caplog):
    onetake.train(clips, tmp_path / "run", tokenizer=tiny_run, preset="tiny", minutes=0.001)
    assert "more --minutes" in caplog.text
