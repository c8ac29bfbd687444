"""Captions and prompts, with the default encoder from the Hub."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import onetake
from onetake.conditioning.text import open_encoder
from onetake.config.sample_options import SampleOptions
from onetake.config.schema import TextSettings
from onetake.data.catalog import build_catalog
from onetake.data.labels.tables import write_table
from onetake.errors import ConfigError, DataError, ModelError
from onetake.workflows.sample import sample

QUICK = {"preset": "tiny", "device": "cpu", "tokenizer_steps": 2}
SETTINGS = {"precision": "fp32", "detail.train.steps": 2}
WORDS = (("dark", "dim", "black"), ("bright", "light", "white"))
NOUNS = ("quokka scan", "picture", "scene", "video")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Dark and bright clips. Each has its caption in the table and in a file, but for the last."""
    try:
        open_encoder(TextSettings().encoder, None)
    except ModelError as error:
        pytest.skip(str(error))
    folder, rng, rows = tmp_path_factory.mktemp("captioned"), np.random.default_rng(0), []
    for index in range(25):
        np.save(folder / f"{index}.npy", np.uint8(rng.uniform(20, 60, (5, 16, 16)) + 170 * (index % 2)))
        caption = f"a {WORDS[index % 2][index % 3]} {NOUNS[index // 6]}" if index < 24 else None
        if caption:
            (folder / f"{index}.txt").write_text(f"{caption}\r\n", encoding="utf-8-sig")
        rows.append({"path": f"{index}.npy", "report": caption, "site": "AB"[index // 13]})
    write_table(folder / "labels.csv", rows)
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("text") / "run"
    options = QUICK | {"steps": 120, "tokenizer_steps": 100, "set": SETTINGS}
    return onetake.train(data, out, caption="report", condition="site", **options)


def test_a_first_use_downloads_the_vocabulary_and_pins_a_commit(data, tmp_path):
    program = (
        "from onetake.models.text_encoder import TextEncoder\n"
        f"encoder = TextEncoder('{TextSettings().encoder}')\n"
        "print(encoder.revision, *encoder.words.tokenize('a small heart'))"
    )
    empty = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    shown = subprocess.run(
        [sys.executable, "-c", program], env=empty, capture_output=True, text=True, check=True
    )
    assert re.fullmatch(r"[0-9a-f]{40} a small heart\n", shown.stdout)


def test_a_column_and_text_files_give_the_same_captions(data, tmp_path):
    beside, listed = ([e.caption for e in build_catalog(data, caption=c).entries] for c in (None, "report"))
    assert beside == listed and beside[0] == "a dark quokka scan" and beside.count(None) == 1
    data = shutil.copytree(data, tmp_path / "data")
    (data / "0.txt").write_text("3 0.5 0.25 0.1 0.1")
    (data / "1.txt").write_text("EF: 55")
    assert [entry.caption for entry in build_catalog(data).entries[:2]] == [None, None]


def test_new_wording_is_followed_with_guidance_and_beside_other_conditions(run):
    pipe = onetake.load(run, device="cpu")
    for keywords in ({}, {"guidance": 2}, {"conditions": {"site": "A"}, "loop": True}):
        dark, bright = (pipe(4, prompt=f"this clip is very {w}", **keywords) for w in ("dark", "bright"))
        assert bright.frames.mean() - dark.frames.mean() > 60
    assert pipe(prompt="dark").conditions == [{"site": None}] and pipe().conditions[0]["site"]


def test_samples_name_their_prompt_as_their_caption(run, tmp_path):
    sample(run, tmp_path, SampleOptions(prompt="dim, <b>"))
    with (tmp_path / "labels.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["caption"] == "dim, <b>"
    assert r"dim, \<b>" in (tmp_path / "README.md").read_text()
    with pytest.raises(ConfigError):
        sample(run, tmp_path, SampleOptions(prompt="bright"))


def test_an_export_pins_the_encoder_and_holds_no_caption(run, tmp_path):
    out = onetake.export(run, tmp_path / "export")
    assert not any(b"quokka" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    index = json.loads((out / "model_index.json").read_text())
    assert index["spec"]["text"]["revision"] in (out / "README.md").read_text()
    assert np.array_equal(*(onetake.load(each)(prompt="dim").frames for each in (run, out)))
    index["spec"]["text"]["digest"] = "0"
    (out / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match="other weights"):
        onetake.load(out)(prompt="dim")


def test_fine_tuning_on_text_files_keeps_what_the_numbers_mean(run, data, tmp_path):
    tuned = onetake.train(data, tmp_path, init=str(run), steps=1, preset="tiny", set={"detail.time_share": 0})
    pipe = onetake.load(tuned)
    assert pipe.spec.text == onetake.load(run).spec.text
    assert pipe(4, prompt="bright").frames.mean() - pipe(4, prompt="dark").frames.mean() > 60


def test_without_the_encoder_only_captions_that_were_asked_for_stop_a_run(
    data, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / TextSettings().encoder).mkdir(parents=True)  # a folder of that name hides the Hub's model
    open_encoder.cache_clear()
    with pytest.raises(ModelError, match="text encoder"):
        onetake.train(data, "asked", caption="report", **QUICK)
    run = onetake.train(data, "found", steps=1, set={"detail.time_share": 0}, **QUICK)
    assert onetake.load(run).spec.text is None and "without the captions" in caplog.text


def test_mistakes_name_their_cure(run, data, tiny_run, tmp_path):
    with pytest.raises(ConfigError, match="--caption"):
        onetake.load(tiny_run)(prompt="a heart")
    with pytest.raises(ConfigError, match="Give words"):
        onetake.load(run)(prompt=" ")
    with pytest.raises(DataError, match="no column 'reprot'"):
        onetake.train(data, tmp_path / "a", caption="reprot", **QUICK)
    with pytest.raises(ModelError, match="Hub id"):
        onetake.train(data, tmp_path / "b", set={"text.encoder": str(data)}, **QUICK)
