import shutil
import subprocess
from itertools import product

import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image

import onetake
from onetake.config.sample_options import SampleOptions
from onetake.data.catalog import build_catalog
from onetake.media import Source, probe, read_video, write_video
from onetake.pipeline import VideoOutput
from onetake.workflows.sample import sample
from onetake.workflows.sampling.folder import SampleFolder
from onetake.workflows.sampling.given import Given
from tests.workflows.conftest import STORED

SHAPES = [(5, 18, 21, 1), (3, 18, 21, 3), (1, 18, 21, 1)]


def noise(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture(scope="module")
def spec():
    return onetake.load(STORED / "v2/run", device="cpu").spec.model_copy(update={"pixel_size": 0.3})


@pytest.mark.parametrize(
    ("suffix", "shape"),
    [*product(["nii", "dcm", "tif"], SHAPES), *product(["mkv", "npy", "mp4", "gif"], SHAPES[:1])],
    ids=str,
)
def test_samples_read_back_as_data_with_their_masks(tmp_path, spec, suffix, shape):
    count = 9  # so many numbered files could pass for the frames of one clip
    frames, masks = noise((count, *shape)), noise((count, *shape[:3])) % 4
    rows = [{"ef": 30.5 + number, "view": "AB"[number % 2]} for number in range(count)]
    for _ in range(2):  # the second time, only a mask is missing
        next(tmp_path.glob("masks/*"), tmp_path / "none").unlink(missing_ok=True)
        with SampleFolder(tmp_path, "request", spec, suffix, count, 1) as folder:
            assert not folder.has(range(count))
            folder.write(
                range(count), VideoOutput(frames, None, rows, 12.5, masks=masks), rows, 12.5, Given({})
            )
            folder.finish(folder.rows(), "card")
    entries = build_catalog(tmp_path, columns=["ef", "view"]).entries
    assert [entry.labels for entry in entries] == rows
    for entry, clip, mask in zip(entries, frames, masks, strict=True):
        assert entry.mask.startswith("masks/")
        pixels, classes = (read_video(tmp_path / name).frames for name in (entry.name, entry.mask))
        assert classes.shape[:3] == pixels.shape[:3]
        np.testing.assert_array_equal(classes[:, :, :21, 0], mask)
        assert suffix == "mp4" or np.array_equal(pixels, clip)
        assert len(clip) == 1 or entry.info.fps == (None if suffix == "npy" else pytest.approx(12.5))
        assert entry.info.pixel_size == (pytest.approx(0.3) if suffix in ("nii", "dcm", "tif") else None)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("suffix", ["nii", "dcm", "tif"])
def test_another_reader_finds_the_same_pixels_and_size(tmp_path, suffix, shape):
    write_video(path := tmp_path / f"clip.{suffix}", frames := noise(shape), 20, pixel_size=0.25)
    np.testing.assert_array_equal(read_video(path).frames, frames)
    image = SimpleITK.ReadImage(path)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(image).reshape(shape), frames)
    if suffix == "tif":
        with Image.open(path) as stack:
            assert (stack.tag_v2[282], "finterval=0.05\n" in stack.tag_v2[270]) == (4, True)
    elif suffix == "dcm":  # ITK takes the spacing of a secondary capture only from a stack of slices
        assert image.GetMetaData("0028|0030").strip() == "0.25\\0.25"
        assert shape[0] == 1 or float(image.GetMetaData("0018|1063")) == 50
    else:
        assert image.GetSpacing()[:2] == (0.25, 0.25)
    if suffix == "nii" and shape[0] > 1:
        assert (image.GetSpacing()[3], image.GetDirection()[:6:5]) == (pytest.approx(0.05), (1, 1))


@pytest.mark.parametrize("fps", [None, 1, 29.97])
@pytest.mark.parametrize("suffix", ["nii", "dcm", "tif"])
def test_only_what_is_known_is_stated(tmp_path, suffix, fps):
    write_video(path := tmp_path / f"clip.{suffix}", noise(SHAPES[0]), fps)
    info = probe(Source(path))
    assert (info.fps, info.pixel_size, info.doubts) == (fps and pytest.approx(fps), None, ())


@pytest.mark.parametrize(("shape", "fps"), [*((shape, 30) for shape in SHAPES), (SHAPES[0], None)])
@pytest.mark.parametrize("is_real", [False, True])
def test_dicom_passes_dciodvfy(tmp_path, shape, fps, is_real):
    write_video(path := tmp_path / "clip.dcm", noise(shape), fps, pixel_size=fps and 0.3, is_real=is_real)
    header = pydicom.dcmread(path)
    assert ("SYNTHETIC" in header.ImageType, header.ConversionType == "SYN") == (not is_real, not is_real)
    if not shutil.which("dciodvfy"):
        pytest.skip("there is no dciodvfy, from Debian's dicom3tools, on PATH")
    said = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert "SCImage" in said
    assert [line for line in said.splitlines() if line.startswith("Error")] == []


def test_samples_state_the_pixel_size_of_training_and_nothing_else_of_its_headers(tmp_path):
    for number in range(4):
        write_video(
            path := tmp_path / f"data/{number}.dcm", noise((5, 32, 32, 1)) >> number, 8, pixel_size=0.4
        )
        header = pydicom.dcmread(path)
        header.PatientName = "Secret"
        header.save_as(path)
    settings = {"detail.time_share": 0, "train.previews": 0, "tokenizer.train.previews": 0}
    run = onetake.train(tmp_path / "data", tmp_path / "run", preset="tiny", steps=1, size=16, set=settings)
    files = sample(run, tmp_path / "out", SampleOptions(count=2, format="dcm", from_=path, strength=1))
    headers = [pydicom.dcmread(each) for each in (*files, path)]
    assert (headers[0].PixelSpacing, headers[0].FrameTime) == ([0.8, 0.8], 125)
    for name in ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        assert len({header.get(name) for header in headers}) == 3
    assert b"Secret" not in files[0].read_bytes()
