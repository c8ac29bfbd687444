"""Headers as other programs write them: the reference files, and more of their kinds."""

import json

import h5py
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import tifffile
from pydicom.pixels import convert_color_space, pixel_array

from onetake.data.catalog import build_catalog
from onetake.media import read_video

NOISE = np.random.default_rng(0).integers(0, 256, (6, 16, 24), np.uint8)


@pytest.fixture
def headers(shared):
    return shared / "data" / "headers"


def bars(clip):
    """The time and the slice that each frame shows as the lengths of its first two bars."""
    return ((clip.frames[..., 0][:, [1, 5]] > 240).cumprod(2).sum(2) // 2 - 1).tolist()


@pytest.mark.parametrize(
    ("name", "shape", "fps", "note"),
    [
        ("ybr422_raw.dcm", (12, 48, 64, 3), 30, ""),
        ("JLSL_16_15_1_1F.dcm", (1, 128, 128, 1), None, ""),
        ("NwirePhantomFreehand.igs.mha", (97, 616, 820, 1), 9.48, ""),
        ("cine_nii", (25, 64, 64, 1), None, "repetition time"),
        ("itk_4d_ms.nii.gz", (12, 48, 64, 1), 0.025, "milliseconds"),
        ("itk_colour.nii.gz", (12, 48, 64, 3), None, "third axis"),
        ("fps_dataset.h5", (12, 48, 64, 1), 30, ""),
        ("slicer_new.seq.nrrd", (12, 48, 64, 1), 30, ""),
        ("ome_size.ome.tif", (12, 48, 32, 1), 25, ""),
        ("ij_aniso.tif", (12, 48, 32, 1), 25, ""),
        ("tiff_appended", (18, 32, 48, 1), None, "several parts"),
        ("latin1_tag.avi", (3, 32, 32, 1), 25, ""),
    ],
)
def test_a_reference_file_gives_its_shape_rate_and_note(headers, name, shape, fps, note):
    catalog = build_catalog(headers / name)
    (info,) = (entry.info for entry in catalog.entries)
    assert (info.frames, info.height, info.width, info.channels) == shape
    assert info.fps == (fps and pytest.approx(fps, rel=0.01))
    assert [note in each for each in catalog.notes] == [True] * bool(note)


def test_half_sampled_colour_is_decoded_as_the_standard_lays_it_out(headers):
    stored = np.frombuffer(pydicom.dcmread(headers / "ybr422_raw.dcm").PixelData, np.uint8)
    pairs = stored.reshape(12, 48, 32, 4)[..., [0, 2, 3, 1, 2, 3]].reshape(12, 48, 64, 3)
    expected = convert_color_space(pairs, "YBR_FULL", "RGB")
    assert np.array_equal(read_video(headers / "ybr422_raw.dcm").frames, expected)


def test_signed_jpeg_ls_is_decoded_by_our_plugin(headers):
    read_video(path := headers / "JLSL_16_15_1_1F.dcm")
    ours, theirs = (pixel_array(path, decoding_plugin=name) for name in ("onetake", "pyjpegls"))
    assert np.array_equal(ours, theirs)


def test_colour_on_the_fifth_axis_is_what_itk_reads(headers):
    itk = pytest.importorskip("SimpleITK")
    path = headers / "itk_colour.nii.gz"
    assert np.array_equal(read_video(path).frames, itk.GetArrayFromImage(itk.ReadImage(path)))


def test_an_inverse_presentation_is_inverted_once(headers, tmp_path):
    file = pydicom.dcmread(headers / "inverse_lut.dcm")
    expected = 255 - file.pixel_array
    file.PhotometricInterpretation = "MONOCHROME1"
    file.save_as(tmp_path / "both.dcm")
    for path in (headers / "inverse_lut.dcm", tmp_path / "both.dcm"):
        assert np.array_equal(read_video(path).frames[..., 0], expected)


def test_a_file_for_each_moment_gives_a_clip_for_each_slice_whatever_the_names(headers, tmp_path):
    for at, file in zip(
        [3, 7, 0, 5, 1, 6, 2, 4], sorted((headers / "enhanced_mr_file_per_time").iterdir()), strict=True
    ):
        (tmp_path / f"t{at}.dcm").symlink_to(file)
    assert len(build_catalog(tmp_path).entries) == 3
    for index in range(3):
        clip = read_video(tmp_path, index=index)
        assert bars(clip) == [[time, index] for time in range(8)] and clip.fps == pytest.approx(25)


def test_parts_of_a_tiff_are_joined_unless_they_are_named(tmp_path):
    for at, part in enumerate([NOISE[:3], NOISE[3:5], NOISE[5]]):
        tifffile.imwrite(tmp_path / "a.tif", part, append=True, photometric="minisblack")
        tifffile.imwrite(tmp_path / "b.tif", NOISE, append=True, metadata={"name": f"well {at}"})
    assert np.array_equal(read_video(tmp_path / "a.tif").frames[..., 0], NOISE)
    assert len(build_catalog(tmp_path / "b.tif").entries) == 3


@pytest.mark.parametrize(("step", "stated", "fps"), [(0.004, 0.004, None), (0.004, 0.002, 250), (2, 2, 0.5)])
def test_only_a_short_step_that_is_the_repetition_time_gives_no_rate(tmp_path, step, stated, fps):
    image = nibabel.Nifti1Image(NOISE.T[:, :, None], np.eye(4))
    image.header.set_zooms((1, 1, 1, step))
    image.header.set_xyzt_units("mm", "sec")
    nibabel.save(image, tmp_path / "a.nii.gz")
    (tmp_path / "a.json").write_text(json.dumps({"RepetitionTime": stated}))
    assert read_video(tmp_path / "a.nii.gz").fps == pytest.approx(fps)


def test_a_column_settles_a_doubted_rate(headers, tmp_path):
    (tmp_path / "labels.csv").write_text("path,fps\nitk_4d_ms,25\n")
    catalog = build_catalog(headers / "itk_4d_ms.nii.gz", labels=tmp_path / "labels.csv")
    assert catalog.entries[0].info.fps == 25 and not catalog.notes


def test_rates_in_a_group_and_on_a_first_axis(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["scan/frames"], file["scan/FrameRate"] = NOISE, [50.0]
    times = {"axis 0 index type": "numeric", "axis 0 index values": "0 20 40 60 80 100"}
    header = {"kinds": ["list", "domain", "domain", "domain"], "units": ["ms", "", "", ""]} | times
    nrrd.write(str(tmp_path / "b.seq.nrrd"), NOISE.swapaxes(1, 2)[..., None], header)
    assert [entry.info.fps for entry in build_catalog(tmp_path).entries] == pytest.approx([50, 50])
