import numpy as np
import pytest
import torch

import onetake
from onetake.errors import ConfigError
from onetake.models.pixels import from_pictures, to_pictures
from onetake.pipeline import VideoPipeline
from tests.test_stored import VERSIONS


@pytest.fixture(scope="module")
def pipe(tiny_run):
    return onetake.load(tiny_run, device="cpu")


@pytest.fixture
def passes(pipe):
    """The keywords of each pass through the generator."""
    seen = []
    hook = pipe.generator.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append(kwargs), with_kwargs=True
    )
    yield seen
    hook.remove()


def changed(pipe, section, **settings):
    spec = pipe.spec.model_copy(update={section: getattr(pipe.spec, section).model_copy(update=settings)})
    return VideoPipeline(pipe.generator, pipe.tokenizer, spec)


PICTURE = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (64, 1))[..., None]


def test_a_clip_depends_on_the_seed_and_its_index_alone(pipe):
    many = pipe(count=5, seed=3)
    assert (many.frames.shape, many.frames.dtype) == ((5, 9, 32, 32, 1), np.uint8)
    assert np.array_equal(pipe(count=2, seed=3).frames, many.frames[:2])
    assert np.array_equal(pipe(indices=[4], seed=3).frames[0], many.frames[4])
    assert len({clip.tobytes() for clip in [*many.frames, *pipe(seed=4).frames]}) == 6


def test_small_clips_get_a_core_each_and_equal_those_made_alone(pipe, two_threads):
    cores = set()
    with pipe.generator.register_forward_pre_hook(lambda *_: cores.add(torch.get_num_threads())):
        together = pipe(count=6, seed=3).frames
    assert (cores, torch.get_num_threads()) == ({1}, 2)
    assert np.array_equal(together, [pipe(indices=[index], seed=3).frames[0] for index in range(6)])


def test_labels_steer_and_the_rest_are_drawn_from_the_training_range(pipe):
    low, high = (pipe(count=3, conditions={"ef": ef}) for ef in (25, 70))
    assert not np.array_equal(low.frames, high.frames)
    assert all(row["ef"] == 25 and row["view"] in "AB" for row in low.conditions)
    assert all(20 <= row["ef"] <= 72.5 for row in pipe(count=8).conditions)
    assert pipe(observed={0: PICTURE}).conditions == [{"ef": None, "view": None}]


@pytest.mark.parametrize(
    ("kind", "options", "count"),
    [
        ("mean", {}, 1),
        ("mean", {"guidance": 3}, 1),
        ("mean", {"steps": 2}, 2),
        ("linear", {"steps": 3}, 3),
        ("linear", {"steps": 3, "solver": "heun"}, 6),
        ("linear", {"steps": 3, "guidance": 2}, 6),
    ],
)
def test_the_number_of_network_passes(pipe, passes, kind, options, count):
    changed(pipe, "flow", type=kind)(**options)
    assert len(passes) == count


def test_guidance_reaches_the_network_and_changes_the_clip(pipe, passes):
    assert not np.array_equal(pipe(guidance=8).frames, pipe().frames)
    assert passes[0]["guidance"].tolist() == [8]


@pytest.mark.parametrize("frames", [1, 2, 6, 9, 10, 31])
def test_any_length_and_size(pipe, frames):
    assert pipe(frames=frames, size=(20, 44)).frames.shape == (1, frames, 20, 44, 1)


def test_a_long_clip_continues_from_its_own_last_frames(pipe, passes):
    first = pipe(frames=9).frames
    longer = pipe(frames=15).frames
    assert np.array_equal(longer[:, :6], first[:, :6])
    shown = pipe.spec.layout.stills(passes[-1]["observed"])[:, 0, :, :3]
    expected = torch.cat([pipe.tokenizer.encode(from_pictures(first[:, [i]])) for i in (6, 7, 8)], dim=2)
    torch.testing.assert_close(pipe.spec.restore(shown), expected, atol=0.015, rtol=0)


def test_observed_frames_reach_the_window_that_holds_them(pipe, passes):
    pipe(frames=15, observed={1: PICTURE, 14: PICTURE})
    flags = [pipe.spec.layout.shown(each["observed"]).flatten().nonzero()[:, 0].tolist() for each in passes]
    assert flags == [[1], [0, 1, 2, 8]]


def test_only_the_frames_between_observed_ones_get_less_noise(pipe):
    seen = []
    with pipe.generator.register_forward_pre_hook(lambda _, args: seen.append(args[0])):
        pipe(seed=1)
        pipe(seed=1, observed={1: PICTURE, 4: PICTURE, 6: PICTURE})
    plain, observed = (z[0].std((0, 2, 3)) for z in seen)
    assert np.flatnonzero(observed != plain).tolist() == [2, 3, 5]
    assert (observed <= plain).all()


def test_a_model_that_never_learned_shown_frames_returns_them_through_the_tokenizer():
    pipe, picture = onetake.load(VERSIONS[0] / "run"), PICTURE[::4, ::4]
    expected = to_pictures(pipe.tokenizer.decode(pipe.tokenizer.encode(from_pictures(picture[None, None]))))
    made = changed(pipe, "observe", loss="hidden")(observed={0: picture}).frames
    assert np.abs(made[:, :1].astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "at least 1"),
        ({"steps": 0}, "at least 1"),
        ({"guidance": 9}, "from 1 to 8"),
        ({"size": (20_000, 8)}, "16,384"),
        ({"count": 10**9}, "GiB"),
        ({"observed": {9: PICTURE}}, "frames 0 to 8"),
        ({"observed": {0: PICTURE / 255}}, "uint8"),
        ({"count": 3, "conditions": [{}]}, "one entry for each"),
    ],
)
def test_a_bad_request_names_its_cause(pipe, options, message):
    with pytest.raises(ConfigError, match=message):
        pipe(**options)


def test_a_sweep_draws_the_other_labels_once(pipe):
    for index in range(6):
        made = pipe(conditions=[{"view": view} for view in "AB"], indices=[index] * 2)
        assert len({row["ef"] for row in made.conditions}) == 1
