"""What only a CUDA device can show."""

import numpy as np
import pytest
import torch

import onetake

pytestmark = pytest.mark.gpu


def levels_apart(a, b):
    return np.abs(a.frames.astype(int) - b.frames).mean()


@pytest.mark.parametrize("backbone", ["convnet", "transformer", "unet"])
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
