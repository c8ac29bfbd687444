"""Runs that earlier versions stored. They are never regenerated: see docs/stored.md."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import onetake
from onetake.echolvfm.unet import EchoLVFMUNet
from onetake.evaluation.results import model_digest
from onetake.models.generators import VideoUNet
from onetake.pipeline.folder import load_network, read_json, save_network
from onetake.system.storage import read_lines, write_json

STORED = Path(__file__).parent / "stored"
VERSIONS = sorted(STORED.glob("v[0-9]"))
# Each has `calls.json`, with the keywords of several calls, and what they gave in `expected.npz`.
FEATURES = sorted((STORED / "v2-features").iterdir())
MODELS = [model for case in FEATURES for model in (case / "run", case / "export") if model.exists()]


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def levels_from_expected(stored):
    made = onetake.load(stored / "run", device="cpu")(count=4, seed=7).frames
    return np.abs(made.astype(int) - np.load(stored / "expected.npy")).max()


def test_it_samples_the_same_clips(stored):
    assert levels_from_expected(stored) <= 1  # processors round differently


def with_arrays(call, clips):
    """A call names its clips and masks by their files."""
    arrays = {name: np.load(clips / call[name]) for name in ("source", "mask") if name in call}
    if "observed" in call:
        arrays["observed"] = {int(i): np.load(clips / file)[int(i)] for i, file in call["observed"].items()}
    return call | arrays


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_each_feature_of_version_2_gives_the_same_clips(model):
    case, pipe = model.parent, onetake.load(model, device="cpu")
    expected = np.load(case / "expected.npz")
    for name, call in json.loads((case / "calls.json").read_text()).items():
        made = pipe(count=2, seed=7, **with_arrays(call, case / "clips"))
        np.testing.assert_allclose(made.frames.astype(int), expected[name], atol=1, rtol=0, err_msg=name)
        if f"{name}.masks" in expected:
            assert (made.masks == expected[f"{name}.masks"]).mean() > 0.995, name


@pytest.mark.parametrize("case", [each for each in FEATURES if "stopped" in each.name], ids=lambda p: p.name)
def test_a_run_that_version_2_stopped_gives_its_last_weights(case):
    made = onetake.load(case / "run", device="cpu", checkpoint="last")(count=2, seed=7).frames
    assert np.abs(made.astype(int) - np.load(case / "expected.npz")["last checkpoint"]).max() <= 1


def test_its_checkpoint_gives_its_model_back(stored):
    shutil.rmtree(stored / "run" / "model")
    onetake.train(stored / "clips", stored / "run")
    assert levels_from_expected(stored) <= 1


def test_it_continues_with_its_cache_and_history(stored):
    run = stored / "run"
    history, cached = read_lines(run / "metrics.jsonl"), set(run.glob("cache/*/*"))
    onetake.train(stored / "clips", run, steps=70)
    # Finishing starts again on the new generator.
    history, after = (
        [row for row in rows if row["stage"] != "finishing"]
        for rows in (history, read_lines(run / "metrics.jsonl"))
    )
    assert after[: len(history)] == history
    assert (after[len(history)]["step"], after[-1]["step"]) == (62, 70)
    assert set(run.glob("cache/*/*")) == cached


@pytest.mark.parametrize(
    "file",
    [
        "config.yaml",
        "record.json",
        "checkpoints/generator/step-*/state.json",
        "tokenizer/config.json",
        "model/model_index.json",
        "model/generator/config.json",
    ],
)
def test_a_newer_format_is_refused(stored, file):
    for path in (stored / "run").glob(file):
        path.write_text(re.sub(r'(format_version"?: )\d+', r"\g<1>999", path.read_text(), count=1))
    with pytest.raises(onetake.OnetakeError, match=r"(?i)upgrade"):
        if file.startswith("model/"):
            onetake.load(stored / "run")
        else:
            onetake.train(stored / "clips", stored / "run", steps=62)


def test_version_1_keeps_the_digest_that_its_evaluations_and_samples_name():
    assert model_digest(onetake.load(VERSIONS[0] / "run")) == "5204a83fa259dbb193d809e28dd050f7"


@pytest.mark.parametrize(("echolvfm", "kind"), [(None, VideoUNet), ("linear", EchoLVFMUNet)])
def test_version_1_stored_both_u_nets_under_one_class_name(tmp_path, echolvfm, kind):
    network = kind(2, 3, [0], [32], [1], [1], [False], [False], 1, *[echolvfm] * bool(echolvfm))
    save_network(network, tmp_path)
    header = {"_class_name": "VideoUNet", "_format_version": 1, "echolvfm": echolvfm, "valid_channel": False}
    write_json(tmp_path / "config.json", read_json(tmp_path / "config.json") | header)
    loaded = load_network(tmp_path)
    assert type(loaded) is kind
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())
