import numpy as np
import pytest

import onetake
from onetake.config.sample_options import SampleOptions
from onetake.data.catalog import build_catalog
from onetake.errors import ConfigError
from onetake.media import fit_frames
from onetake.workflows.sample import sample


@pytest.fixture(scope="module")
def pipe(tiny_run):
    return onetake.load(tiny_run, device="cpu")


@pytest.fixture(scope="module")
def source(clips):
    """Longer than the model's window, and larger than its size."""
    return onetake.read_video(clips / "07.mp4").frames


@pytest.mark.parametrize("frames", [2, 9, 14])
def test_strength_runs_from_the_clip_itself_to_a_new_one(pipe, source, frames):
    edited = [pipe(source=source[:frames], strength=each).frames[0] for each in (0, 0.2, 0.7, 1)]
    distances = [
        np.abs(each - fit_frames(source[:frames], (32, 32), 1).astype(int)).mean() for each in edited
    ]
    assert 0 == distances[0] < distances[1] < distances[2]
    assert np.array_equal(edited[3], pipe(frames=frames).frames[0])


def test_an_edit_is_one_pass_and_draws_no_label(pipe, source):
    passes = []
    with pipe.generator.register_forward_hook(lambda *_: passes.append(1)):
        made = pipe(source=source[:9], conditions={"ef": 30}, loop=True)
    assert len(passes) == 1 and made.conditions == [{"ef": 30, "view": None}]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"strength": 1.5}, "from 0"),
        ({"strength": float("nan")}, "from 0"),
        ({"frames": 20}, "has 14 frames"),
        ({"source": None, "strength": 0.5}, "Give the clip"),
        ({"source": np.zeros((4, 8, 8, 1))}, "not float64"),
        ({"observed": {0: np.zeros((8, 8), np.uint8)}}, "Leave the observed"),
    ],
)
def test_a_bad_edit_is_refused(pipe, source, keywords, message):
    with pytest.raises(ConfigError, match=message):
        pipe(**{"source": source} | keywords)


def test_the_command_writes_each_edit_beside_its_source(tiny_run, pipe, clips, source, tmp_path):
    options = SampleOptions(from_=clips / "07.mp4", strength=0.4, with_=["ef=30"], format="npy", count=2)
    files = sample(tiny_run, tmp_path, options)
    assert np.array_equal(
        onetake.read_video(files[0]).frames,
        pipe(source=source, strength=0.4, conditions={"ef": 30}).frames[0],
    )
    (pair := tmp_path / "edits" / "edit-0001.mp4").unlink()
    sample(tiny_run, tmp_path, options)
    shown = onetake.read_video(pair).frames.astype(int)
    assert (
        shown.shape[:3] == (14, 32, 66)
        and np.abs(shown[:, :, :32] - fit_frames(source, (32, 32), 1)).mean() < 4
    )
    assert len(build_catalog(tmp_path).entries) == 2
    assert "edits of a real clip" in (tmp_path / "README.md").read_text()
    with pytest.raises(ConfigError, match="Leave one out"):
        sample(tiny_run, tmp_path, SampleOptions(from_=clips / "07.mp4", strength=0.4, keep="first"))
