import numpy as np
import pytest
import torch

import onetake
from onetake.errors import ConfigError
from onetake.pipeline.loops import closed


def circling(period, frames):
    """A spot that goes round a circle, (1, T, 24, 24)."""
    angles, (y, x) = 2 * np.pi * np.arange(frames)[:, None, None] / period, np.mgrid[:24, :24] - 11.5
    return torch.tensor(np.exp(-((y - 5 * np.sin(angles)) ** 2 + (x - 5 * np.cos(angles)) ** 2) / 18))[
        None
    ].float()


def turns(clip):
    """The spot's turn into each frame, from the last one first, as shares of the circle."""
    y, x = np.mgrid[:24, :24] - 11.5
    places = (clip[0].numpy() * (x + 1j * y)).sum((1, 2))
    return np.angle(places / np.roll(places, 1)) / (2 * np.pi)


@pytest.mark.parametrize("period", [13, 14.5, 16, 17])
def test_a_loop_goes_round_once_at_an_even_pace(period):
    assert turns(closed(circling(period, 17), 17)) == pytest.approx(np.full(17, 1 / 17), rel=0.15)


def test_a_clip_that_is_a_loop_keeps_its_frames():
    clip = circling(12, 12)
    loop = closed(clip, 12)
    assert min((loop.roll(shift, 1) - clip).abs().max() for shift in range(12)) < 0.05


def test_a_steady_drift_has_no_cycle_and_still_closes():
    loop = closed(torch.linspace(-1, 1, 9)[None, :, None, None].expand(1, 9, 8, 8), 9)
    assert (loop - loop.roll(1, 1)).abs().max() < 0.25


@pytest.mark.parametrize("frames", [4, 9, 14])
def test_a_model_makes_loops_of_any_length(tiny_run, frames):
    clips = onetake.load(tiny_run, device="cpu")(2, frames, loop=True).frames.astype(int)
    steps = np.abs(clips - np.roll(clips, 1, axis=1)).mean((2, 3, 4))
    assert clips.shape[1] == frames and (steps[:, 0] <= steps[:, 1:].max(1)).all()


def test_what_cannot_loop_is_refused(tiny_run):
    pipe = onetake.load(tiny_run, device="cpu")
    with pytest.raises(ConfigError, match="at least 4 frames"):
        pipe(frames=3, loop=True)
    with pytest.raises(ConfigError, match="cannot hold observed frames"):
        pipe(observed={0: np.zeros((32, 32), np.uint8)}, loop=True)
