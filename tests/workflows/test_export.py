import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL
from huggingface_hub import ModelCard

import onetake
from onetake.cli import main
from onetake.data.randomness import normal, rng_at
from onetake.errors import ConfigError, ModelError
from onetake.evaluation.results import Evaluation, model_digest
from onetake.system.storage import write_json
from tests.models.weights import shake

FINDING = "None of 64 clips is a copy, at 0.5 s/clip."


@pytest.fixture(scope="module")
def evaluated(tiny_run, clips, tmp_path_factory):
    run = shutil.copytree(tiny_run, tmp_path_factory.mktemp("private-study") / "run")
    pipe = onetake.load(run, device="cpu")
    shake(pipe.tokenizer.detail, 0.05)
    shake(pipe.generator, 0.05)
    pipe.write(run / "model")
    digest = model_digest(onetake.load(run, device="cpu"))
    summary = [FINDING, f"The nearest is 05.mp4, in {clips}."]
    found = Evaluation(model_digest=digest, summary=summary, notes=["See 07.mp4."], seed=0, device="cpu")
    write_json(run / "evaluation.json", found.model_dump(mode="json"))
    return run


@pytest.fixture(scope="module")
def with_graph(evaluated, tmp_path_factory):
    pytest.importorskip("onnxruntime")
    return onetake.export(evaluated, tmp_path_factory.mktemp("onnx"), format="onnx")


def card(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


def assert_holds_none(folder, secrets):
    places = [sys.prefix, str(Path(onetake.__file__).parent), "site-packages", '.py"']
    for file in filter(Path.is_file, folder.rglob("*")):
        assert [text for text in [*secrets, *places] if text.encode() in file.read_bytes()] == [], file


def test_export_samples_like_its_run_from_anywhere(evaluated, tmp_path):
    with pytest.raises(SystemExit) as stop:
        main(["export", str(evaluated), "--out", str(tmp_path / "new" / "model")])
    assert not stop.value.code
    moved = (tmp_path / "new" / "model").rename(tmp_path / "moved")
    made = [onetake.load(model, device="cpu")(count=2).frames for model in (evaluated, moved)]
    assert np.array_equal(*made)
    assert ModelCard(card(moved)).data.library_name == "onetake"
    for words in (
        FINDING,
        "| ef | continuous | 20 to 72.5 |",
        "| view | binary | A, B |",
        "32x32",
        "## Limits",
        "The settings that sampling needs are in",  # those of training stay with the run
    ):
        assert words in card(moved)


@pytest.mark.parametrize("inner", ["", "model"])
def test_findings_survive_a_second_export(evaluated, tmp_path, inner):
    first = onetake.export(evaluated / inner, tmp_path / "first")
    assert FINDING in card(onetake.export(first, tmp_path / "second"))


def test_card_says_when_these_weights_were_not_evaluated(evaluated, tmp_path):
    pipe = onetake.load(evaluated, device="cpu")
    next(pipe.generator.parameters()).data += 1
    pipe.save_pretrained(tmp_path / "run" / "model")
    assert "was not evaluated" in card(onetake.export(tmp_path / "run", tmp_path / "absent"))
    shutil.copy(evaluated / "evaluation.json", tmp_path / "run")
    stale = card(onetake.export(tmp_path / "run", tmp_path / "stale"))
    assert "was not evaluated" in stale
    assert FINDING not in stale


def test_no_byte_is_private(with_graph, clips, tmp_path_factory):
    names = [file.name for file in clips.iterdir()]
    assert_holds_none(with_graph, [*names, "private-study", str(tmp_path_factory.getbasetemp())])


def test_never_replaces_files_and_leaves_nothing_on_failure(evaluated, tmp_path):
    (mine := tmp_path / ".mine").write_text("mine")
    for out in (tmp_path, mine):
        with pytest.raises(ConfigError, match="new or empty folder"):
            onetake.export(evaluated, out)
    with pytest.raises(ConfigError, match="Did you mean 'onnx'"):
        onetake.export(evaluated, tmp_path / "out", format="onx")
    with pytest.raises(ConfigError):  # found only while writing
        onetake.export(evaluated, tmp_path / "out", format="onnx", steps=0)
    with pytest.raises(ModelError, match="holds no model"):
        onetake.export(tmp_path, tmp_path / "out")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(mine, "mine")]


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [("gradio", ["serve"], "playground"), ("onnxscript", ["export", "--format=onnx", "--out=x"], "onnx")],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, tmp_path, module, command, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match=re.escape(f'pip install ".[{extra}]"')):
        main([*command, str(tmp_path)])


def test_graph_makes_the_pipelines_clips(with_graph, evaluated):
    session = pytest.importorskip("onnxruntime").InferenceSession(with_graph / "model.onnx")
    pipe, clips = onetake.load(evaluated, device="cpu"), []
    noise = normal(rng_at(7, "noise", 0), *session.get_inputs()[0].shape)
    for row, ef, view in [([22, 0], 22, "A"), ([70, 1], 70, "B"), ([np.nan, np.nan], None, None)]:
        clips.append(session.run(["frames"], {"noise": noise, "labels": np.float32([row])})[0])
        difference = clips[-1].astype(int) - pipe(conditions={"ef": ef, "view": view}, seed=7).frames
        assert np.count_nonzero(difference) < difference.size / 500
        assert np.abs(difference).max() <= 1
    assert np.mean(clips[0] != clips[1]) > 1 / 100  # so the bound above would notice ignored labels
    pipe.tokenizer.detail = None
    plain = pipe(conditions={"ef": None, "view": None}, seed=7).frames
    assert np.abs(clips[-1].astype(int) - plain).mean() > 1  # and a missing detail network


@pytest.mark.parametrize("case", ["streaked-text-masks", "sliding-rest", "matted-scene"])
def test_a_graph_of_a_stored_model_draws_the_same_streaks_shifts_and_scene(tmp_path, case):
    runtime, model = (
        pytest.importorskip("onnxruntime"),
        Path(__file__).parents[1] / "stored/v2-features" / case,
    )
    graph = onetake.export(model / "export", tmp_path / "graph", format="onnx") / "model.onnx"
    pipe = onetake.load(graph.parent, device="cpu")
    session = runtime.InferenceSession(graph)
    noise = normal(rng_at(7, "noise", 0), *session.get_inputs()[0].shape)
    unknown = dict.fromkeys(pipe.spec.labels.names)
    labels = {"labels": np.full((1, len(unknown)), np.nan, np.float32)} if unknown else {}
    (clip,) = session.run(["frames"], {"noise": noise} | labels)
    assert np.abs(clip.astype(int) - pipe(conditions=unknown, seed=7).frames).max() <= 1


def test_the_cards_examples_run(with_graph, monkeypatch):
    monkeypatch.chdir(with_graph)
    scope = {}
    for code in re.findall(r"```python\n(.*?)```", card(with_graph), re.DOTALL):
        exec(code.replace('"MODEL"', '"."'), scope)
    assert scope["made"].frames.shape[1:] == scope["frames"].shape[1:] == (9, 32, 32, 1)


def test_echolvfm_model_becomes_self_contained(shared, tmp_path):
    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    AutoencoderKL(block_out_channels=(4, 4), norm_num_groups=2, **blocks).save_pretrained(tmp_path / "vae")
    torch.save({"mean": torch.rand(4), "std": torch.rand(4) + 0.5}, tmp_path / "scaling.pt")
    model, extras = shared / "echolvfm/mean", {"tokenizer": tmp_path / "vae"}
    extras["latent_stats"] = tmp_path / "scaling.pt"
    wanted = onetake.load(model, device="cpu", **extras)().frames

    out = onetake.export(model, tmp_path / "out", **extras)
    shutil.rmtree(tmp_path / "vae")
    assert np.array_equal(onetake.load(out, device="cpu")().frames, wanted)
    assert_holds_none(out, [str(tmp_path), str(shared), "scaling.pt"])
    assert "pictures need `--tokenizer`" in card(onetake.export(model, tmp_path / "bare"))
