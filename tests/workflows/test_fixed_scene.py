import json
import shutil

import numpy as np
import pytest
import torch

import onetake
from onetake.config.layers import flag_settings
from onetake.config.options import TrainOptions
from onetake.errors import ModelError
from onetake.run.fixed_camera import shared_detail
from onetake.run.opening import open_run
from onetake.training.budget import Clock

QUICK = {"preset": "tiny", "steps": 2, "device": "cpu"}


def scene(seed):
    return np.kron(np.random.default_rng(seed).integers(40, 160, (8, 8)), np.ones((4, 4))).astype(np.uint8)


def write_clips(folder, scenes):
    """A bright dot crosses each clip's scene."""
    folder.mkdir()
    for index, picture in enumerate(scenes):
        clip = np.repeat(picture[None], 5, axis=0)
        clip[range(5), 2 * index, range(5)] = 255
        np.save(folder / f"{index}.npy", clip)
    return folder


def settled(clips, run, **options):
    flags = flag_settings(clips, TrainOptions.from_keywords({"preset": "cpu", "device": "cpu"} | options))
    with open_run(flags, None, run, Clock(), generator=True) as opened:
        return opened.config


def has_scene(clips, run, **options):
    return settled(clips, run, **options).data.scene


def picture_of(run):
    """What the model decodes where its generator gives nothing."""
    pipe = onetake.load(run)
    return pipe.tokenizer.decode(pipe.spec.restore(torch.zeros(1, 8, 2, 4, 4)))[0, 0, -1].detach().numpy()


def likeness(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    clips, settings = write_clips(folder / "clips", [scene(0)] * 10), {"data.scene": True}
    return onetake.train(clips, folder / "run", tokenizer_steps=1, set=settings, **QUICK)


def test_shared_detail_is_the_scenes_share_of_the_variance():
    rng = np.random.default_rng(0)
    frames = rng.normal(0, 3, (64, 64, 1)) + rng.normal(0, 2, (8, 64, 64, 1))
    assert shared_detail(frames) == pytest.approx(9 / 13, abs=0.02)
    assert shared_detail(np.zeros((8, 4, 4, 3), np.uint8)) == 0


@pytest.mark.parametrize(
    ("seeds", "options", "expected"),
    [
        ([0] * 10, {}, True),
        (range(10), {}, False),
        ([0] * 4, {}, False),
        ([0] * 10, {"set": {"data.scene": False}}, False),
        ([0] * 10, {"set": {"data.standardise": "off"}}, False),
        ([0] * 10, {"preset": "echolvfm"}, False),
    ],
    ids=str,
)
def test_it_is_on_where_enough_clips_share_their_detail(tmp_path, seeds, options, expected):
    clips = write_clips(tmp_path / "clips", map(scene, seeds))
    config = settled(clips, tmp_path / "run", **options)
    assert config.data.scene == (config.flow.time_mean == 0.3) == expected


def test_clips_that_share_only_a_layout_have_none(clips, tmp_path):
    assert not has_scene(clips, tmp_path)


def test_a_model_that_has_learned_nothing_holds_the_scene_at_any_size(run):
    assert likeness(picture_of(run), scene(0)) > 0.95
    assert onetake.load(run)(count=1, size=(48, 16)).frames.shape == (1, 5, 48, 16, 1)


def test_fine_tuning_takes_the_new_clips_scene_or_none(run, tmp_path):
    other = write_clips(tmp_path / "other", [scene(0).T] * 10)
    tuned = picture_of(onetake.train(other, tmp_path / "tuned", init=run, **QUICK))
    assert likeness(tuned, scene(0).T) > 0.8 > 0.3 > likeness(tuned, scene(0))
    varied = write_clips(tmp_path / "varied", map(scene, range(10)))
    assert not has_scene(varied, tmp_path / "run", init=run)
    assert has_scene(write_clips(tmp_path / "few", [scene(0)] * 3), tmp_path / "of_few", init=run)


def test_a_generator_that_draws_its_scene_itself_goes_on_so(tiny_run, run, tmp_path):
    assert not has_scene(run.parent / "clips", tmp_path, init=tiny_run, set={"data.condition": []})


@pytest.mark.parametrize(
    "damage",
    [{"gain": 0}, {"picture": []}, {"picture": [[[]]] * 8}, {"picture": [[[1], [1, 2]]] * 8}],
    ids=str,
)
def test_a_damaged_scene_is_named(run, tmp_path, damage):
    index = shutil.copytree(run / "model", tmp_path / "model") / "model_index.json"
    stored = json.loads(index.read_text())
    stored["spec"]["scene"] |= damage
    index.write_text(json.dumps(stored))
    with pytest.raises(ModelError, match=r"spec\.scene"):
        onetake.load(index.parent)


@pytest.fixture(scope="module")
def matted(run):
    settings = {"data.scene": True, "tokenizer.type": "matted", "tokenizer.crop": 16}
    return onetake.train(
        run.parent / "clips", run.parent / "matted", tokenizer_steps=2, set=settings, **QUICK
    )


def held_by(run):
    return ((onetake.load_tokenizer(run).scene[0] + 1) * 127.5).round().numpy()


def test_a_matted_tokenizer_holds_the_scene_without_what_crosses_it(matted):
    assert np.array_equal(held_by(matted), scene(0))
    assert likeness(picture_of(matted), scene(0)) > 0.99
    assert onetake.load(matted)(count=1, size=(48, 16)).frames.shape == (1, 5, 48, 16, 1)


@pytest.mark.parametrize(
    ("how", "more"),
    [("init", {}), ("tokenizer", {}), ("init", {"tokenizer_steps": 1, "set": {"tokenizer.augment": True}})],
    ids=str,
)
def test_a_given_matted_tokenizer_takes_the_new_scene_and_keeps_it(matted, tmp_path, how, more):
    clips, options = write_clips(tmp_path / "clips", [scene(1)] * 10), QUICK | {how: str(matted)} | more
    run = onetake.train(clips, tmp_path / "run", **options)
    assert np.array_equal(held_by(run), scene(1))
    assert np.array_equal(held_by(matted), scene(0))
    for index in range(14):
        np.save(clips / f"added{index}.npy", np.repeat(scene(2)[None] + index, 5, axis=0))
    assert np.array_equal(held_by(onetake.train(clips, run, **options | {"steps": 3})), scene(1))


@pytest.mark.parametrize("scenes", [[scene(1)] * 3, [scene(0) + 1] * 10], ids=["few", "alike"])
def test_it_keeps_its_scene_for_clips_that_are_few_or_have_the_same(matted, tmp_path, scenes):
    run = onetake.train(write_clips(tmp_path / "clips", scenes), tmp_path / "run", init=matted, **QUICK)
    assert np.array_equal(held_by(run), scene(0))
