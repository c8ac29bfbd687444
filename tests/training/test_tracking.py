import sys
from importlib.util import find_spec

import pytest

import onetake
from onetake.errors import ConfigError
from scripts.kill_and_resume import Child, train
from tests.training.harness import command, logged, options, succeed

WITH_PREVIEWS = {"train__previews": 1, "tokenizer__train__previews": 1}


def test_tensorboard_gets_losses_rates_norms_pace_and_previews(clips, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    succeed(command(clips, tmp_path, *options("--steps=4", trackers="[tensorboard]", **WITH_PREVIEWS)))
    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for stage in ("tokenizer", "generator"):
        for name in ("loss", "val_loss", "lr_muon", "lr_adamw", "grad_norm"):
            found = {event.step: event.value for event in events.Scalars(f"{stage}/{name}")}
            assert found == pytest.approx(logged(tmp_path, name, stage))
        assert all(event.value > 0 for event in events.Scalars(f"{stage}/clips_per_second"))
        preview = events.Images(f"{stage}/preview")[-1]
        assert preview.step == 4
        assert preview.width > preview.height >= 64


def test_trackers_are_off_unless_asked(tiny_run):
    assert not {"tensorboard", "wandb"} & {path.name for path in tiny_run.iterdir()}


@pytest.mark.skipif(not find_spec("wandb"), reason="wandb is not installed")
def test_wandb_gets_them_offline(clips, tmp_path):
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    env |= {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")}
    arguments = options("--steps=4", trackers="[wandb]", **WITH_PREVIEWS)
    succeed(Child(train, clips, tmp_path / "run", *arguments, env=env).wait())
    (folder,) = tmp_path.glob("run/wandb/offline-run-*")
    records = next(folder.glob("*.wandb")).read_bytes()
    for stage in ("tokenizer", "generator"):
        for name in ("loss", "val_loss", "lr_muon", "grad_norm", "clips_per_second"):
            assert f"{stage}/{name}".encode() in records
        assert list(folder.glob(f"files/media/images/{stage}/preview*.png"))


def test_a_missing_tracker_is_named_before_any_work(clips, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ConfigError, match=r"pip install .*wandb"):
        onetake.train(clips, tmp_path / "run", preset="tiny", set={"trackers": ["wandb"]})
    assert not (tmp_path / "run").exists()
