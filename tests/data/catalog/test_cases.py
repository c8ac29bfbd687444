"""Small folders in the layouts of public data sets. Their README gives the right result for each."""

import csv

import numpy as np
import pytest

from onetake.config.options import DataOptions
from onetake.data.catalog import build_catalog
from onetake.data.windows import common_rate
from onetake.media import frame_count, read_frames, read_video
from onetake.workflows.inspect import inspect


@pytest.fixture(scope="module")
def cases(shared):
    return shared / "data" / "cases"


def pictures(entry):
    info = entry.info
    size = (info.height, info.width)
    return read_frames(entry.source, info, range(info.frames), fps=None, size=size, channels=info.channels)


def bars(entry):
    """Each frame's time, slice and channel, from the lengths of the three white bars at its left edge."""
    frames, stretch = pictures(entry)[..., 0], entry.info.width / 48
    lengths = (frames[:, [1, 5, 9]] > 200).argmin(axis=2) / stretch
    return (np.round(lengths / 2).astype(int) - 1).tolist()


def in_order(frames, depth=0, channel=0):
    return [[time, depth, channel] for time in range(frames)]


def column(catalog, name):
    return [entry.labels[name] for entry in catalog.entries]


@pytest.mark.parametrize(
    ("folder", "clips", "width", "rates"),
    [
        ("acdc", [in_order(8, depth) for depth in range(3)] * 4, 48, [None] * 12),
        ("camus_nifti", [in_order(8), in_order(10)] * 2, 48, [50] * 4),
        ("echo_study_stills", [in_order(8)] * 2, 48, [50] * 2),
        ("enhanced_mr_slices", [in_order(8, depth) for depth in range(3)], 48, [25] * 3),
        ("enhanced_mr_one_slice", [in_order(8)], 96, [25]),
        ("magnitude_and_phase", [in_order(8, 0, channel) for channel in range(2)], 48, [25] * 2),
        ("series_uid_per_file", [in_order(8)], 48, [25]),
        (
            "time_before_channel",
            [in_order(8, 0, channel) for channel in range(2)] + [in_order(8, depth) for depth in range(3)],
            48,
            [None] * 5,
        ),
        ("cell_tracking_3d", [in_order(8, depth) for depth in range(5)], 48, [None] * 5),
        ("npy_time_last", [in_order(10)], 48, [None]),
        ("tiff_positions", [in_order(8, depth) for depth in range(3)], 48, [None] * 3),
        ("tiff_rates", [in_order(8)] * 4, 48, [20, 1 / 120, 20, 1 / 120]),
        ("camus_mhd", [in_order(8)], 96, [None]),
        ("nrrd_and_npz", [in_order(8)] * 2, 48, [None] * 2),
        ("mpeg4_dicom", [in_order(8)], 48, [25]),
        ("patient_folders", [in_order(5, depth) for depth in range(3)] * 4, 48, [25] * 12),
    ],
)
def test_the_clips_have_their_frames_in_order_and_their_rates(cases, folder, clips, width, rates):
    entries = build_catalog(cases / folder).entries
    assert [bars(entry) for entry in entries] == clips
    assert {(entry.info.height, entry.info.width) for entry in entries} == {(32, width)}
    assert [entry.info.fps for entry in entries] == pytest.approx(rates)


@pytest.mark.parametrize(
    ("folder", "others"),
    [("acdc", "*/*_frame*"), ("camus_nifti", "*/*_[Eg]*"), ("echo_study_stills", "*/*[135]")],
)
def test_masks_and_stills_are_left_out_and_named(cases, folder, others):
    expected = {path.relative_to(cases / folder).as_posix() for path in (cases / folder).glob(others)}
    found = inspect(cases / folder)
    assert {file["path"] for file in found.to_json()["skipped"]} == expected
    assert all(name in found.summary() for name in expected)
    assert all(("mask" in file.reason) == ("_gt" in file.path) for file in found.catalog.skipped)


@pytest.mark.parametrize(
    ("folder", "name", "values"),
    [
        ("acdc", "diagnosis", np.repeat(["DCM", "NOR", "HCM", "MINF"], 3).tolist()),
        ("acdc", "Group", np.repeat(["DCM", "NOR", "HCM", "MINF"], 3).tolist()),
        ("camus_nifti", "EF", [50, 50, 60, 60]),
        ("camus_nifti", "NbFrame", [8, 10, 8, 10]),
        ("other_file_column", "Severity Score", [2, 0]),
        ("echonet", "EF", [30.5, 40.5, 50.5, 60.5]),
        ("videofolder", "ef", [60, 70, 30, 40, 50]),
        ("class_folders", "folder", ["effusion"] * 3 + ["normal"] * 3),
    ],
)
def test_the_labels_are_those_that_the_layout_gives(cases, folder, name, values):
    for columns in (None, [name]):
        assert column(build_catalog(cases / folder, columns=columns), name) == values


@pytest.mark.parametrize(
    ("folder", "splits"),
    [("echonet", ["train", "train", "val", "test"]), ("videofolder", ["test"] * 2 + ["train"] * 3)],
)
def test_the_splits_are_those_that_the_layout_gives(cases, folder, splits):
    assert [entry.split for entry in build_catalog(cases / folder, val_fraction=0).entries] == splits


@pytest.mark.parametrize("table", [None, "train.csv"])
def test_a_row_that_names_a_folder_labels_it_and_keeps_it_on_one_side(cases, table):
    folder = cases / "patient_folders"
    entries = build_catalog(folder, labels=table and folder / table, val_fraction=0.5).entries
    assert [entry.labels["Systole"] for entry in entries] == [40 + int(entry.name[0]) for entry in entries]
    assert len({(entry.name[0], entry.split) for entry in entries}) == 4
    assert {entry.split for entry in entries} == {"train", "val"}


def test_masks_are_paired_by_a_pattern(cases):
    clips = inspect(cases / "camus_nifti", DataOptions(masks="{stem}_gt")).to_json()["clips"]
    assert [clip["mask"] for clip in clips] == [clip["path"].replace(".nii", "_gt.nii") for clip in clips]
    assert len(clips) == 4


def test_json_reports_a_cell_that_is_no_number(cases):
    assert any("'about 55'" in note for note in inspect(cases / "json_hides_notes").to_json()["notes"])


def test_a_placeholder_step_is_no_rate(cases):
    infos = [entry.info for entry in build_catalog(cases / "nifti_placeholder_rate").entries]
    assert [info.fps for info in infos] == pytest.approx([None, None, None, 25, 25])
    assert [frame_count(info, common_rate(infos, 17)) for info in infos] == [20, 22, 24, 20, 22]


def test_burned_in_text_is_warned_of_and_cut_off(cases):
    assert any(
        "burned into" in note and "--crop auto" in note for note in build_catalog(cases / "burned_in").notes
    )
    cut = inspect(cases / "burned_in", DataOptions(crop="auto")).catalog
    assert [pictures(entry).shape for entry in cut.entries] == [(8, 32, 48, 1)] * 2
    assert [bars(entry) for entry in cut.entries] == [in_order(8)] * 2
    assert not any("burned into" in note for note in cut.notes)


def test_a_hot_pixel_changes_no_other(cases):
    hot, clean = (read_video(cases / "hot_pixel" / f"{name}.tif").frames for name in ("hot", "clean"))
    assert (np.abs(hot.astype(int) - clean) > 2).any(axis=(0, 3)).sum() == 1


def test_interlaced_video_is_not_combed(cases):
    bright = read_video(cases / "interlaced" / "scope.mpg").frames[..., 0] > 128
    assert bright.any(axis=2).all()
    assert np.abs(np.diff(bright.argmax(axis=2), axis=1)).max() <= 1


def test_hdr_patches_are_white_red_and_green(cases):
    patches = read_video(cases / "hdr_phone" / "phone.mov").frames[0, 32, [16, 48, 80]]
    np.testing.assert_allclose(patches, [(255, 255, 255), (255, 0, 0), (0, 255, 0)], atol=25)


def test_stills_that_a_table_lists_keep_their_labels_splits_and_masks(shared):
    folder = shared / "data" / "cardiac_masks"
    rows = csv.DictReader((folder / "labels.csv").read_text().splitlines())
    expected = {row["path"]: (1, row["diagnosis"], row["split"], row["mask"]) for row in rows}
    entries = build_catalog(folder, keep_text=True).entries  # searching 805 stills is slow
    assert {e.name: (e.info.frames, e.labels["diagnosis"], e.split, e.mask) for e in entries} == expected
    assert len(entries) == 805
