import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.errors import DataError
from onetake.media import Source, fit_frames, probe, read_frames, write_video

sides = st.integers(1, 90)


@given(sides, sides, sides, sides, st.sampled_from([1, 3]), st.sampled_from([1, 3]), st.integers(0, 255))
def test_any_shape_fits_any_size_and_keeps_its_level(h, w, height, width, stored, channels, level):
    fitted = fit_frames(np.full((2, h, w, stored), level, np.uint8), (height, width), channels)
    assert fitted.shape == (2, height, width, channels)
    assert np.abs(fitted.astype(int) - level).max() <= 1


@pytest.mark.parametrize("suffix", ["mkv", "npy"])
@pytest.mark.parametrize("shape", [(80, 200), (200, 80), (80, 800)])
def test_a_centred_square_stays_a_centred_square(tmp_path, shape, suffix):
    frames = np.zeros((1, *shape, 1), np.uint8)
    frames[:, shape[0] // 2 - 20 : shape[0] // 2 + 20, shape[1] // 2 - 20 : shape[1] // 2 + 20] = 255
    write_video(path := tmp_path / f"a.{suffix}", frames, 25)
    fitted = read_frames(Source(path), probe(Source(path)), [0], fps=None, size=(20, 20), channels=1)
    np.testing.assert_array_equal(fitted[0, ..., 0] > 127, np.pad(np.ones((10, 10), bool), 5))
    np.testing.assert_array_equal(fitted, fit_frames(frames, (20, 20), 1))


@pytest.mark.parametrize("suffix", ["mkv", "npy"])
def test_nothing_outside_the_crop_bleeds_in(tmp_path, suffix):
    frames = np.full((1, 60, 80, 1), 255, np.uint8)
    frames[:, 7:47, 21:61] = 0
    write_video(path := tmp_path / f"a.{suffix}", frames, 25)
    info = probe(Source(path))
    assert not read_frames(
        Source(path), info, [0], fps=None, size=(9, 9), channels=3, crop=(21, 7, 40, 40)
    ).any()


def test_shrinking_does_not_alias():
    stripes = np.tile(np.array([0, 255], np.uint8), (1, 98, 49))[..., None]
    assert np.abs(fit_frames(stripes, (14, 14), 1)[:, 1:-1, 1:-1] - 127.5).max() < 8


def test_colour_becomes_its_luma():
    primaries = 255 * np.eye(3, dtype=np.uint8).reshape(3, 1, 1, 3).repeat(8, 1).repeat(8, 2)
    np.testing.assert_allclose(fit_frames(primaries, (8, 8), 1)[:, 0, 0, 0], [76, 150, 29], atol=1)


def test_floats_are_refused():
    with pytest.raises(DataError, match="uint8"):
        fit_frames(np.zeros((1, 4, 4, 1)), (4, 4), 1)
