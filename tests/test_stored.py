"""Runs that earlier versions stored. They are never regenerated: see docs/stored.md."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import onetake
from onetake.storage import read_lines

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
    after = read_lines(run / "metrics.jsonl")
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
