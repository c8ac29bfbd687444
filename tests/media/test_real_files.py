import json
import subprocess
import sys

import av
import numpy as np
import pydicom
import pytest
from PIL import Image

from onetake.errors import DataError
from onetake.media import discover, frame_count, probe, read_frames, read_video


def test_every_file_decodes_as_stated(formats):
    stated = json.loads((formats.parent / "formats.json").read_text())
    sources, skipped = discover(formats)
    assert skipped == []
    assert {source.path.name for source in sources} == set(stated)
    for name, expected in stated.items():
        assert sum(source.path.name == name for source in sources) == expected["clips"], name
        for index in range(expected["clips"]):
            clip = read_video(formats / name, index=index)
            assert clip.frames.dtype == np.uint8
            assert clip.frames.shape[:3] == (expected["frames"], expected["height"], expected["width"]), name
            if expected["fps"]:
                assert clip.fps == pytest.approx(expected["fps"], abs=0.01), name


def test_series_nifti_and_16_bit_video_give_the_same_pictures(formats):
    stored = np.stack(
        [pydicom.dcmread(formats / f"cine_dicom_series/{n}.dcm").pixel_array for n in range(81, 101)]
    )
    expected = np.round(stored * (255 / stored.max()))[..., None]
    for name in ("cine_dicom_series", "derived_cine.nii.gz", "derived_gray16_ffv1.mkv"):
        np.testing.assert_array_equal(read_video(formats / name).frames, expected, name)


@pytest.mark.parametrize(
    ("name", "turns"), [("nasa_13013_rotated.mp4", 1), ("video_90.mov", -1), ("video_180.mov", 2)]
)
def test_phone_video_is_upright(formats, name, turns):
    with av.open(str(formats / name)) as container:
        stored = next(container.decode(video=0)).to_ndarray(format="rgb24")
    assert np.abs(read_video(formats / name).frames[0] - np.rot90(stored, turns).astype(int)).mean() < 2


@pytest.mark.parametrize("name", ["examples_ybr_color.dcm", "OBXXXX1A_rle_2frame.dcm"])
def test_dicom_colour_is_converted_once(formats, name):
    dataset = pydicom.dcmread(formats / name)
    raw = pydicom.pixels.pixel_array(dataset, index=0, raw=True)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        tables = [dataset[f"{c}PaletteColorLookupTableData"].value for c in ("Red", "Green", "Blue")]
        expected = np.stack([np.frombuffer(table, "<u2")[raw] / 257 for table in tables], axis=-1)
    else:
        expected = np.asarray(Image.frombytes("YCbCr", raw.shape[1::-1], raw.tobytes()).convert("RGB"), float)
    assert np.abs(read_video(formats / name).frames[0] - expected).max() <= 2


def test_further_video_streams_are_named(formats):
    doubts = {
        name: probe(discover(formats / name)[0][0]).doubts for name in ("nasa_13013.mp4", "video_90.mov")
    }
    assert "first of several" in doubts["nasa_13013.mp4"][0] and not doubts["video_90.mov"]


def test_numbered_pictures_are_in_numeric_order(formats):
    folder = formats / "derived_png_frames"
    expected = [np.asarray(Image.open(folder / f"frame{n}.png").convert("L")) for n in range(1, 13)]
    np.testing.assert_array_equal(read_video(folder).frames[..., 0], expected)


def test_a_variable_rate_is_resampled_by_its_timestamps(formats):
    (source,), _ = discover(formats / "derived_echo_vfr.mp4")
    info = probe(source)
    held = np.array([*range(10), 12, 15, 18, 21, *range(24, 30)])
    assert frame_count(info, 30) == 30
    resampled = read_frames(source, info, range(30), fps=30, size=(240, 320), channels=3)
    nearest = np.abs(np.arange(30)[:, None] - held).argmin(axis=1)
    np.testing.assert_array_equal(resampled, read_video(source.path).frames[nearest])


def test_windows_of_real_mpeg_files_equal_a_full_decode(shared):
    sources = [s for s in discover(shared / "data" / "lung_ultrasound")[0] if s.path.suffix == ".mpeg"]
    for source in sources[:3]:
        info, options = probe(source), {"fps": None, "size": (48, 48), "channels": 1}
        whole = read_frames(source, info, range(info.frames), **options)
        for start in range(70, info.frames - 4, 23):
            window = read_frames(source, info, range(start, start + 4), **options)
            np.testing.assert_array_equal(window, whole[start : start + 4])
    assert sources


def test_a_file_of_several_slices_gives_the_middle_one_and_says_so(formats, caplog):
    path = formats / "functional.nii"
    np.testing.assert_array_equal(read_video(path).frames, read_video(path, index=1).frames)
    assert "holds 3 clips" in caplog.text
    with pytest.raises(DataError, match="from 0 to 2"):
        read_video(path, index=3)


def test_reading_a_video_imports_no_heavy_library(formats):
    script = (
        "import sys, onetake.media as media, onetake.workflows.inspect; media.read_video(sys.argv[1]);"
        "print(*{'torch', 'pydicom', 'nibabel', 'tifffile'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, str(formats / "video_90.mov")]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == ""
