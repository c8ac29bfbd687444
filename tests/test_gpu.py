"""What only a CUDA device can show."""

import numpy as np
import pytest
import torch

import onetake
from onetake.system.storage import read_lines
from onetake.training.replay import Replayer
from onetake.training.task import Replayable

pytestmark = pytest.mark.gpu


def levels_apart(a, b):
    return np.abs(a.frames.astype(int) - b.frames).mean()


@pytest.mark.parametrize("backbone", ["convnet", "unet"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_run_trains_on_the_gpu_and_samples_as_the_cpu_does(clips, tmp_path, backbone, compiled, caplog):
    settings = {"model.type": backbone, "compile": compiled}
    run = onetake.train(clips, tmp_path / "run", condition=["ef"], preset="tiny", device="cuda", set=settings)
    assert "torch.compile" not in caplog.text
    on_cpu = onetake.load(run, device="cpu")(count=3)
    assert levels_apart(onetake.load(run, device="cuda").to(torch.float32)(count=3), on_cpu) < 1
    assert levels_apart(onetake.load(run, device="cuda")(count=3), on_cpu) < 4


def test_cuda_graphs_give_the_plain_clips_call_after_call(tiny_run, caplog):
    plain, compiled = onetake.load(tiny_run, device="cuda"), onetake.load(tiny_run, device="cuda").compile()
    for seed in range(4):
        assert levels_apart(compiled(2, seed=seed, steps=2), plain(2, seed=seed, steps=2)) < 2
    assert "torch.compile" not in caplog.text


@pytest.fixture
def replays(monkeypatch):
    """Counts the launches of CUDA graphs."""
    launched, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: (launched.append(1), replay(graph)))
    return launched


def losses_of(run, stage):
    return [
        row["objective"]
        for row in read_lines(run / "metrics.jsonl")
        if row["stage"] == stage and "objective" in row
    ]


def test_replayed_passes_train_as_plain_ones_do(clips, tmp_path, replays, caplog):
    settings = {"precision": "fp32", "train.batch_size": 8}
    options = {"condition": ["ef"], "preset": "tiny", "device": "cuda", "steps": 40}
    plain = onetake.train(clips, tmp_path / "plain", set=settings | {"cuda_graphs": False}, **options)
    assert not replays
    replayed = onetake.train(clips, tmp_path / "replayed", set=settings, **options)
    assert len(replays) > 50 and "CUDA graph" not in caplog.text
    for stage in ("tokenizer", "generator", "detail"):
        assert losses_of(replayed, stage) == pytest.approx(losses_of(plain, stage), rel=0.02, abs=0.02)
    assert levels_apart(onetake.load(replayed)(count=3), onetake.load(plain)(count=3)) < 2


def test_a_pass_that_cannot_be_recorded_still_gives_its_gradient(caplog):
    weight = torch.ones(3, device="cuda", requires_grad=True)
    replayer = Replayer([weight], weight.device)

    def reads_the_device(batch):
        return {"objective": (weight * batch["x"].sum().item()).sum()}

    for value in range(5):
        replayer(reads_the_device, Replayable({"x": torch.full((2,), float(value))}, {}, None))
        assert weight.grad.tolist() == [2 * value] * 3
    assert caplog.text.count("CUDA graph failed") == 1
    assert torch.randn(2, device="cuda").isfinite().all()
