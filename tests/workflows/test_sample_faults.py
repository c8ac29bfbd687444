import errno
import resource
import signal
import tracemalloc
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
import pytest

import onetake
from onetake.config.sample_options import SampleOptions
from onetake.data.catalog import build_catalog
from onetake.evaluation.report.figures import find_fonts, new_figure
from onetake.media import write_video
from onetake.workflows.sample import sample
from onetake.workflows.sampling import given

STORED = Path(__file__).parents[1] / "stored"
WITH_MASKS = next(path.parents[2] for path in sorted(STORED.glob("*/*/run/model/segmenter"))) / "run"


def test_only_the_frames_that_are_used_are_held(tmp_path, monkeypatch):
    clip = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None, None, None], (200, 180, 320, 1))
    write_video(tmp_path / "long.mkv", clip, 25)
    pipe, options = onetake.load(STORED / "v2/run"), SampleOptions(keep="3", keep_text=True)
    tracemalloc.start()
    recording = given.Recording.find(tmp_path / "long.mkv", options, pipe.spec)
    kept = given.read_given(options, pipe, recording).keywords["observed"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(kept[3], clip[3]) and peak < clip.size / 4
    monkeypatch.setattr(given, "MOST_BYTES", clip.size - 1)
    assert recording.read(range(200), (18, 32)).shape == (200, 18, 32, 1)


def test_a_label_called_path_keeps_its_values_beside_the_files(tmp_path):
    videos, labels = np.load(STORED / "v2/expected.npy"), {"path": ["left", "right"] * 2}
    run = onetake.train(videos, tmp_path / "run", labels=labels, preset="tiny", steps=1)
    sample(run, tmp_path / "out", SampleOptions(count=2, with_=["path=left"]))
    entries = build_catalog(tmp_path / "out").entries
    assert [(e.name, e.labels) for e in entries] == [(f"000{n}.mp4", {"path_": "left"}) for n in range(2)]
    assert "left (2)" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize("suffix", ["dcm", "tif", "npy", "nii", "mkv"])
def test_a_full_disk_is_told_as_such(tmp_path, suffix):
    frames = np.random.default_rng(0).integers(0, 256, (64, 32, 32, 1), np.uint8)
    write_video(tmp_path / f"first.{suffix}", frames, 25)  # so that nothing is left to import
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError) as error:
            write_video(tmp_path / f"second.{suffix}", frames, 25)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert error.value.errno == errno.EFBIG
    assert [path.stem for path in tmp_path.iterdir()] == ["first"]


def test_a_dicom_clip_that_is_made_again_joins_the_study_of_its_mask(tmp_path):
    (file,) = sample(WITH_MASKS, tmp_path, SampleOptions(format="dcm"))
    file.unlink()
    sample(WITH_MASKS, tmp_path, SampleOptions(format="dcm"))
    clip, mask = (pydicom.dcmread(path) for path in (file, tmp_path / "masks" / file.name))
    assert (clip.StudyInstanceUID, clip.PatientID) == (mask.StudyInstanceUID, mask.PatientID)


@pytest.mark.parametrize("title", ["射血分数", "é \U00030000"])
def test_any_script_is_drawn_or_spelled_out_without_a_raw_warning(title, caplog):
    figure, axes = new_figure()
    find_fonts(axes.set_title(title))
    with warnings.catch_warnings(action="error"):
        figure.savefig(BytesIO(), format="png")
    assert (axes.get_title() == title) != ("No font here can draw" in caplog.text)
