"""What follows from the budget and the size: the default size, the compression and the augmented copies."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onetake
from onetake.config.layers import flag_settings
from onetake.config.options import TrainOptions
from onetake.config.presets import compression_for_size, size_for_budget
from onetake.run.setup.opening import open_run
from onetake.training.budget import Clock

QUICK = {"preset": "tiny", "steps": 2, "device": "cpu"}


def write_clips(folder, side):
    folder.mkdir()
    for index, clip in enumerate(np.random.default_rng(0).integers(256, size=(6, 3, side, side, 1))):
        np.save(folder / f"{index}.npy", clip.astype(np.uint8))
    return folder


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("large") / "clips", 260)


def settled(clips, folder, **options):
    flags = flag_settings(clips, TrainOptions(device="cpu", set=["data.keep_text=true"], **options))
    with open_run(flags, None, folder, Clock(), generator=True, dry=True) as run:
        return run.config


@pytest.mark.parametrize(
    ("options", "size", "factor"),
    [
        ({"minutes": 1}, 64, 16),
        ({"minutes": 40}, 128, 16),
        ({"minutes": 5000}, 256, 32),
        ({"steps": 100_000}, 64, 16),
        ({"minutes": 5000, "size": 64}, 64, 16),
        ({"minutes": 1, "size": 256}, 256, 32),
    ],
)
def test_the_size_follows_the_budget_and_the_compression_the_size(large, tmp_path, options, size, factor):
    config = settled(large, tmp_path / "run", **options)
    assert (config.data.size, config.tokenizer.space_factor) == (size, factor)


def test_no_budget_enlarges_the_clips(tmp_path):
    assert settled(write_clips(tmp_path / "clips", 100), tmp_path / "run", minutes=5000).data.size == 96


@given(st.floats(0.1, 1e5))
def test_a_default_size_fills_whole_cells_of_a_small_grid(minutes):
    size = size_for_budget("cpu", minutes)
    cells, left = divmod(size, compression_for_size("cpu", size))
    assert left == 0
    assert 4 <= cells < 12


def test_a_longer_budget_gets_more_augmented_copies(large, tmp_path):
    budgets = (0.001, 0.01, 1)
    views = [settled(large, tmp_path / f"{each}", minutes=each, size=64).data.views for each in budgets]
    assert 0 == views[0] < views[1] < views[2]


def test_clips_with_as_many_cells_get_as_many_augmented_copies(large, tmp_path):
    views = [settled(large, tmp_path / f"{each}", steps=100, size=each).data.views for each in (128, 256)]
    assert 1 < views[0] == views[1] < 12


def test_a_given_tokenizer_brings_the_size_that_it_learned(large, tmp_path):
    onetake.train_tokenizer(large, tmp_path / "tokenizer", size=48, **QUICK)
    given = {"tokenizer": str(tmp_path / "tokenizer"), "minutes": 5000}
    assert settled(large, tmp_path / "run", **given).data.size == 48
    assert settled(large, tmp_path / "other", size=32, **given).data.size == 32


def test_a_large_size_trains_and_samples(large, tmp_path, capsys):
    settings = {"tokenizer.space_factor": 64, "data.keep_text": True}
    run = onetake.train(large, tmp_path / "run", size=256, set=settings, **QUICK)
    assert "the clips allow 256, and the budget allows 32" in "".join(capsys.readouterr())
    pipe = onetake.load(run)
    assert pipe(count=1).frames.shape == (1, 3, 256, 256, 1)
    assert list(pipe.spec.cells) == [(4, 4)]
