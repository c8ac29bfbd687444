"""Which of DICOM's pictures make a clip, and in which order. Each picture is one level, which names it."""

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.encaps import encapsulate
from pydicom.uid import MPEG2MPML, MPEG4HP41, MRImageStorage

from onetake.media import discover, probe, read_frames, read_video
from onetake.media.clip import AROUND_SCAN, Volume
from onetake.media.finding.series import divide, in_time
from onetake.media.readers import Plane
from tests.media.dicom_files import item, save


def series(folder, files):
    """`files` gives each level's fields. The names are in another order than the levels."""
    for level, fields in files.items():
        save(folder / f"{level * 7 % 251}.dcm", np.full((4, 6), level, np.uint8), **fields)


def clips(folder):
    """Each clip's levels, and its rate."""
    found = []
    for source in discover(folder)[0]:
        info = probe(source)
        frames = read_frames(source, info, range(info.frames), fps=None, size=(4, 6), channels=1)
        found.append((frames[:, 0, 0, 0].tolist(), info.fps and round(info.fps, 3)))
    return sorted(found)


AT = {"ImagePositionPatient": [0, 0, 0]}
FIRST, SECOND = [10, 11, 12, 13], [20, 21, 22, 23]


@pytest.mark.parametrize(
    "other",
    [{"EchoNumbers": 2}, {"EchoTime": 4.6}, {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}, {}],
    ids=["echo", "echo time", "phase", "undeclared"],
)
def test_kinds_of_picture_that_take_turns_are_separate_clips(tmp_path, other):
    files = {10 + t: {"TriggerTime": 50 * t, "InstanceNumber": 2 * t, **AT} for t in range(4)}
    files |= {20 + t: {"TriggerTime": 50 * t, "InstanceNumber": 2 * t + 1, **AT, **other} for t in range(4)}
    series(tmp_path, files)
    assert clips(tmp_path) == [(FIRST, 20), (SECOND, 20)]


def test_a_slice_that_was_repeated_at_another_heart_rate_is_two_clips(tmp_path):
    files = {10 + t: {"TriggerTime": 1 + 50 * t, "InstanceNumber": t, **AT} for t in range(4)}
    series(
        tmp_path, files | {20 + t: {"TriggerTime": 40 * t, "InstanceNumber": 4 + t, **AT} for t in range(4)}
    )
    assert clips(tmp_path) == [(FIRST, 20), (SECOND, 25)]


@pytest.mark.parametrize(
    ("fields", "rate"),
    [
        (lambda t: {"TemporalPositionIdentifier": t + 1, "TriggerTime": [302, 298, 301, 300][t]}, None),
        (lambda t: {"AcquisitionTime": f"1259{58 + t / 2:09.6f}", "TriggerTime": 300}, 2),
        (
            lambda t: {
                "AcquisitionDateTime": [
                    "20240101235958",
                    "20240101235959",
                    "20240102000000",
                    "20240102000001",
                ][t]
            },
            1,
        ),
    ],
    ids=["time points", "clock", "midnight"],
)
def test_a_series_that_is_not_gated_follows_its_time_points(tmp_path, fields, rate):
    series(tmp_path, {10 + t: {"InstanceNumber": 9 - t, **AT, **fields(t)} for t in range(4)})
    assert clips(tmp_path) == [(FIRST, rate)]
    assert probe(discover(tmp_path)[0][0]).decoding_rules  # the first release read another order


def test_slices_without_time_are_a_volume_in_the_order_of_their_numbers(tmp_path):
    def fields(z):  # acquired odd slices first
        return {
            "ImagePositionPatient": [0, 0, z],
            "InstanceNumber": z,
            "AcquisitionTime": f"12000{z * 2 % 5}",
        }

    series(tmp_path, {10 + z: fields(z) for z in range(4)})
    assert clips(tmp_path) == [(FIRST, None)]
    assert probe(discover(tmp_path)[0][0]).volume == Volume.LIKELY


def test_ultrasound_pictures_are_stills_unless_they_state_a_rate(tmp_path):
    series(tmp_path, {10 + t: {"Modality": "US", "InstanceNumber": t} for t in range(4)})
    assert clips(tmp_path) == [([level], None) for level in FIRST]
    series(tmp_path, {10 + t: {"Modality": "US", "InstanceNumber": t, "FrameTime": 20} for t in range(4)})
    assert clips(tmp_path) == [(FIRST, 50)]


@pytest.mark.parametrize(("seconds_apart", "lengths"), [(0.04, [10]), (5, [1] * 10)])
def test_many_ultrasound_pictures_are_a_clip_only_if_taken_at_once(tmp_path, seconds_apart, lengths):
    times = {t: f"1200{t * seconds_apart:09.6f}" for t in range(10)}
    series(tmp_path, {t: {"Modality": "US", "InstanceNumber": t, "ContentTime": times[t]} for t in times})
    assert [len(levels) for levels, _ in clips(tmp_path)] == lengths


def test_lone_files_of_one_slice_are_joined_aloud_if_their_numbers_count_up(tmp_path):
    own = {t: {"SeriesInstanceUID": f"1.{t}", "SeriesNumber": t, "InstanceNumber": t} for t in range(1, 9)}
    series(tmp_path, {t: fields | AT for t, fields in own.items()})
    assert clips(tmp_path) == [(list(own), None)]
    assert "series UID" in discover(tmp_path)[0][0].doubt


def test_lone_files_are_not_joined_across_slices_or_series_numbers(tmp_path):
    def fields(level):
        own = {
            "SeriesInstanceUID": f"1.2.{level}",
            "SeriesNumber": min(level // 10, 2),
            "TriggerTime": 50 * (level % 10),
        }
        return own | {"ImagePositionPatient": [0, 0, level // 30]}

    series(tmp_path, {level: fields(level) for level in [*FIRST, *SECOND, 30]})
    assert clips(tmp_path) == [(FIRST, 20), (SECOND, 20), ([30], None)]


def test_an_enhanced_file_is_divided_ordered_and_scaled_by_its_functional_groups(tmp_path):
    frames = [(z, echo, t) for z in range(2) for echo in range(2) for t in range(3)]
    frames = [frames[at] for at in np.random.default_rng(0).permutation(12)]
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 8 * z])],
            MREchoSequence=[item(EffectiveEchoTime=2.0 + echo)],
            FrameContentSequence=[item(FrameReferenceDateTime=f"20240101120000.{t}")],
            PixelValueTransformationSequence=[item(RescaleSlope=t + 1, RescaleIntercept=0)],
        )
        for z, echo, t in frames
    ]
    pixels = np.zeros((12, 4, 6), np.uint16)
    for frame, (z, echo, _) in zip(pixels, frames, strict=True):
        frame[2 * z : 2 * z + 2, 3 * echo : 3 * echo + 3] = 100
    path = save(tmp_path / "a.dcm", pixels, PerFrameFunctionalGroupsSequence=groups)
    found = [read_video(path, index=index) for index in range(len(discover(path)[0]))]
    corners = sorted(tuple(np.argwhere(clip.frames.all(axis=(0, 3)))[0]) for clip in found)
    assert corners == [(0, 0), (0, 3), (2, 0), (2, 3)]
    for clip in found:
        assert clip.frames.max(axis=(1, 2, 3)).tolist() == [85, 170, 255]
        assert clip.fps == pytest.approx(10)


def test_a_gated_file_of_nuclear_medicine_is_divided_by_its_vectors(tmp_path):
    pixels = np.array([10, 20, 11, 21, 12, 22, 13, 23], np.uint8)[:, None, None].repeat(4, 1).repeat(6, 2)
    save(tmp_path / "a.dcm", pixels, SliceVector=[1, 2] * 4, TimeSlotVector=[1, 1, 2, 2, 3, 3, 4, 4])
    assert clips(tmp_path) == [(FIRST, None), (SECOND, None)]


@given(st.integers(1, 3), st.integers(1, 2), st.integers(1, 3), st.integers(3, 6), st.randoms())
def test_any_mix_in_any_order_of_files_gives_each_clip_whole(slices, kinds, repeats, frames, random):
    truth = [
        (z, k, r, t)
        for z in range(slices)
        for k in range(kinds)
        for r in range(repeats)
        for t in range(frames)
    ]
    planes = [Plane(f"z{z}", f"k{k}", (40.0 + r) * t, None, n) for n, (z, k, r, t) in enumerate(truth)]
    random.shuffle(planes)
    found = []
    for part in divide(planes):
        own = [planes[at] for at in part]
        found.append([truth[own[at].number] for at in in_time(own, [None] * len(own))[0]])
    assert sorted(found) == [truth[start : start + frames] for start in range(0, len(truth), frames)]


@pytest.mark.parametrize(
    "padding",
    [
        {"PixelPaddingValue": ("SS", -30000)},
        {"PixelPaddingValue": ("US", 65536 - 30000)},
        {"PixelPaddingValue": ("SS", -32000), "PixelPaddingRangeLimit": ("SS", -1000)},
    ],
)
def test_padding_is_black_and_takes_no_levels(tmp_path, padding):
    expected = np.tile(np.arange(256, dtype=np.int16).reshape(16, 16), (2, 1, 1))
    pixels = 2 * expected + 100
    pixels[:, 8], expected[:, 8] = -30000, 0
    fields = {name: pydicom.DataElement(name, *stored) for name, stored in padding.items()}
    dataset = pydicom.dcmread(save(tmp_path / "a.dcm", pixels, RescaleSlope=2, RescaleIntercept=-1024))
    for element in fields.values():
        dataset.add(element)
    dataset.save_as(tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_video(tmp_path / "a.dcm").frames[..., 0], expected)


def test_the_scan_is_the_two_dimensional_regions_without_the_traces(tmp_path):
    def region(form, *bounds):
        names = [f"RegionLocation{bound}" for bound in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
        return item(RegionSpatialFormat=form, **dict(zip(names, bounds, strict=True)))

    regions = [region(4, 0, 25, 39, 29), region(1, 4, 2, 19, 21), region(1, 20, 2, 35, 21)]
    path = save(tmp_path / "a.dcm", np.ones((2, 30, 40), np.uint8), SequenceOfUltrasoundRegions=regions)
    info = probe(discover(path)[0][0])
    assert (info.region, info.doubts) == ((4, 2, 32, 20), (AROUND_SCAN,))


@pytest.mark.parametrize(
    ("name", "codec", "syntax"), [("a.h264", "libx264", MPEG4HP41), ("a.mpg", "mpeg2video", MPEG2MPML)]
)
def test_video_inside_dicom_takes_the_rate_of_its_header(tmp_path, encode, name, codec, syntax):
    levels = range(20, 220, 20)
    video = encode(tmp_path / name, [np.full((32, 48), level, np.uint8) for level in levels], codec=codec)
    dataset = item(SOPClassUID=MRImageStorage, SOPInstanceUID="1.2", Rows=32, Columns=48, FrameTime=20)
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.add_new("PixelData", "OB", encapsulate([video.read_bytes()], fragments_per_frame=3))
    dataset.save_as(tmp_path / "loop", enforce_file_format=True)
    clip = read_video(tmp_path / "loop")
    np.testing.assert_allclose(clip.frames.mean(axis=(1, 2, 3)), levels, atol=3)
    assert clip.fps == 50
