"""Discs that shrink by `squeeze` from a size of their own, so that the largest frame hides that label."""

import numpy as np
import pytest
import torch

import onetake
from onetake.data.labels.tables import write_table
from onetake.models.pixels import from_pictures

QUICK = {"preset": "tiny", "device": "cpu", "steps": 2, "set": {"data.size": 16, "finishing.train.steps": 1}}


def beat(size, squeeze, start, brightness=200):
    radii = size - squeeze * (1 - np.cos(2 * np.pi * (np.arange(9) - start) / 9))
    distances = np.hypot(*np.mgrid[:16, :16] - 7.5)
    return np.uint8(brightness * (1 + np.tanh(radii[:, None, None] - distances)) / 2)[..., None]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("beats"), np.random.default_rng(0), []
    for index in range(80):
        squeeze, brightness = rng.uniform(0.2, 1.8), rng.uniform(150, 250)
        np.save(folder / f"{index}.npy", beat(rng.uniform(6, 7), squeeze, rng.integers(9), brightness))
        rows.append({"path": f"{index}.npy", "squeeze": squeeze, "brightness": brightness})
    write_table(folder / "labels.csv", rows)
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return onetake.train(data, tmp_path_factory.mktemp("run"), condition="squeeze", **QUICK)


def given(pipe, **keywords):
    """What the generator is called with: z, t, and its keywords."""
    calls = []
    with pipe.generator.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        pipe(conditions={"squeeze": 1}, **keywords)
    (((z, t, _), named),) = calls
    return z, t, named


@pytest.mark.parametrize("start", [0, 3, 7])
def test_an_edit_is_told_the_largest_frame_and_its_timing_and_nothing_of_the_old_label(run, start):
    pipe = onetake.load(run, device="cpu")
    weak, strong = (given(pipe, source=beat(6.5, squeeze, start)) for squeeze in (0.8, 1.6))
    torch.testing.assert_close(weak[:2], strong[:2])
    observed, layout = weak[2]["observed"], pipe.spec.layout
    torch.testing.assert_close(observed, strong[2]["observed"])
    assert layout.shown(observed).flatten().nonzero().tolist() == [[start + layout.time_factor - 1]]
    assert weak[2]["labels"].isfinite().all()
    largest = from_pictures(beat(6.5, 0, 0)[:1])[None]
    torch.testing.assert_close(
        layout.stills(observed).sum((1, 3)), pipe.spec.standardise(pipe.tokenizer.encode(largest))[:, :, 0]
    )


def test_past_half_strength_the_frame_turns_into_noise(run):
    pipe = onetake.load(run, device="cpu")

    def apart(strength):
        small, large = (given(pipe, source=beat(size, 1, 0), strength=strength)[2] for size in (6, 7))
        return (small["observed"] - large["observed"]).norm().item()

    assert apart(0.8) == pytest.approx(0.8 * apart(0.5), rel=1e-3) and apart(0.5) > 0  # 0.8² + 0.6² = 1


def test_a_label_that_every_frame_shows_needs_no_rest_frame(data, run, tmp_path):
    other = onetake.train(data, tmp_path, condition="brightness", tokenizer=str(run), **QUICK)
    assert onetake.load(other).spec.observe.rest is None


def test_fine_tuning_keeps_the_rest_frame(data, run, tmp_path):
    tuned = onetake.train(data, tmp_path, init=str(run), **QUICK)
    assert onetake.load(tuned).spec.observe.rest == onetake.load(run).spec.observe.rest is not None
