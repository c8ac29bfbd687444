import re

import numpy as np
import pytest
from scipy import ndimage

from onetake.config.schema import DataSettings
from onetake.data.caches.frames import FrameCache
from onetake.data.catalog import build_catalog
from onetake.data.windows import plan_windows
from onetake.evaluation.copies import screen as copies
from onetake.evaluation.copies.filter import ATTEMPT_STRIDE, CopyFilter
from onetake.evaluation.copies.findings import screen_caveats
from onetake.evaluation.copies.screen import CopyScreen
from onetake.evaluation.copies.validator import SampleValidator
from onetake.evaluation.real_clips import RealClips
from onetake.media import read_video, write_video
from onetake.pipeline import VideoOutput

WINDOW = 9


@pytest.fixture(scope="module")
def training(phantoms):
    return phantoms[0][:100]


@pytest.fixture(scope="module")
def screen(phantoms, training):
    return CopyScreen(training, [clip[:WINDOW] for clip in phantoms[0][100:220]])


def flagged(screen, clips):
    return np.mean([match.is_copy for match in screen.nearest(clips)])


def zoomed(clip, factor):
    matrix, centre = np.array([1, 1 / factor, 1 / factor, 1]), np.array([0, 31.5, 31.5, 0])
    return ndimage.affine_transform(clip, np.diag(matrix), centre - matrix * centre, order=1)


def test_finds_planted_copies_with_their_source_frames_and_side(screen, training, tmp_path):
    planted, truth = [], []
    for index, clip in enumerate(training[:40]):
        shift, mirrored = index % 4, index % 3 == 0
        copy = clip[shift : shift + WINDOW, :, :: -1 if mirrored else 1]
        write_video(tmp_path / "copy.mp4", copy.copy(), 16)
        planted.append(read_video(tmp_path / "copy.mp4").frames)
        truth.append((index, mirrored, True))
    matches = screen.nearest(planted)
    assert [(each.index, each.mirrored, each.is_copy) for each in matches] == truth
    # The frames on either side of a beat's end look the same, so only those before it have one answer.
    assert all(
        abs(each.frames[1] - 1 - index % 4) <= 1 or each.frames[1] > 7 for index, each in enumerate(matches)
    )


@pytest.mark.parametrize(
    ("change", "how"),
    [
        (lambda clip: np.roll(clip, 2, axis=2), "moved by 3%"),
        (lambda clip: ndimage.shift(clip, (0, -4.5, 4.5, 0), order=1), "moved by 10%"),
        (lambda clip: zoomed(clip, 1.15), "zoomed to 115%"),
        (lambda clip: zoomed(clip, 0.85), "zoomed to 8[456]%"),
        (lambda clip: ndimage.rotate(clip, 10, (1, 2), reshape=False, order=1), "turned by 10°"),
        (lambda clip: clip[::-1, :, ::-1], "mirrored, reversed"),
        (lambda clip: clip[::2], ""),
        (lambda clip: clip.repeat(2, axis=0), ""),
        (lambda clip: ndimage.gaussian_filter(clip, (0, 1, 1, 0)), ""),
        (lambda clip: clip // 2 + 20, ""),
        (lambda clip: clip.repeat(3, axis=3), ""),
        (lambda clip: clip[5:6], ""),
    ],
)
def test_finds_changed_copies_and_says_how_they_differ(screen, training, change, how):
    matches = screen.nearest(map(change, training[:10]))
    assert [(each.index, each.is_copy) for each in matches] == [(index, True) for index in range(10)]
    assert sum(bool(re.fullmatch(how, each.how)) for each in matches) >= 8


def test_finds_a_copy_within_a_longer_clip(screen, phantoms, training):
    (match,) = screen.nearest([np.concatenate([*phantoms[0][300:302], training[7][:8], phantoms[0][303]])])
    assert (match.index, match.is_copy, match.frames[24:32]) == (7, True, list(range(8)))


def test_passes_independent_clips(screen, phantoms):
    assert screen.calibration_clips == 120
    assert 0 < flagged(screen, [clip[:WINDOW] for clip in phantoms[0][220:]]) <= 0.10


def test_a_blank_clip_is_no_copy(screen):
    assert [match.similarity for match in screen.nearest([np.full((3, 8, 8, 1), 90, np.uint8)])] == [
        pytest.approx(0, abs=0.01)
    ]


def test_matches_do_not_depend_on_how_the_search_is_cut(screen, phantoms, monkeypatch):
    clips = phantoms[0][300:306]
    expected = screen.nearest(clips)
    monkeypatch.setattr(copies, "STRETCHES_AT_ONCE", 7)
    assert screen.nearest(clips) == expected


def test_one_more_clip_is_searched_at_the_same_threshold(screen, phantoms):
    source = next(clip for clip in phantoms[0][310:] if not flagged(screen, [clip]))
    wider = screen.including(source, "source")
    (match,) = wider.nearest([source])
    assert (match.name, match.is_copy, wider.threshold) == ("source", True, screen.threshold)
    assert not flagged(screen, [source])


def test_without_held_out_clips_none_is_matched_with_itself(training):
    screen = CopyScreen(training[:30], training[:30], [[index] for index in range(30)])
    assert screen.threshold < 0.97
    assert flagged(screen, training[:30]) == 1


def test_the_guard_in_training_searches_every_clip(tmp_path):
    clips = np.random.default_rng(0).integers(0, 256, (520, 1, 16, 16, 1), np.uint8)
    for index, clip in enumerate(clips):
        np.save(tmp_path / f"{index}.npy", clip)
    data, entries = (
        DataSettings(size=16, frames=1, channels=1),
        build_catalog(tmp_path, val_fraction=0.04).entries,
    )
    real = RealClips(plan_windows(entries, data, 1), FrameCache(tmp_path / "cache"), data)
    training = real.split("train")
    assert len(training) > 400
    matches = SampleValidator(real, 8, 0).screen.nearest(real.pictures(training[-40:]))
    assert all(match.similarity > 0.999 for match in matches)


def test_held_out_duplicates_of_training_clips_are_reported(screen, training):
    leaky = CopyScreen(training[:10], training[5:15])
    assert "nearly duplicate" in " ".join(screen_caveats(100, True, leaky.threshold))
    assert not list(screen_caveats(screen.calibration_clips, True, screen.threshold))


def test_a_flagged_clip_is_replaced_with_its_siblings_and_keeps_its_labels(phantoms, screen, training):
    fresh = [clip for clip in phantoms[0][300:] if not flagged(screen, [clip])]
    by_noise = {0: fresh[0], 1: fresh[1], 1 + ATTEMPT_STRIDE: fresh[2]}

    def make(conditions, indices):
        """Noise 1 gives a training clip, but only with the label 'copy'."""
        pairs = zip(conditions, indices, strict=True)
        clips = [training[0] if (row["kind"], i) == ("copy", 1) else by_noise[i] for row, i in pairs]
        return VideoOutput(np.stack(clips), None, conditions, None, list(indices))

    rows = [{"kind": kind} for kind in ("copy", "copy", "other")]
    made = CopyFilter(screen, make)(rows, [0, 1, 1])
    assert (made.conditions, made.indices) == (rows, [0, 1 + ATTEMPT_STRIDE, 1 + ATTEMPT_STRIDE])
    np.testing.assert_array_equal(made.frames, [fresh[0], fresh[2], fresh[2]])
