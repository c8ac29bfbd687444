"""NIfTI, MetaImage, NRRD and the files of named arrays."""

import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from onetake.errors import DataError
from onetake.media import discover, probe, read_video

CLIP = np.random.default_rng(0).integers(0, 256, (5, 16, 20), np.uint8)
SLICES = np.stack([CLIP, 255 - CLIP], axis=1)  # (t, z, y, x)
# DICOM's directions of a row and of a column.
PLANES = {
    "axial": [(1, 0, 0), (0, 1, 0)],
    "coronal": [(1, 0, 0), (0, 0, -1)],
    "sagittal": [(0, 1, 0), (0, 0, -1)],
    "short axis": Rotation.from_euler("xz", [-65, 40], degrees=True).apply([(1, 0, 0), (0, 1, 0)]),
}


def frames(path, **options):
    return read_video(path, **options).frames[..., 0]


def nifti(plane):
    """As ITK converts DICOM: the rows as they were."""
    row, column = np.array(PLANES[plane], float)
    affine = np.eye(4)
    affine[:3] = np.column_stack([row, column, np.cross(row, column), (7, 8, 9)]) * [[-1], [-1], [1]]
    return nibabel.Nifti1Image(CLIP.T[:, :, None], affine)


@given(st.sampled_from(list(PLANES)), st.sampled_from([1, -1]), st.sampled_from([1, -1]), st.booleans())
def test_a_slice_looks_as_in_dicom_however_its_axes_are_stored(tmp_path_factory, plane, x, y, exchanged):
    exchanged = int(exchanged and plane != "short axis")
    path = tmp_path_factory.getbasetemp() / "turned.nii"
    nibabel.save(nifti(plane).as_reoriented([[exchanged, x], [1 - exchanged, y], [2, 1]]), path)
    np.testing.assert_array_equal(frames(path), CLIP)
    assert bool(probe(discover(path)[0][0]).decoding_rules) == (-1 in (x, y) or bool(exchanged))


@pytest.mark.parametrize(
    ("step", "unit", "rate"),
    [
        (1, "sec", None),
        (1, "msec", None),
        (1000, "msec", 1),
        (2, "sec", 0.5),
        (4e4, "usec", 25),
        (2, "hz", None),
    ],
)
def test_nifti_steps(tmp_path, step, unit, rate):
    image = nifti("axial")
    image.header.set_zooms((1, 1, 1, step))
    image.header.set_xyzt_units("mm", unit)
    nibabel.save(image, tmp_path / "a.nii")
    assert read_video(tmp_path / "a.nii").fps == pytest.approx(rate)


@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "a.nrrd", "a.nhdr", "a.nii.gz"])
@pytest.mark.parametrize("compressed", [False, True])
def test_what_itk_writes_is_read_alike_in_each_format(tmp_path, name, compressed):
    image = SimpleITK.GetImageFromArray(SLICES[:, :, ::-1], isVector=False)
    image.SetDirection(np.diag([1.0, -1, 1, 1]).ravel())
    SimpleITK.WriteImage(image, tmp_path / name, compressed)
    sources, skipped = discover(tmp_path)
    assert (len(sources), skipped) == (2, [])
    assert set(sources[0].paths) == set(tmp_path.iterdir())  # so that a change of the pixels is noticed
    if name.endswith(("nrrd", "nhdr")):  # ITK names no anatomical space for four axes
        np.testing.assert_array_equal(frames(tmp_path / name, index=1), 255 - CLIP[:, ::-1])
    else:
        np.testing.assert_array_equal(frames(tmp_path / name, index=1), 255 - CLIP)


def test_metaimage_names_its_extra_when_that_is_missing(tmp_path, monkeypatch):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(CLIP), tmp_path / "a.mha")
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    monkeypatch.delitem(sys.modules, "onetake.media.readers.metaimage", raising=False)
    with pytest.raises(DataError, match=r'pip install "\.\[metaimage\]"'):
        read_video(tmp_path / "a.mha")


def test_nrrd_says_which_axes_are_time_and_colour(tmp_path):
    directions = [[np.nan] * 3, [-1, 0, 0], [0, 1, 0], [0, 0, 5]]
    header = {"kinds": ["list", *["domain"] * 3], "space": "RAS", "space directions": directions}
    nrrd.write(str(tmp_path / "sequence.nrrd"), SLICES[:, :, ::-1].transpose(0, 3, 2, 1), header)
    np.testing.assert_array_equal(frames(tmp_path / "sequence.nrrd", index=0), CLIP)

    colour = np.stack([CLIP, 255 - CLIP, CLIP // 2], axis=3)
    header = {"kinds": ["RGB-color", "domain", "domain", "time"], "spacings": [np.nan, 1, 1, 40]}
    nrrd.write(str(tmp_path / "colour.nrrd"), colour.T, header | {"units": ["", "mm", "mm", "ms"]})
    clip = read_video(tmp_path / "colour.nrrd")
    np.testing.assert_array_equal(clip.frames, colour)
    assert clip.fps == 25


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.mhd", "NDims = 3\nDimSize = 20 16 5\nElementType = MET_UCHAR\nElementDataFile = {}\n"),
        ("a.nhdr", "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 20 16 5\nencoding: raw\ndata file: {}\n"),
    ],
)
def test_a_header_opens_only_a_whole_neighbour(tmp_path, name, header):
    (tmp_path / "sub").mkdir()
    for file, content in {"out.raw": CLIP, "sub/near.raw": CLIP, "sub/cut.raw": CLIP[:3]}.items():
        content.tofile(tmp_path / file)
    path = tmp_path / "sub" / name
    path.write_text(header.format("near.raw"))
    np.testing.assert_array_equal(frames(path), CLIP)
    for file, message in {
        "../out.raw": "same folder",
        "gone.raw": "not beside it",
        "cut.raw": "cut off",
    }.items():
        path.write_text(header.format(file))
        with pytest.raises(DataError, match=message):
            read_video(path)


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
def test_each_array_of_a_file_is_a_clip_or_is_named(tmp_path, name, caplog):
    arrays = {"first": CLIP, "points": np.ones((5, 9, 2)), "second": 255 - CLIP[..., None]}
    if name == "a.npz":
        np.savez_compressed(tmp_path / name, **arrays, fps=30, who=np.array({"not": "unpickled"}))
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_group("study").update(arrays)
            file.attrs["fps"], file["elsewhere"] = 30, h5py.ExternalLink("other.h5", "/")
    assert len(discover(tmp_path)[0]) == 2
    for index, expected in enumerate([CLIP, 255 - CLIP]):
        clip = read_video(tmp_path / name, index=index)
        np.testing.assert_array_equal(clip.frames[..., 0], expected)
        assert clip.fps == 30
    assert "points (5, 9, 2)" in caplog.text


def test_an_array_with_two_unnamed_axes_is_not_guessed(tmp_path):
    np.savez(tmp_path / "a.npz", np.zeros((6, 5, 16, 20)))
    with pytest.raises(DataError, match=r"\(6, 5, 16, 20\) is no clip; save"):
        read_video(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("shape", "read_as", "is_doubted"),
    [
        ((30, 64, 48), (30, 64, 48), False),
        ((64, 48, 12), (12, 64, 48), True),
        ((64, 64, 30), (64, 64, 30), True),
    ],
)
def test_the_time_axis_of_an_array_is_never_guessed_in_silence(tmp_path, caplog, shape, read_as, is_doubted):
    np.save(tmp_path / "a.npy", np.ones(shape, np.uint8))
    assert frames(tmp_path / "a.npy").shape == read_as
    assert ("(H, W, T)" in caplog.text) == is_doubted


@pytest.mark.parametrize("name", ["clip.npy", "clip.npz"])
def test_arrays_are_read_by_many_threads_while_the_collector_switches_between_them(tmp_path, name):
    frames = np.random.default_rng(0).integers(0, 256, (5, 16, 16, 1), np.uint8)
    (np.save if name.endswith("npy") else np.savez)(tmp_path / name, np.asfortranarray(frames))

    def read(depth):
        return read(depth - 1) if depth else read_video(tmp_path / name).frames

    def switch(*_):
        if sys._getframe(1).f_globals["__name__"] == "ast":  # where numpy parses a header
            time.sleep(1e-3)

    thresholds = gc.get_threshold()
    gc.callbacks.append(switch)
    gc.set_threshold(3, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(read, range(12)))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(switch)
    assert all(np.array_equal(each, frames) for each in results)
