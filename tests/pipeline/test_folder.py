"""diffusers' verbs on our pipeline. The Hub is a stand-in on loopback."""

import json
import shutil

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline

import onetake
from onetake import VideoPipeline
from onetake.errors import ConfigError, ModelError
from onetake.system.hardware import has_native_bf16
from tests.models.weights import shake
from tests.pipeline.conftest import REPO, commit_of

WEIGHTS = "diffusion_pytorch_model.safetensors"
MODEL_FILES = {"model_index.json"} | {
    f"{network}/{name}" for network in ("generator", "tokenizer") for name in ("config.json", WEIGHTS)
}


@pytest.fixture
def pipe(tiny_run):
    return VideoPipeline.from_pretrained(tiny_run)


def test_round_trip_with_diffusers_keywords(pipe, tmp_path):
    pipe.save_pretrained(str(tmp_path / "a"), safe_serialization=False, variant=None, max_shard_size="5GB")
    files = [file for file in (tmp_path / "a").rglob("*") if file.is_file()]
    assert {file.relative_to(tmp_path / "a").as_posix() for file in files} == MODEL_FILES | {"README.md"}
    assert len({file.stat().st_mode for file in files}) == 1
    keywords = {"use_safetensors": True, "low_cpu_mem_usage": True, "local_files_only": True}
    again = VideoPipeline.from_pretrained(
        tmp_path, subfolder="a", torch_dtype=torch.float32, device_map="cpu", **keywords
    )
    assert np.array_equal(again(seed=3).frames, pipe(seed=3).frames)
    assert "LatentConvNet" in repr(again)
    assert str(tmp_path) not in repr(again)


def test_unknown_keywords_are_named(tiny_run):
    with pytest.raises(ConfigError, match="Did you mean 'cache_dir'"):
        VideoPipeline.from_pretrained(tiny_run, cachedir="x")
    with pytest.raises(ConfigError, match="variant"):
        VideoPipeline.from_pretrained(tiny_run, variant="fp16")


def test_saving_replaces_only_an_earlier_model(pipe, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    pipe.save_pretrained(tmp_path)
    pipe.save_pretrained(tmp_path)
    (tmp_path / "tokenizer" / "vocab.txt").write_text("mine")
    with pytest.raises(ConfigError, match="tokenizer"):
        pipe.save_pretrained(tmp_path)
    assert [file.read_text() for file in tmp_path.rglob("*.txt")] == ["mine", "mine"]


def test_to_moves_both_networks(pipe):
    assert pipe.to("meta") is pipe
    assert {pipe.generator.device.type, pipe.tokenizer.device.type} == {"meta"}


def test_a_dtype_sets_the_precision_of_the_work(pipe, tmp_path):
    shake(pipe.generator, 0.05)  # as trained, it adds too little for its rounding to show
    pipe.save_pretrained(tmp_path)
    exact, native = pipe().frames, has_native_bf16(torch.device("cpu"))
    half = VideoPipeline.from_pretrained(tmp_path, torch_dtype=torch.bfloat16)
    assert half.dtype == pipe.to("cpu", torch.float16).dtype == (torch.bfloat16 if native else torch.float32)
    rounded = half().frames
    assert np.abs(rounded.astype(int) - exact).max() <= 4
    assert np.array_equal(rounded, exact) != native
    assert np.array_equal(half.to(dtype=torch.float32)().frames, exact)
    with pytest.raises(ConfigError, match="int8"):
        pipe.to(torch.int8)


def test_diffusers_own_loader_does_not_know_the_class(tiny_run):
    with pytest.raises(AttributeError, match="VideoPipeline"):
        DiffusionPipeline.from_pretrained(tiny_run / "model")


def test_a_newer_format_is_refused(tiny_run, tmp_path):
    index = shutil.copytree(tiny_run / "model", tmp_path / "model") / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 99}))
    with pytest.raises(ModelError, match="Upgrade Onetake"):
        VideoPipeline.from_pretrained(index.parent)


def test_push_and_load_by_id(pipe, hub):
    assert pipe.push_to_hub(REPO, private=True, token="made-up").endswith(commit_of(hub.files))
    assert hub.authorization == "Bearer made-up"
    assert hub.is_private
    assert set(hub.files) == MODEL_FILES | {"README.md"}
    assert b"| view | binary | A, B |" in hub.files["README.md"]
    assert np.array_equal(onetake.load(REPO, device="cpu")().frames, pipe().frames)
    hub.files.clear()
    assert np.array_equal(VideoPipeline.from_pretrained(REPO, local_files_only=True)().frames, pipe().frames)
    with pytest.raises(ModelError, match="nobody/nothing"):
        onetake.load("nobody/nothing")


def test_pushing_sends_no_other_file(pipe, hub, tmp_path):
    (tmp_path / "patients.csv").write_text("private")
    pipe.save_pretrained(tmp_path, push_to_hub=True, repo_id=REPO, token="made-up", commit_message="First")
    assert set(hub.files) == MODEL_FILES | {"README.md"}


def test_a_model_is_saved_where_permissions_cannot_be_changed(tiny_run, tmp_path, monkeypatch):
    """As on SMB shares."""

    def refuse(*arguments, **keywords):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr("os.chmod", refuse)
    onetake.load(tiny_run, device="cpu").save_pretrained(tmp_path)
    assert len({file.stat().st_mode for file in tmp_path.rglob("*") if file.is_file()}) == 1
