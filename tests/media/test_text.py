import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from onetake.data.catalog import build_catalog
from onetake.media import discover, find_text, read_frames, read_video, write_video
from onetake.media.reading import read_whole
from tests.media.dicom_files import item, save
from tests.media.lettering import lettered, scan


def as_trained(path, **settings):
    (entry,) = build_catalog(path, **settings).entries
    return read_whole(entry.source, entry.info).frames


def covered(boxes, size):
    is_covered = np.zeros(size, bool)
    for x, y, width, height in boxes:
        is_covered[y : y + height, x : x + width] = True
    return is_covered


@settings(max_examples=15)
@given(
    st.integers(0, 99),
    st.sampled_from([112, 200, 400]),
    st.integers(10, 14),
    st.floats(0, 1),
    st.floats(0, 1),
)
def test_a_name_is_covered_wherever_it_is_and_little_else(seed, side, em, across, down):
    at = (int(across * (side - 8 * em)), int(down * (side - 2 * em)))
    frames, inked = lettered(scan(seed, side, 3) // 2, at=at, em=em)
    is_covered = covered(find_text(frames), inked.shape)
    assert is_covered[inked].all()
    assert is_covered.sum() < 3 * em * 13 * em


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]))
def test_noise_of_any_shape_is_no_text(frames, height, width, channels):
    assert not find_text(
        np.random.default_rng(0).integers(256, size=(frames, height, width, channels), dtype="u1")
    )


def test_text_in_one_frame_or_turned_on_its_side_is_found():
    frames = scan(0)
    with_text, inked = lettered(frames)
    frames[6] = with_text[6]
    assert covered(find_text(frames), inked.shape)[inked].all()
    assert covered(find_text(np.rot90(with_text, axes=(1, 2))), inked.shape)[np.rot90(inked)].all()


@pytest.mark.parametrize("name", ["clip.mkv", "clip.npy", "clip.tif"])
def test_only_the_text_changes_and_a_clip_without_it_not_at_all(tmp_path, name):
    frames, inked = lettered(scan(0))
    write_video(tmp_path / name, frames, 20)
    read = as_trained(tmp_path)
    assert not read[:, inked].any()
    assert np.array_equal(read[:, 30:], frames[:, 30:])
    assert np.array_equal(as_trained(tmp_path, keep_text=True), frames)
    write_video(tmp_path / name, scan(1), 20)
    assert np.array_equal(as_trained(tmp_path), scan(1))


def test_text_near_the_end_of_a_long_video_is_blanked(tmp_path):
    frames = scan(0, frames=10).repeat(15, axis=0)
    frames[135:], inked = lettered(frames[135:])
    write_video(tmp_path / "clip.mp4", frames, 20)
    assert not as_trained(tmp_path)[:, inked].any()


def test_no_trace_of_the_letters_is_left_after_a_crop_and_scaling(tmp_path):
    frames = np.zeros((3, 200, 300, 1), np.uint8)
    write_video(tmp_path / "clip.mkv", lettered(frames, at=(120, 90))[0], 20)
    (entry,) = build_catalog(tmp_path, crop=(100, 50, 150, 100)).entries
    small = read_frames(
        entry.source, entry.info, [0], fps=None, size=(16, 24), channels=1, crop=(100, 50, 150, 100)
    )
    assert entry.info.blanked and not small.any()
    assert not build_catalog(tmp_path, crop=(0, 0, 300, 60)).entries[0].info.blanked


def test_a_remembered_probe_remembers_the_text_and_one_that_kept_it_searches_anew(tmp_path):
    write_video(file := tmp_path / "clip.mkv", lettered(scan(0))[0], 20)
    found = [
        build_catalog(file, index=tmp_path / "index.json", keep_text=keep).entries[0].info.blanked
        for keep in (True, False, False, True)
    ]
    assert found[1] and found == [(), found[1], found[1], ()]


def region(kind, x, y, right, bottom):
    names = [f"RegionLocation{bound}" for bound in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
    return item(RegionSpatialFormat=kind, **dict(zip(names, (x, y, right, bottom), strict=True)))


@pytest.mark.parametrize(("declared", "is_blanked"), [("YES", True), ("", True), ("NO", False)])
def test_all_around_a_dicoms_ultrasound_regions_is_blanked_and_a_spectrum_is_kept(
    tmp_path, declared, is_blanked
):
    frames = scan(0)
    frames[:, 2:6, 10:60] = 255  # what no detector takes for text
    regions = [region(1, 8, 16, 119, 79), region(3, 8, 80, 119, 127)]
    save(tmp_path / "a.dcm", frames[..., 0], BurnedInAnnotation=declared, SequenceOfUltrasoundRegions=regions)
    read = as_trained(tmp_path)
    assert np.array_equal(read[:, 16:, 8:120], frames[:, 16:, 8:120])
    assert not read[:, :16].any() if is_blanked else np.array_equal(read, frames)


def test_declared_text_that_is_not_found_is_blanked_around_the_scan(tmp_path):
    frames = np.pad(scan(0, 64), ((0, 0), (24, 0), (0, 0), (0, 0)))
    frames[:, 3, 4:60:2] = 255
    save(tmp_path / "a.dcm", frames[..., 0], BurnedInAnnotation="YES")
    read = as_trained(tmp_path)
    assert not read[:, :20].any()
    assert np.array_equal(read[:, 32:-8], frames[:, 32:-8])


def test_a_scanners_own_text_is_blanked_and_its_scan_is_kept(shared):
    file = shared / "data/formats/OBXXXX1A_rle_2frame.dcm"
    stored = read_video(file).frames
    is_covered = covered(find_text(stored), stored.shape[1:3])
    is_white = stored[0].min(axis=2) > 200
    for lines in (np.s_[:58, 90:], np.s_[60:270, :100], np.s_[80:110, 140:320]):
        assert is_white[lines].sum() > 300 and is_covered[lines][is_white[lines]].all()
    assert np.array_equal(as_trained(file)[:, 70:160, 350:600], stored[:, 70:160, 350:600])


@pytest.mark.parametrize("folder", ["lips", "actions", "cardiac_mri", "lung_ultrasound"])
def test_real_clips_without_text_are_left_alone(shared, folder):
    sources = discover(shared / "data" / folder)[0]
    for source in sources[:: len(sources) // 5]:
        assert not build_catalog(source.path, use_layout=False).entries[0].info.blanked


def test_the_search_starts_no_telemetry_and_no_opencv(tmp_path):
    """onnxruntime's telemetry begins by storing an identifier in the user's home."""
    Image.fromarray(lettered(scan(0))[0][0, ..., 0]).save(tmp_path / "a.png")
    (home := tmp_path / "home").mkdir()
    code = (
        "import sys; from onetake.media import find_text, read_video; "
        "assert find_text(read_video(sys.argv[1]).frames) and 'cv2' not in sys.modules"
    )
    kept = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH", "SYSTEMROOT")}
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "a.png"], env=kept | {"HOME": str(home)}, check=True
    )
    assert not list(home.iterdir())
