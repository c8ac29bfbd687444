import shutil
from pathlib import Path

import pytest
import torch

import onetake
from onetake.errors import ConfigError, RunError
from onetake.evaluation.results import model_digest
from onetake.training.checkpoints import newest_first, read_position

SETTINGS = {"precision": "fp32", "train.previews": 0, "keep_checkpoints": 9, "detail.train.steps": 2}


def digest(run, checkpoint=None):
    return model_digest(onetake.load(run, device="cpu", checkpoint=checkpoint))


@pytest.fixture(scope="module")
def run(clips, tmp_path_factory):
    out = tmp_path_factory.mktemp("checkpoints") / "run"
    return onetake.train(clips, out, preset="tiny", device="cpu", steps=6, checkpoint_every=2, set=SETTINGS)


def test_the_last_checkpoint_is_the_published_model_and_others_differ(run):
    assert digest(run, "last") == digest(run)
    assert digest(run, "generator/last") == digest(run, 6) == digest(run)
    assert digest(run, 4) != digest(run, 6)
    best = read_position(newest_first(run / "checkpoints" / "generator")[0]).best_step
    assert digest(run, "generator/best") == digest(run, f"generator/{best}")


def test_a_checkpoint_is_exported_as_it_loads(run, tmp_path):
    assert digest(onetake.export(run, tmp_path / "export", checkpoint=4)) == digest(run, 4)


def test_adapters_are_merged(run, clips, tmp_path):
    settings = SETTINGS | {"train.lora_rank": 2, "detail.time_share": 0}
    tuned = onetake.train(
        clips, tmp_path / "run", init=run, preset="tiny", device="cpu", steps=2, set=settings
    )
    assert digest(tuned, "last") == digest(tuned)


def test_the_first_releases_checkpoint_gives_its_model():
    stored = Path(__file__).parents[1] / "stored" / "v1" / "run"
    assert digest(stored, "last") == digest(stored)


def test_mistakes_list_what_there_is(run, tmp_path):
    for model, choice, words in [
        (run, 5, "no checkpoints '5'. Give one of generator/6, generator/4"),
        (run, "finishing/2", "no checkpoints 'finishing/2'"),
        (run, "newest", "best, last or a step"),
        (run / "model", "last", "has no checkpoints"),
    ]:
        with pytest.raises(ConfigError, match=words):
            digest(model, choice)
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "checkpoints/generator/step-00000004/shard-0.safetensors").write_bytes(b"cut")
    with pytest.raises(RunError, match="is damaged"):
        digest(copy, 4)


def test_a_new_run_starts_from_the_checkpoint_that_is_named(run, clips, tmp_path):
    settings = SETTINGS | {"detail.time_share": 0, "train.freeze": ["blocks"]}
    options = {"preset": "tiny", "device": "cpu", "steps": 1, "set": settings, "checkpoint": 4}
    tuned = onetake.train(clips, tmp_path / "run", init=run, **options)
    started, named = onetake.load(tuned, device="cpu"), onetake.load(run, device="cpu", checkpoint=4)
    torch.testing.assert_close(
        started.generator.blocks.state_dict(), named.generator.blocks.state_dict(), rtol=0, atol=0
    )
    with pytest.raises(ConfigError, match="give --init"):
        onetake.train(clips, tmp_path / "other", **options)
