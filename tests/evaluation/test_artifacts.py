import numpy as np
import pytest

from onetake.evaluation.real_clips import ClipSet
from onetake.evaluation.realism.artifacts import FLOOR, ratios


def measured(made, real):
    made, real = (ClipSet(clips, [None] * len(clips), []) for clips in (made, real))
    return {name: sets["generated"] for name, sets in ratios({"generated": made}, real, 0).items()}


def ramp(step_at=None, speed=2, frames=9):
    """Rises by 2 levels a column and by `speed` a frame, and by 10 more at one column."""
    columns = 2 * np.arange(32) + (10 * (np.arange(32) >= step_at) if step_at else 0)
    return (columns + np.zeros((32, 1)) + speed * np.arange(frames)[:, None, None]).astype(np.uint8)[
        ..., None
    ]


def test_each_ratio_has_its_closed_form():
    found = measured([ramp(16, speed=6)] * 3, [ramp()] * 3)
    assert found["seam"].value == pytest.approx((12 + FLOOR) / (2 + FLOOR))
    assert found["flicker"].value == pytest.approx((6 + FLOOR) / (2 + FLOOR))
    assert found["travel"].value == pytest.approx((48 + FLOOR) / (16 + FLOOR), rel=1e-4)
    across = measured([ramp(8).swapaxes(1, 2)] * 3, [ramp().swapaxes(1, 2)] * 3)
    assert across["seam"].value == pytest.approx(found["seam"].value)


def test_an_edge_that_real_clips_have_is_no_seam_and_hides_none():
    assert measured([ramp(16)] * 3, [ramp(16)] * 3)["seam"].value == pytest.approx(1)
    assert measured([ramp()] * 3, [ramp(17)] * 3)["seam"].value == pytest.approx(1)
    assert measured([ramp(8)] * 3, [ramp(16)] * 3)["seam"].value > 5


def test_real_clips_hold_1_and_tiles_and_slow_motion_do_not(phantoms):
    made, real = phantoms[0][:60], phantoms[0][60:120]
    assert all(each.low < 1 < each.high for each in measured(made, real).values())
    rng = np.random.default_rng(0)
    tiles = [np.kron(rng.integers(0, 24, (1, 2, 2, 1)), np.ones((1, 32, 32, 1))) for _ in made]
    tiled = [(clip + tile).clip(0, 255).astype(np.uint8) for clip, tile in zip(made, tiles, strict=True)]
    assert measured(tiled, real)["seam"].low > 1.25
    slow = measured([clip[:4].repeat(3, axis=0) for clip in made], real)
    assert max(slow["flicker"].high, slow["travel"].high) < 0.8


def test_a_pulse_in_every_fourth_step_is_a_stutter_though_the_mean_change_is_right():
    steps = np.cumsum([0, 2, 2, 2, 6, 2, 2, 2, 6], dtype=np.uint8)[:, None, None, None]
    found = measured([ramp(speed=0) + steps] * 3, [ramp(speed=3)] * 3)
    assert found["flicker"].value == pytest.approx(1)
    assert found["stutter"].value == pytest.approx((6 + FLOOR) / (2 + FLOOR))


def test_stills_have_no_motion_and_sizes_may_differ():
    stills = [ramp(frames=1), ramp(frames=1)[:, :10], ramp(frames=1)[:, :, :2]]
    assert list(measured(stills, stills)) == ["seam"]
    assert measured([*stills, ramp(speed=4)], [ramp()] * 3)["flicker"].value == pytest.approx(4.25 / 2.25)
