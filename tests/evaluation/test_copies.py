import numpy as np
import pytest

from onetake.evaluation import copies
from onetake.evaluation.copies import CopyScreen
from onetake.evaluation.copy_findings import screen_caveats
from onetake.media import read_video, write_video

WINDOW = 9


@pytest.fixture(scope="module")
def training(phantoms):
    return phantoms[0][:100]


@pytest.fixture(scope="module")
def screen(phantoms, training):
    return CopyScreen(training, [clip[:WINDOW] for clip in phantoms[0][100:220]])


def flagged(screen, clips):
    return np.mean([screen.flags(match) for match in screen.nearest(clips)])


def test_finds_planted_copies_with_their_source_shift_and_side(screen, training, tmp_path):
    planted, truth = [], []
    for index, clip in enumerate(training[:40]):
        shift, mirrored = index % 4, index % 3 == 0
        copy = clip[shift : shift + WINDOW, :, :: -1 if mirrored else 1]
        write_video(tmp_path / "copy.mp4", copy.copy(), 16)
        planted.append(read_video(tmp_path / "copy.mp4").frames)
        truth.append((index, shift, mirrored))
    assert flagged(screen, planted) >= 0.95
    assert [(each.index, each.shift, each.mirrored) for each in screen.nearest(planted)] == truth


def test_passes_independent_clips(screen, phantoms):
    assert screen.calibration_clips == 120
    assert 0 < flagged(screen, [clip[:WINDOW] for clip in phantoms[0][220:]]) <= 0.10


def test_finds_stills_and_longer_darker_or_colour_copies(screen, training):
    clip = training[7]
    variants = [clip[5:6], np.concatenate([training[0][:3], clip]), clip // 2 + 20, clip.repeat(3, axis=3)]
    matches = screen.nearest(variants)
    assert [(each.index, each.shift) for each in matches] == [(7, 5), (7, -3), (7, 0), (7, 0)]
    assert all(map(screen.flags, matches))


def test_matches_do_not_depend_on_the_batch(screen, phantoms, monkeypatch):
    clips = [clip[: 4 + index % 2] for index, clip in enumerate(phantoms[0][300:306])]
    together = screen.nearest(clips)
    monkeypatch.setattr(copies, "FRAMES_AT_ONCE", 40)
    for expected, clip in zip(together, clips, strict=True):
        (alone,) = screen.nearest([clip])
        assert (alone.index, alone.similarity) == (expected.index, pytest.approx(expected.similarity))


def test_without_held_out_clips_none_is_matched_with_itself(training):
    screen = CopyScreen(training[:30], training[:30], own=range(30))
    assert screen.threshold < 0.97
    assert flagged(screen, training[:30]) == 1


def test_held_out_duplicates_of_training_clips_are_reported(screen, training):
    leaky = CopyScreen(training[:10], training[5:15])
    assert "nearly duplicate" in " ".join(screen_caveats(100, True, leaky.threshold))
    assert not list(screen_caveats(screen.calibration_clips, True, screen.threshold))
