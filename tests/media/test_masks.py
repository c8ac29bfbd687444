import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from onetake.errors import DataError
from onetake.media import fit_frames, write_video
from onetake.media.masks import fit_masks, is_lossy, read_mask
from onetake.media.masks.classes import numbers_of
from onetake.media.overlay import overlay
from onetake.media.reading import find_clip, read_whole

CLASSES = np.zeros((3, 24, 32), np.uint8)
CLASSES[:, 4:12, 6:20], CLASSES[1, 14:20, 2:10] = 1, 3


def read(path):
    return numbers_of(np.stack(list(read_mask(*find_clip(path)))))


@pytest.mark.parametrize("suffix", ["mkv", "npy"])
def test_class_numbers_come_back_as_stored(tmp_path, suffix):
    write_video(path := tmp_path / f"mask.{suffix}", CLASSES[..., None], 10)
    assert np.array_equal(read(path), CLASSES) and not is_lossy(find_clip(path)[0])


def test_a_deep_nifti_mask_is_not_windowed_and_lies_as_its_clip_does(tmp_path):
    volume = CLASSES.T[:, :, None].astype(np.int16) * 100
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([-1, 1, 1, 1])), path := tmp_path / "mask.nii.gz")
    assert np.unique(read(path)).tolist() == [0, 100, 300]
    assert np.array_equal(read(path) > 0, read_whole(*find_clip(path)).frames[..., 0] > 0)


def test_a_colour_is_one_value(tmp_path):
    Image.fromarray(np.uint8([[0, 0, 0], [255, 0, 0], [0, 0, 0], [0, 0, 9]])[CLASSES[1]]).save(
        tmp_path / "m.png"
    )
    assert np.unique(read(tmp_path / "m.png")).tolist() == [0, 9, 0xFF0000]


def test_fractions_are_refused_and_a_lossy_codec_is_noticed(tmp_path):
    np.save(tmp_path / "soft.npy", CLASSES / 2)
    with pytest.raises(DataError, match="whole numbers"):
        read(tmp_path / "soft.npy")
    write_video(tmp_path / "mask.mp4", CLASSES[..., None], 10)
    assert is_lossy(find_clip(tmp_path / "mask.mp4")[0])


@given(st.integers(16, 60), st.integers(16, 60))
def test_a_mask_is_fitted_as_its_picture_is_and_gains_no_class(height, width):
    fitted = fit_masks(CLASSES, (height, width))
    picture = fit_frames(np.uint8(CLASSES > 0)[..., None] * 255, (height, width), 1)[..., 0]
    assert set(np.unique(fitted)) <= {0, 1, 3}
    assert fitted[picture > 215].all() and not fitted[picture < 40].any()


def test_an_overlay_tints_each_class_in_its_own_colour_and_nothing_else():
    shown = overlay(np.full((*CLASSES.shape, 1), 90, np.uint8), CLASSES)
    assert (shown[CLASSES == 0] == 90).all() and len(np.unique(shown.reshape(-1, 3), axis=0)) == 3
