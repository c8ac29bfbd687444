import numpy as np
import pytest
import yaml

import onetake
from onetake.config.layers import flag_settings
from onetake.config.options import TrainOptions
from onetake.config.schema import DataSettings
from onetake.data.catalog import build_catalog
from onetake.errors import ConfigError
from onetake.run.compression import choose_compression, linear_code_errors
from onetake.run.opening import open_run
from onetake.run.stillness import hardly_move, moving_share
from onetake.training.budget import Clock
from tests.workflows.test_fixed_scene import settled


def clips_of_rank(folder, rank, size, noise=0):
    """Each 8x8 block mixes `rank` fixed patterns. The noise is new in every frame."""
    rng = np.random.default_rng(0)
    patterns = np.linalg.qr(rng.normal(size=(64, rank)))[0].T.reshape(rank, 8, 8)
    for index in range(6):
        weights = rng.normal(0, 240 / rank**0.5, (size // 8, size // 8, rank))
        picture = np.einsum("hwk,kpq->hpwq", weights, patterns).reshape(size, size)
        clip = 128 + picture + rng.normal(0, noise, (17, size, size))
        np.save(folder / f"{index}.npy", clip.clip(0, 255).astype(np.uint8))
    return folder


def chosen(folder, size):
    return choose_compression(build_catalog(folder).entries, DataSettings(size=size, channels=1))


def test_the_error_is_the_variance_that_is_left_out():
    spreads = np.arange(4, 0, -1)
    blocks = np.concatenate([np.diag(spreads), -np.diag(spreads)]).reshape(8, 2, 2, 1)
    left = [(spreads[kept:] ** 2 / 4).sum() / 4 for kept in range(4)]
    assert linear_code_errors(list(blocks), 2) == pytest.approx(left)


@pytest.mark.parametrize(
    ("rank", "size", "expected"),
    [(7, 64, (8, 8)), (15, 64, (8, 16)), (60, 64, (8, 32)), (2, 64, (8, 8)), (2, 128, (16, 12))],
)
def test_the_latent_is_the_smallest_that_holds_the_pictures(tmp_path, rank, size, expected):
    assert chosen(clips_of_rank(tmp_path, rank, size), size) == expected


def test_speckle_that_changes_with_every_frame_asks_for_no_more(tmp_path):
    assert chosen(clips_of_rank(tmp_path, 7, 64, noise=15), 64) == (8, 8)


@pytest.mark.parametrize(
    ("given", "channels"),
    [({}, 24), ({"tokenizer.space_factor": 16}, 16), ({"tokenizer.latent_channels": 5}, 5)],
)
def test_training_measures_unless_a_compression_is_given(tmp_path_factory, tmp_path, given, channels):
    clips = clips_of_rank(tmp_path_factory.mktemp("clips"), 23, 64)
    onetake.train_tokenizer(clips, tmp_path, preset="cpu", steps=1, device="cpu", set=given)
    assert onetake.load_tokenizer(tmp_path).grid.latent_channels == channels


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"size": 64}, ("speckled", 8)),
        ({}, ("sliding", 14)),
        ({"frames": 1}, ("streaked", 12)),
        ({"set": {"tokenizer.type": "lapped"}}, ("lapped", 12)),
        ({"size": 64, "set": {"tokenizer.type": "sliding"}}, ("sliding", 10)),
        ({"size": 64, "set": {"data.scene": True}}, ("matted", 12)),
    ],
    ids=str,
)
def test_the_clips_choose_the_kind_of_tokenizer(tmp_path_factory, tmp_path, options, expected):
    clips = clips_of_rank(tmp_path_factory.mktemp("clips"), 2, 128)
    tokenizer = settled(clips, tmp_path, **{"size": 128, "frames": 5} | options).tokenizer
    assert (tokenizer.type, tokenizer.latent_channels) == expected


@pytest.mark.parametrize("given", [{"tokenizer.latent_channels": 2}, {"tokenizer.time_factor": 1}], ids=str)
def test_a_sliding_tokenizer_without_room_for_shifts_is_refused(tmp_path_factory, tmp_path, given):
    clips = clips_of_rank(tmp_path_factory.mktemp("clips"), 2, 32)
    with pytest.raises(ConfigError, match="a sliding tokenizer needs"):
        settled(clips, tmp_path, set=given | {"tokenizer.type": "sliding"})


@pytest.mark.parametrize(("frames", "given", "views"), [(1, {}, 15), (1, {"data.views": 0}, 0), (5, {}, 0)])
def test_a_few_stills_get_views_unless_told_otherwise(tmp_path_factory, tmp_path, frames, given, views):
    clips, rng = tmp_path_factory.mktemp("clips"), np.random.default_rng(0)
    for index in range(4):
        np.save(clips / f"{index}.npy", rng.integers(256, size=(frames, 32, 32, 1), dtype=np.uint8))
    onetake.train_tokenizer(clips, tmp_path, preset="cpu", steps=1, device="cpu", set=given)
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["data"]["views"] == views


@pytest.mark.parametrize(("size", "frames", "rows"), [(32, 9, 32), (128, 33, 12)])
def test_larger_clips_are_finished_in_smaller_batches(tmp_path_factory, tmp_path, size, frames, rows):
    clips = tmp_path_factory.mktemp("clips")
    np.save(
        clips / "0.npy", np.random.default_rng(0).integers(256, size=(frames, size, size, 1), dtype=np.uint8)
    )
    onetake.train_tokenizer(clips, tmp_path, preset="cpu", steps=1, device="cpu", size=size, frames=frames)
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["finishing"]["train"]["batch_size"] == rows


@pytest.mark.parametrize(
    ("size", "given", "expected"),
    [
        (64, {}, (0.25, 2, 1.5, 0.8)),
        (128, {}, (0.75, 1, 40, 0)),
        (128, {"finishing.distil_share": 0}, (0, 2, 1.5, 0.8)),
        (128, {"finishing.anchor_weight": 2, "flow.time_mean": 1}, (0.75, 1, 2, 1)),
    ],
    ids=str,
)
def test_large_blocks_are_distilled_longer_and_held_closer(tmp_path_factory, tmp_path, size, given, expected):
    clips = clips_of_rank(tmp_path_factory.mktemp("clips"), 2, size)
    flags = flag_settings(
        clips, TrainOptions.from_keywords({"preset": "cpu", "size": size, "device": "cpu", "set": given})
    )
    with open_run(flags, None, tmp_path, Clock(), generator=True) as run:
        finishing, flow = run.config.finishing, run.config.flow
    assert (
        finishing.distil_share,
        finishing.anchor_cells,
        finishing.anchor_weight,
        flow.time_mean,
    ) == expected


@pytest.mark.parametrize(
    ("options", "views"),
    [
        ({"steps": 5}, 11),
        ({"minutes": 10}, 11),
        ({"minutes": 0.1}, 3),  # pays for 19 clips of 17 frames
        ({"size": 64}, 0),
        ({"set": {"data.scene": True}}, 0),
        ({"set": {"finishing.time_share": 0}}, 0),
    ],
    ids=str,
)
def test_large_blocks_get_the_fading_views_that_the_budget_pays_for(tmp_path, options, views):
    (clips := tmp_path / "clips").mkdir()
    data = settled(clips_of_rank(clips, 2, 128), tmp_path / "run", **{"size": 128} | options).data
    assert (data.views, data.fade_views) == (views, views > 0)


def test_a_given_tokenizer_with_large_blocks_gets_the_same_recipe(tmp_path):
    (clips := tmp_path / "clips").mkdir()
    options = {"preset": "cpu", "size": 128, "frames": 5, "device": "cpu"}
    onetake.train_tokenizer(clips_of_rank(clips, 2, 128), tmp_path / "tokenizer", steps=1, **options)
    own = settled(clips, tmp_path / "own", size=128, frames=5)
    given = settled(clips, tmp_path / "given", size=128, frames=5, tokenizer=str(tmp_path / "tokenizer"))
    assert given.finishing.autoguidance > 1
    assert (given.finishing, given.flow, given.data) == (own.finishing, own.flow, own.data)


def test_the_moving_share_is_that_of_the_edges_which_change():
    rng = np.random.default_rng(0)
    still, changing = rng.normal(size=(1, 64, 64, 1)), rng.normal(size=(200, 64, 64, 1))
    assert moving_share(128 + 3 * still + changing) == pytest.approx(1 / (1 + 3**2), rel=0.05)
    assert moving_share(np.zeros((3, 4, 4, 1))) == 0


@pytest.mark.parametrize(
    ("noise", "given", "weight"),
    [(2, {}, 3), (15, {}, 0), (2, {"flow.motion_weight": 1}, 1), (2, {"data.scene": True}, 0)],
    ids=str,
)
def test_motion_weighs_more_where_there_is_little(tmp_path, noise, given, weight):
    (clips := tmp_path / "clips").mkdir()
    config = settled(clips_of_rank(clips, 7, 64, noise), tmp_path / "run", set=given)
    assert config.flow.motion_weight == weight


def test_the_heart_moves_little_and_the_lungs_do_not(shared):
    for name, expected in (("cardiac_mri", True), ("lung_ultrasound", False)):
        entries = build_catalog(shared / "data" / name).entries
        assert hardly_move(entries, DataSettings(channels=1)) == expected


@pytest.mark.parametrize(("minutes", "expected"), [(5, (2, 2)), (60, (30, 5)), (600, (40, 10))])
def test_a_gpu_gets_fading_views_and_the_validations_that_its_budget_pays_for(tmp_path, minutes, expected):
    (clips := tmp_path / "clips").mkdir()
    config = settled(clips_of_rank(clips, 7, 64, 15), tmp_path / "run", preset="small", minutes=minutes)
    assert (config.train.validations, config.finishing.train.validations) == expected
    assert (config.data.views, config.data.fade_views) == (11, True)
