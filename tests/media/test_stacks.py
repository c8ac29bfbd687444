import struct
import zlib

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.uid import DeflatedExplicitVRLittleEndian, RLELossless, SecondaryCaptureImageStorage

from onetake.errors import DataError
from onetake.media import Source, discover, probe, read_frames, read_video

GREY = np.random.default_rng(0).integers(0, 256, (5, 6, 8, 1), np.uint8)
GREY[0, 0, :2, 0] = 0, 255
COLOUR = np.random.default_rng(1).integers(0, 256, (5, 6, 8, 3), np.uint8)
DEEP = GREY[..., 0].astype(np.uint16) * 4 + 700  # its window gives GREY back


def dicom(pixels, kind="MONOCHROME2", **fields):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, kind, 8 * pixels.itemsize)
    dataset.update({"PatientName": "Roe^Jane", "SeriesInstanceUID": "1.2.3", **fields})
    return dataset


def save(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize("name", ["a.DCM", "IM0001", "1.2.840.10"])
@pytest.mark.parametrize("storage", ["plain", "rle", "deflated"])
def test_multi_frame_dicom(tmp_path, name, storage):
    dataset = dicom(DEEP, FrameTime=40)
    if storage == "rle":
        dataset.compress(RLELossless)
    elif storage == "deflated":
        dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    source = Source(save(dataset, tmp_path / name))
    clip = read_video(source.path)
    np.testing.assert_array_equal(clip.frames, GREY)
    assert clip.fps == 25
    part = read_frames(source, probe(source), [1, 3], fps=None, size=(6, 8), channels=1)
    np.testing.assert_array_equal(part, GREY[[1, 3]])


@pytest.mark.parametrize("pixels", [DEEP, GREY[..., 0]])
def test_monochrome1_is_inverted(tmp_path, pixels):
    path = save(dicom(pixels, "MONOCHROME1"), tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_video(path).frames, 255 - GREY)


def test_dicom_spacing_and_frame_times(tmp_path):
    dataset = dicom(GREY[..., 0], PixelSpacing=[0.5, 1.0], FrameTimeVector=[0, 100, 100, 300, 100])
    info = probe(source := Source(save(dataset, tmp_path / "a.dcm")))
    assert (info.height, info.width) == (6, 16)
    frames = read_frames(source, info, range(7), fps=10, size=(6, 16), channels=1)
    np.testing.assert_array_equal(frames, read_video(source.path).frames[[0, 1, 2, 2, 3, 3, 4]])


def test_a_series_is_split_by_slice_and_ordered_by_time(tmp_path):
    for z, frames in enumerate([DEEP, DEEP[::-1]]):
        for t, name in enumerate("caebd"):
            dataset = dicom(frames[t] - 100 * t, TriggerTime=50 * t, ImagePositionPatient=[0, 0, z])
            dataset.RescaleSlope, dataset.RescaleIntercept = 1, 100 * t
            save(dataset, tmp_path / f"{name}{z}")
    assert [len(source.files) for source in discover(tmp_path)[0]] == [5, 5]
    for index, expected in enumerate([GREY, GREY[::-1]]):
        clip = read_video(tmp_path, index=index)
        np.testing.assert_array_equal(clip.frames, expected)
        assert clip.fps == pytest.approx(20)


def test_a_series_without_times_follows_its_instance_numbers(tmp_path):
    for t, name in enumerate("caebd"):
        save(dicom(DEEP[t], InstanceNumber=t + 8), tmp_path / f"{name}.dcm")
    clip = read_video(tmp_path)
    np.testing.assert_array_equal(clip.frames, GREY)
    assert clip.fps is None


def test_no_dicom_field_is_quoted(tmp_path, recwarn, caplog):
    path = save(dicom(DEEP, FrameTime="12345678"), tmp_path / "a.dcm")
    path.write_bytes(
        path.read_bytes().replace(b"MONOCHROME2 ", b"Roe^Jane    ").replace(b"12345678", b"Roe^Jane")
    )
    with pytest.raises(DataError, match="damaged") as refusal:
        read_video(path)
    assert "Roe" not in f"{refusal.value}{caplog.text}{[str(warning.message) for warning in recwarn]}"


def test_nifti_has_x_across_and_a_clip_per_slice(tmp_path):
    across = DEEP.transpose(2, 1, 0)
    nibabel.save(nibabel.Nifti1Image(across, np.eye(4)), tmp_path / "xyt.nii.gz")
    clip = read_video((tmp_path / "xyt.nii.gz").rename(tmp_path / "XYT.NII.GZ"))
    np.testing.assert_array_equal(clip.frames, GREY)
    assert clip.fps is None

    image = nibabel.Nifti1Image(np.stack([across, 4000 - across], axis=2), np.eye(4))
    image.header.set_zooms((1, 1, 8, 50))
    image.header.set_xyzt_units("mm", "msec")
    nibabel.save(image, tmp_path / "xyzt.nii")
    for index, expected in enumerate([GREY, 255 - GREY]):
        clip = read_video(tmp_path / "xyzt.nii", index=index)
        np.testing.assert_array_equal(clip.frames, expected)
        assert clip.fps == pytest.approx(20)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (DEEP, {}, GREY),
        (DEEP, {"compression": "zlib", "metadata": None}, GREY),
        (DEEP, {"ome": True, "metadata": {"axes": "TYX"}}, GREY),
        (DEEP, {"imagej": True, "truncate": True}, GREY),
        (GREY[..., 0], {"photometric": "miniswhite"}, 255 - GREY),
        (COLOUR, {"photometric": "rgb"}, COLOUR),
        (COLOUR.transpose(0, 3, 1, 2), {"photometric": "rgb", "planarconfig": "separate"}, COLOUR),
    ],
)
def test_tiff_stacks(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_array_equal(read_video(tmp_path / "a.tif").frames, expected)


def test_tiff_written_page_by_page_or_with_lzw(tmp_path):
    for frame in DEEP:
        tifffile.imwrite(tmp_path / "pages.tif", frame, append=True)
    first, *rest = map(Image.fromarray, DEEP)
    first.save(tmp_path / "lzw.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    for name in ("pages.tif", "lzw.tif"):
        np.testing.assert_array_equal(read_video(tmp_path / name).frames, GREY)


@pytest.mark.parametrize("compression", ["tiff_lzw", "raw", "jpeg", "packbits"])
@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_tiff_from_pillow(tmp_path, compression, mode):
    image = Image.new("RGB", (16, 16), (200, 40, 90)).convert("RGB" if compression == "jpeg" else mode)
    image.save(tmp_path / "a.tif", compression=compression)
    assert np.abs(read_video(tmp_path / "a.tif").frames - np.asarray(image.convert("RGB"), int)).max() <= 2


def test_a_hyperstack_gives_a_clip_per_channel(tmp_path):
    stack = np.stack([DEEP, 4000 - DEEP], axis=1)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TCYX", "finterval": 0.5})
    clip = read_video(tmp_path / "a.tif", index=1)
    np.testing.assert_array_equal(clip.frames, 255 - GREY)
    assert clip.fps == 2


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_folder_of_deep_pictures_shares_one_window(tmp_path, suffix):
    for number, frame in enumerate(DEEP, start=8):
        Image.fromarray(frame).save(tmp_path / f"t{number}.{suffix}")
    np.testing.assert_array_equal(read_video(tmp_path).frames, GREY)
    Image.fromarray(DEEP[0, :3]).save(tmp_path / f"t13.{suffix}")
    with pytest.raises(DataError, match=f"t13.{suffix}.*3x8"):
        read_video(tmp_path)


def test_a_photo_is_an_upright_still(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(COLOUR[0]).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_video(tmp_path / "a.png").frames, [np.rot90(COLOUR[0], -1)])


def test_an_animated_picture_is_a_clip(tmp_path):
    first, *rest = map(Image.fromarray, COLOUR)
    first.save(tmp_path / "a.png", save_all=True, append_images=rest, duration=50)
    clip = read_video(tmp_path / "a.png")
    np.testing.assert_array_equal(clip.frames, COLOUR)
    assert clip.fps == 20


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (COLOUR, COLOUR),
        (COLOUR.transpose(0, 3, 1, 2), COLOUR),
        (COLOUR.transpose(3, 0, 1, 2), COLOUR),
        (COLOUR[0], COLOUR[:1]),
        (GREY[..., 0], GREY),
        (GREY.repeat(3, axis=3), GREY),
        (DEEP[..., None].repeat(3, axis=3), GREY),
        (np.where(GREY == 7, np.nan, GREY / 127.5 - 1), np.where(GREY == 7, 0, GREY)),
        (np.full((2, 6, 8), 900), np.zeros((2, 6, 8, 1))),
    ],
)
def test_arrays(tmp_path, stored, expected):
    np.save(tmp_path / "a.npy", stored)
    np.testing.assert_array_equal(read_video(tmp_path / "a.npy").frames, expected)


def test_an_array_is_never_unpickled(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.save(tmp_path / "a.npy", np.array([[MakesAFile()]]), allow_pickle=True)
    with pytest.raises(DataError, match="objects"):
        read_video(tmp_path / "a.npy")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.npy", "a.dcm", "a.nii", "a.nii.gz", "a.tif", "pages.tif", "a.png"])
def test_a_cut_off_file_is_refused(tmp_path, name):
    frames, path = np.random.default_rng(0).integers(0, 999, (8, 40, 40), np.uint16), tmp_path / name
    if name == "a.npy":
        np.save(path, frames)
    elif name == "a.dcm":
        save(dicom(frames), path)
    elif name == "a.tif":
        tifffile.imwrite(path, frames)
    elif ".nii" in name:
        nibabel.save(nibabel.Nifti1Image(frames.T, np.eye(4)), path)
    else:
        first, *rest = map(Image.fromarray, frames)
        first.save(path, save_all=name == "pages.tif", append_images=rest * (name == "pages.tif"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(DataError, match="cut off"):
        read_video(path)


def test_a_huge_frame_is_refused_from_its_header(tmp_path):
    save(dicom(DEEP, Rows=60_000, Columns=60_000), tmp_path / "a.dcm")
    np.save(tmp_path / "a.npy", np.zeros((1, 2, 16_385), np.uint8))
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    png = bytearray((tmp_path / "a.png").read_bytes())
    struct.pack_into(">II", png, 16, 50_000, 50_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    for name in ("a.dcm", "a.npy", "a.png"):
        with pytest.raises(DataError, match="16,384"):
            read_video(tmp_path / name)
