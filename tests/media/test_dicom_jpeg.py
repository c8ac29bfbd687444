"""The kinds of JPEG that Pillow lacks, on pydicom's own sample files and on ones made here."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

import onetake
from tests.media.dicom_files import save


@pytest.mark.parametrize(
    ("compressed", "plain", "tolerance"),
    [
        ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm", 0),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm", 0),
        ("SC_rgb_jls_lossy_line.dcm", "SC_rgb_rle.dcm", 3),
    ],
)
def test_a_file_of_another_encoder_reads_as_its_twin(compressed, plain, tolerance):
    ours, twin = (onetake.read_video(get_testdata_file(name, download=False)) for name in (compressed, plain))
    np.testing.assert_allclose(ours.frames, twin.frames.astype(int), atol=tolerance)


@pytest.mark.parametrize(
    ("syntax", "bits", "lowest", "tolerance"),
    [
        (uid.JPEGLosslessSV1, 8, 0, 0),
        (uid.JPEGLosslessSV1, 12, 0, 0),
        (uid.JPEGLosslessSV1, 12, -100, 0),
        (uid.JPEGLossless, 16, -100, 0),
        (uid.JPEGExtended12Bit, 12, 0, 4),
    ],
)
def test_frames_of_any_depth_and_sign_read_as_the_uncompressed_ones(
    tmp_path, syntax, bits, lowest, tolerance
):
    kind = np.dtype(f"{'i' if lowest else 'u'}{-(-bits // 8)}")
    pixels = (np.random.default_rng(0).integers(0, 250, (3, 16, 24)) + lowest).astype(kind)
    plain = save(tmp_path / "plain.dcm", pixels, BitsStored=bits, HighBit=bits - 1, FrameTime=40)
    options = {"level": 100} if tolerance else {"lossless": True, "predictor": 1}
    samples = pixels.view(f"u{kind.itemsize}") & (2**bits - 1)
    dataset = pydicom.dcmread(plain)
    dataset.PixelData = encapsulate(
        [imagecodecs.jpeg8_encode(s, bitspersample=bits, **options) for s in samples]
    )
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(tmp_path / "compressed.dcm")
    ours, twin = (onetake.read_video(tmp_path / name).frames for name in ("compressed.dcm", "plain.dcm"))
    np.testing.assert_allclose(ours, twin.astype(int), atol=tolerance)
