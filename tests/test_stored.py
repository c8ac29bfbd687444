"""Runs that earlier versions stored. They are never regenerated: see docs/architecture.md."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import save_file

import onetake
from onetake.config.layers import Layers
from onetake.config.migration import UPGRADE_STEPS, config_for_new_run
from onetake.config.tree import leaves, nested, read_tree
from onetake.echolvfm.unet import EchoLVFMUNet
from onetake.evaluation.results import model_digest
from onetake.models.generators import LatentConvNet, VideoUNet
from onetake.pipeline.folder import load_network, read_json, save_network
from onetake.run.setup.settings import read_stored
from onetake.system.storage import read_lines, write_json

STORED = Path(__file__).parent / "stored"
VERSIONS = sorted(STORED.glob("v[0-9]"))
# Each has `calls.json`, with the keywords of several calls, and what they gave in `expected.npz`.
FEATURES = sorted((STORED / "v2-features").iterdir())
EARLIER = [STORED / "v1", STORED / "v2", *FEATURES]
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
    after = read_lines(run / "metrics.jsonl")
    for stage in {row["stage"] for row in history}:
        old, new = ([row for row in rows if row["stage"] == stage] for rows in (history, after))
        assert new[: len(old)] == old
        if stage == "generator":
            steps = [row["step"] for row in new[len(old) :]]
            assert old[-1]["step"] < steps[0] and steps == sorted(steps) and steps[-1] == 70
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


def copy_of(name, tmp_path):
    case = shutil.copytree(STORED / "v2-features" / name, tmp_path / name)
    return case / "clips", case / "run"


def test_a_finished_run_of_version_2_keeps_its_finished_model(tmp_path):
    case = shutil.copytree(STORED / "v2", tmp_path / "case")
    before = model_digest(onetake.load(case / "run"))
    assert model_digest(onetake.load(onetake.train(case / "clips", case / "run"))) == before


@pytest.mark.parametrize("name", ["lapped-stopped-in-generator", "haar-stopped-in-finishing"])
def test_a_stopped_run_of_version_2_continues_and_says_so(name, tmp_path, caplog):
    clips, run = copy_of(name, tmp_path)
    first = (run / "config.yaml").read_text()
    onetake.train(clips, run)
    assert "continues with the present stages" in caplog.text
    assert (run / "config-v2.yaml").read_text() == first
    last = max((run / "checkpoints/generator").glob("step-*"))
    assert int(last.name[5:]) == yaml.safe_load(first)["train"]["steps"]
    assert onetake.load(run)().frames.any()


def stopped_in_its_tokenizer(tmp_path):
    clips, run = copy_of("lapped-stopped-in-generator", tmp_path)
    for later in ("model", "checkpoints/generator"):
        shutil.rmtree(run / later)
    write_json(run / "record.json", read_json(run / "record.json") | {"spec": None, "clusters": {}})
    return clips, run


def test_a_run_that_version_2_stopped_before_it_stored_its_tokenizer_is_refused(tmp_path):
    clips, run = stopped_in_its_tokenizer(tmp_path)
    shutil.rmtree(run / "tokenizer")
    with pytest.raises(onetake.OnetakeError, match=r"tokenizer is gone.*another --out"):
        onetake.train(clips, run, steps=2)


def test_a_run_that_version_2_stopped_in_its_tokenizer_uses_that_as_far_as_it_got(tmp_path):
    clips, run = stopped_in_its_tokenizer(tmp_path)
    before = onetake.load_tokenizer(run).digest(with_decoder=True)
    onetake.train(clips, run, steps=2)
    assert onetake.load(run).tokenizer.digest(with_decoder=True) == before


def test_a_run_of_version_2_keeps_the_scene_that_it_gave_to_a_borrowed_tokenizer(tmp_path):
    case, lender = STORED / "v2-features/matted-scene", tmp_path / "lender"
    options = {"tokenizer": lender, "preset": "tiny", "set": {"train.previews": 0}}
    save_network(tokenizer := onetake.load_tokenizer(case / "run"), lender)
    run = onetake.train(case / "clips", tmp_path / "run", steps=1, **options)
    # As version 2 left it: the lender has another scene than the run's copy.
    save_file({"scene": tokenizer.scene.data}, run / "scene.safetensors")
    own = tokenizer.scene.data.clone()
    tokenizer.scene.data.neg_()
    save_network(tokenizer, lender)
    onetake.train(case / "clips", run, steps=2, **options)
    assert onetake.load(run).tokenizer.scene.equal(own)


@pytest.mark.parametrize("case", EARLIER, ids=lambda path: path.name)
def test_a_stored_config_keeps_each_setting_that_is_not_retired(case):
    stored, config = read_tree(case / "run/config.yaml"), read_stored(case / "run/config.yaml")
    before, after = dict(leaves(stored)), dict(leaves(config.model_dump(mode="json")))
    for key in before.keys() - after.keys():
        with pytest.raises(onetake.OnetakeError, match="is retired"):
            Layers({}, nested({key: before[key]}))
    changed = {key for key in before.keys() & after.keys() if before[key] != after[key]}
    assert changed == {"format_version", *["model.type"] * (before["model.type"] == "convnet")}
    assert config.data.keep_text == stored["data"].get("keep_text")  # None leaves its text as it was
    assert config.detail.time_share == 0


@pytest.mark.parametrize("name", ["v1", "v2", "v2-features/matted-scene"])
def test_an_earlier_run_is_evaluated_and_exported_with_its_findings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / name, tmp_path / "case"))
    found = onetake.evaluate("run", count=4, features=None, device="cpu")
    assert found.model_digest == model_digest(onetake.load("run")) and found.realism["texture"]
    out = onetake.export("run", "exported", force=True)  # so few clips may well be copied
    assert "was not evaluated" not in (out / "README.md").read_text()
    unknown = dict.fromkeys(onetake.load(out).spec.labels.names)
    assert np.array_equal(*(onetake.load(each)(conditions=unknown).frames for each in ("run", out)))


@pytest.mark.parametrize("case", EARLIER, ids=lambda path: path.name)
def test_an_earlier_model_is_fine_tuned_with_its_own_networks(case, tmp_path):
    quiet = {"train.lr": 1e-12, "train.previews": 0, "text.share": 0, "masks.time_share": 0}
    run = onetake.train(case / "clips", tmp_path, init=case / "run", preset="tiny", steps=1, set=quiet)
    parent, child = onetake.load(case / "run"), onetake.load(run)
    assert child.tokenizer.digest(with_decoder=True) == parent.tokenizer.digest(with_decoder=True)
    torch.testing.assert_close(child.generator.blocks.state_dict(), parent.generator.blocks.state_dict())
    assert (child.spec.whitening, child.spec.scene) == (parent.spec.whitening, parent.spec.scene)


def test_a_config_of_version_2_starts_a_run_of_the_present_recipe(tmp_path):
    case = STORED / "v2"
    run = onetake.train(case / "clips", tmp_path, config=case / "run/config.yaml", steps=1, tokenizer_steps=1)
    pipe = onetake.load(run)
    assert isinstance(pipe.generator, LatentConvNet) and pipe.tokenizer.detail is not None
    assert (pipe.spec.labels.names, pipe.spec.window) == (["ef", "view"], 5)


@pytest.mark.parametrize(("flips", "views"), [(True, 5), (False, 0)])
def test_such_a_config_keeps_its_views_only_if_they_were_surely_the_users(flips, views):
    stored = read_tree(STORED / "v2/run/config.yaml")
    stored["data"] |= {"views": 5, "flip_views": flips}
    default = Layers({}, {"preset": "tiny"}).settle().data.views
    assert Layers(config_for_new_run(stored), {}).settle().data.views == (views or default)


@pytest.mark.parametrize("setting", ["finishing.train.lr=0.1", "model.phases=0", "model.type=transformer"])
def test_a_retired_setting_is_refused_with_its_cure(setting, tmp_path):
    with pytest.raises(onetake.OnetakeError, match=r"is retired.*Leave.*CHANGELOG"):
        onetake.train(STORED / "v2/clips", tmp_path, preset="tiny", set=[setting])


def test_each_retired_setting_gets_the_upgrade_step_of_its_row_in_the_changelog():
    rows = (STORED.parents[1] / "CHANGELOG.md").read_text().replace("`", "").splitlines()
    for step, keys in UPGRADE_STEPS.items():
        (row,) = [row for row in rows if row.endswith(f"| {step} |")]
        assert row.split(" | ")[0].removeprefix("| ").replace(".*", "").split(", ") == list(keys)
        for key in keys:
            with pytest.raises(onetake.OnetakeError, match=re.escape(step)):
                Layers(nested({key: 1}), {})
