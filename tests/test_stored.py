"""Runs that earlier versions stored. They are never regenerated: see docs/stored.md."""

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

VERSIONS = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def levels_from_expected(stored):
    made = onetake.load(stored / "run", device="cpu")(count=4, seed=7).frames
    return np.abs(made.astype(int) - np.load(stored / "expected.npy")).max()


def test_it_samples_the_same_clips(stored):
    assert levels_from_expected(stored) <= 1  # processors round differently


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
