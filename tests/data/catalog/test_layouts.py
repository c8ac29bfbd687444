"""Which files are clips, and which labels and splits a folder gives, under other names than the cases'."""

import json

import nibabel
import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.config.options import DataOptions
from onetake.data.catalog import build_catalog
from onetake.data.labels.paths import PathPattern
from onetake.errors import ConfigError, DataError
from onetake.media import write_picture, write_video
from onetake.workflows.inspect import inspect
from tests.media.dicom_files import save as save_dicom

NOISE = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 1), np.uint8)
DISC = np.tile((np.hypot(*np.mgrid[-16:16, -16:16]) < 9)[..., None], (4, 1, 1, 1)).astype(np.uint8)


@pytest.fixture
def make(tmp_path):
    def make(clips="", **files):
        """Clips of noise under the names in `clips`, and `files`: text, or frames."""
        for name, content in (dict.fromkeys(clips.split(), NOISE) | files).items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_text(content, encoding="utf-8")
            elif path.suffix == ".png":
                write_picture(path, content[0])
            else:
                write_video(path, content, 25)
        return tmp_path

    return make


def names(catalog):
    return [entry.name for entry in catalog.entries]


def values(catalog, column):
    return {entry.name: entry.labels[column] for entry in catalog.entries}


def noted(catalog, *words):
    return any(all(word in note for word in words) for note in catalog.notes)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("other.npy", DISC * 3),
        ("a_lv.npy", DISC * 255),
        ("outlines/a.mkv", DISC * 255),
        ("Masks/7.mp4", DISC * 255),
        ("a_lv.avi", DISC * 255),
        ("Annotations/7.png", DISC * np.uint8([128, 0, 64])),
        ("a_seg.npy", DISC * 0),
    ],
)
def test_a_mask_is_told_by_its_content_and_its_company(make, name, mask):
    catalog = build_catalog(make("a.npy", **{name: mask}))
    assert names(catalog) == ["a.npy"]
    assert [(file.path, "mask" in file.reason) for file in catalog.skipped] == [(name, True)]


def test_a_name_or_a_content_alone_makes_no_mask(make):
    folder = make("a.npy face_mask.npy", **{"cartoon.npy": DISC * 255})
    assert names(build_catalog(folder)) == ["a.npy", "cartoon.npy", "face_mask.npy"]
    assert noted(build_catalog(make(**{"only/a_gt.npy": DISC}) / "only"), "a_gt.npy", "like a mask")


@pytest.mark.parametrize("name", ["a_2.mp4", "a_2.npy"])
def test_a_dark_smooth_clip_is_no_mask_though_it_is_named_for_another(make, name):
    glow = 60 * np.exp(-(np.hypot(*np.mgrid[-128:128, -128:128]) ** 2) / 6000)
    frames = {"a.npy": NOISE.repeat(8, 1).repeat(8, 2) ^ np.tile(NOISE, (1, 8, 8, 1))}
    frames[name] = np.tile(glow[..., None], (4, 1, 1, 1)).astype(np.uint8)
    assert names(build_catalog(make(**frames))) == ["a.npy", name]


def test_a_mask_of_many_instances_is_one(make):
    instances = np.random.default_rng(0).permutation(64).reshape(8, 8).repeat(4, 0).repeat(4, 1)
    assert names(build_catalog(make("a.npy", **{"a_cells.png": np.uint8(instances)[None, ..., None]}))) == [
        "a.npy"
    ]


def test_a_mask_inside_the_file_of_its_clip_is_left_out(tmp_path):
    np.savez(tmp_path / "a.npz", images=NOISE, target=DISC * 255)
    assert names(build_catalog(tmp_path)) == ["a.npz#0"]


def test_folders_of_numbered_masks_are_left_out_and_can_be_paired(make):
    masks = {f"truth/bear/{number}.png": DISC * 40 for number in range(3)}
    folder = make(" ".join(f"frames/bear/{number}.png" for number in range(3)), **masks)
    assert names(build_catalog(folder)) == ["frames/bear"]
    assert [entry.mask for entry in build_catalog(folder, masks="truth/{stem}").entries] == ["truth/bear"]


@pytest.mark.parametrize(
    ("table", "pattern"),
    [
        ("picture,ef\nim1,10\nim2,20", "masks/{stem}"),
        ("picture,label,ef\nim1.png,im1.png,10\nim2.png,im2.png,20", None),
    ],
)
def test_bare_names_list_numbered_stills_beside_masks_of_the_same_names(make, table, pattern):
    files = {"masks/im1.png": DISC, "masks/im2.png": DISC, "stills.csv": table}
    catalog = build_catalog(make("images/im1.png images/im2.png", **files), columns=["ef"], masks=pattern)
    found = [(entry.name, entry.labels["ef"], entry.mask) for entry in catalog.entries]
    assert found == [("images/im1.png", 10, "masks/im1.png"), ("images/im2.png", 20, "masks/im2.png")]


def test_stills_of_a_clip_are_left_out_and_other_stills_are_named(make):
    catalog = build_catalog(make("a.mp4 a.png a_ED.png thumbnails/x.png photo.png"))
    assert names(catalog) == ["a.mp4", "photo.png"]
    assert noted(catalog, "photo.png", "--exclude")
    assert "a.png" in names(build_catalog(make(**{"labels.csv": "path,ef\na.png,1\na.mp4,2"})))


def test_three_axes_beside_four_are_a_volume_only_with_their_slices_or_a_thickness(tmp_path):
    shapes = {"cine": (32, 32, 2, 2), "ed": (32, 32, 2), "loop": (32, 32, 4), "t1": (32, 32, 4)}
    for name, shape in shapes.items():
        affine = np.diag([1, 1, 5 if name == "t1" else 1, 1.0])
        nibabel.save(nibabel.Nifti1Image(np.resize(NOISE, shape), affine), tmp_path / f"{name}.nii")
    catalog = build_catalog(tmp_path)
    assert names(catalog) == ["cine.nii#0", "cine.nii#1", "loop.nii"]
    assert noted(catalog, "loop.nii", "third axis")
    assert names(build_catalog(tmp_path, exclude=["cine.nii#0", "loop*", "ed*"])) == ["cine.nii#1"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": ["*_gt.npy"]}, "x/a_gt.npy"),
        ({"include": ["x"], "exclude": ["a.*"]}, "x/a_gt.npy x/y/b.npy"),
        ({"include": ["**/b.NPY"]}, "b.npy x/y/b.npy"),
        ({"exclude": ["x\\y\\*"]}, "b.npy x/a.npy"),
        ({"exclude": ["./b.npy"]}, "x/a.npy x/y/b.npy"),
    ],
)
def test_globs_overrule(make, options, expected):
    catalog = build_catalog(make("b.npy x/a.npy x/y/b.npy", **{"x/a_gt.npy": DISC}), **options)
    assert names(catalog) == expected.split()
    assert len(catalog.entries) + len(catalog.skipped) == 4


def test_a_glob_that_fits_nothing_is_named(make):
    assert noted(build_catalog(make("a.npy"), exclude=["*.pny"]), "*.pny")


def test_masks_are_paired_even_if_not_included_and_misfits_are_named(make):
    folder = make("a.npy b.npy c.npy", **{"a_gt.npy": DISC, "b_gt.mkv": DISC[:2]})
    for include in (["?.npy"], []):
        catalog = inspect(folder, DataOptions(masks="{stem}_gt", include=include)).catalog
        assert [entry.mask for entry in catalog.entries] == ["a_gt.npy", "b_gt.mkv", None]
    assert noted(catalog, "b_gt.mkv", "it is 2x32x32") and noted(catalog, "without a mask: c.npy")
    with pytest.raises(DataError, match="names no file for any clip"):
        build_catalog(folder, masks="{stem}_seg")
    with pytest.raises(ConfigError, match="must hold"):
        build_catalog(folder, masks="*_gt")


def test_a_column_named_mask_is_a_label_unless_it_names_files(make):
    folder = make("a.npy b.npy no.npy", **{"labels.csv": "path,mask\na,yes\nb,no"})
    assert values(build_catalog(folder), "mask") == {"a.npy": "yes", "b.npy": "no", "no.npy": None}


@pytest.mark.parametrize(
    "table",
    [
        "score,Aufnahme,ef\n2,1,10\n1,2.npy,20\n2,3,30",
        ",clip id,ef\n0,1,10\n1,2,20\n2,3,30",
        "Study 3, exported\n\nname;ef\n1.npy;10,0\n2.npy;20,0\n3.npy;30,0",
        "video,recording,ef\nyes,1.npy,10\nno,2.npy,20\nno,3.npy,30",
        "kind,recording,ef\nvideo,1.npy,10\nvideo,2.npy,20\nvideo,3.npy,30",
    ],
)
@pytest.mark.parametrize("name", ["labels.csv", "tables/Übersicht.csv"])
def test_the_file_column_is_found_by_its_cells(make, name, table):
    folder = make("v/1.npy v/2.npy v/3.npy", **{name: table})
    assert list(values(build_catalog(folder, columns=["ef"]), "ef").values()) == [10, 20, 30]


def test_a_workbook_needs_no_known_header(make):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet()
    for row in (["Overview"], ["Recording", "EF"], ["a", 55], ["b", 60]):
        sheet.append(row)
    book.save((folder := make("a.npy b.npy")) / "study.xlsx")
    assert values(build_catalog(folder), "EF") == {"a.npy": 55, "b.npy": 60}


def test_two_columns_that_name_other_clips_need_the_option(make):
    folder = make("a.npy b.npy", **{"labels.csv": "before,after,ef\na,b,1\nb,a,2"})
    with pytest.raises(DataError, match=r"'before' and 'after'.*--file-column"):
        build_catalog(folder)
    assert values(build_catalog(folder, file_column="After"), "ef") == {"a.npy": 2, "b.npy": 1}
    with pytest.raises(DataError, match="Did you mean 'after'"):
        build_catalog(folder, file_column="aftr")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("clip,ef\nx,1", {}, "no file column.*clip, ef.*--file-column"),
        ("a.npy,55\nb.npy,60", {}, "starts with a clip"),
        ("path,ef\na,1", {"columns": ["fe"]}, "no column 'fe'"),
        ("path,ef\na,1\nb,high", {"columns": ["ef"]}, "row 3"),
        ("path,ef\na,1", {"from_path": "p_{patient}"}, "fits none of the paths"),
    ],
)
def test_a_slip_in_a_table_is_found_before_a_clip_is_read(make, table, options, message):
    read = []
    with pytest.raises(DataError, match=message):
        build_catalog(
            make("a.npy b.npy", **{"labels.csv": table}), on_progress=lambda *n: read.append(n), **options
        )
    assert read == []


@pytest.mark.parametrize(
    ("clips", "cells"),
    [
        ("ab/x/1.npy ab/2.npy abc/1.npy", "ab abc"),
        ("1/2.npy 1/1.npy 2/1.npy", "1 2"),
        ("007/a.npy 007/b.npy 100/a.npy", "7 100"),
        ("AB12_a.npy AB12_b.npy AB123_a.npy", "AB12 AB123"),
        ("echo_pt007_a.npy echo_pt007_b.npy echo_pt8_a.npy", "7 8"),
    ],
)
def test_a_row_may_name_a_folder_or_a_patient(make, clips, cells):
    folder = make(clips, **{"info.csv": "id,ef\n{},40\n{},60".format(*cells.split())})
    catalog = build_catalog(folder, val_fraction=0.5)
    assert values(catalog, "ef") == dict(zip(clips.split(), [40, 40, 60], strict=True))
    assert len({(entry.group, entry.split) for entry in catalog.entries}) == 2


def test_tables_are_joined_by_clip_and_by_shared_columns_in_any_order(make):
    tables = {
        "sites.csv": "site,country\nA,NL\nB,CH",
        "people.csv": "Patient,sex,site\n02,f,A\n01,m,B",  # its numbers also fit the files
        "scores.csv": "clip,score\n3,0.5\n1,1.5",
        "clips.csv": "file,patient,sex\n1.npy,2,f\n2.npy,2,f\n3.npy,1,m",
    }
    folder = make("1.npy 2.npy 3.npy", **tables)
    for order in ([], list(tables), list(tables)[::-1]):
        catalog = inspect(folder, DataOptions(labels=[folder / name for name in order])).catalog
        assert list(values(catalog, "country").values()) == ["NL", "NL", "CH"]
        assert list(values(catalog, "score").values()) == [1.5, None, 0.5]


def test_tables_that_disagree_stop_training_and_a_table_overrules_a_file_aloud(make):
    folder = make("a.npy", **{"one.csv": "path,ef\na,1", "two.csv": "path,EF\na,2", "a.cfg": "ef: 3"})
    with pytest.raises(DataError, match=r"one\.csv says 1\.0; two\.csv says 2\.0"):
        build_catalog(folder, columns=["ef"])
    catalog = build_catalog(folder, columns=["ef"], labels=folder / "two.csv")
    assert values(catalog, "ef") == {"a.npy": 2} and noted(catalog, "a.cfg says 3")


def test_a_stray_table_stops_nothing_and_is_named_when_its_column_is_missing(make):
    tables = {"scores.csv": "clip,score\nb,1\nb,2\nc,3\nd,4", "vague.csv": "clip,ef\na,1"}
    folder = make("x/a.npy y/a.npy b.npy c.npy d.npy", **tables)
    catalog = build_catalog(folder)
    assert list(values(catalog, "score").values()) == [None, 3, 4, None, None]
    assert noted(catalog, "scores.csv", "disagree") and noted(catalog, "vague.csv", "could be meant")
    with pytest.raises(DataError, match=r"(?s)no column 'ef'.*vague\.csv, row 2"):
        build_catalog(folder, columns=["ef"])


def test_a_column_is_of_one_kind_in_all_tables(make):
    tables = {"x/metadata.csv": "path,view\na,3", "y/metadata.csv": "path,view\na,long\nb,short"}
    assert list(values(build_catalog(make("x/a.npy y/a.npy y/b.npy", **tables)), "view").values()) == [
        "3",
        "long",
        "short",
    ]


def test_key_value_files_describe_the_clips_that_their_names_single_out(make):
    files = {
        "p1/Info.cfg": "# exported\r\nAge: 61\r\nFrame rate = 12,5 Hz\r\n",
        "p1/Info_sax.cfg": "The short axis\nEF: 40  # checked",
        "p1/Info_gone.cfg": "EF: 99",
        "p2/lax.json": '{"EF": 55, "nested": {"a": 1}}',
        "p2/clip7.txt": "EF: 98",
        "p2/sax.json": '{"ConversionSoftware": "x", "PatientName": "Roe"}',
        "notes.txt": "Remember: these are notes\nand no labels",
    }
    catalog = build_catalog(make("p1/a_lax.npy p1/a_sax.npy p2/lax.npy p2/sax.npy", **files))
    assert list(values(catalog, "EF").values()) == [None, 40, 55, None]
    assert list(values(catalog, "Age").values()) == [61, 61, None, None]
    assert [entry.info.fps for entry in catalog.entries] == [12.5, 12.5, None, None]
    assert set(catalog.entries[0].labels) == {"Age", "Frame rate", "EF", "folder"}


@pytest.mark.parametrize(
    ("clips", "files"),
    [
        ("Training/x/a.npy val_set/x/b.npy TEST/x/c.npy", {}),
        ("a.npy b.npy c.npy", {"all.csv": "name,subset\na,train\nb,valid\nc,test"}),
        (
            "a.npy b.npy c.npy",
            {"train.csv": "name,ef\na,1", "val.csv": "name,ef\nb,1", "test.csv": "name,ef\nc,1"},
        ),
        (
            "a/1.npy b/1.npy c/1.npy",
            {"lists/fold_training.txt": "a\n", "lists/fold_val.txt": "b", "lists/testlist01.txt": "c"},
        ),
        (
            "a.npy b.npy c.npy",
            {"t.csv": "name,x,split\n" + "a,1,train\nb,2,val\nc,3,test\na,4,train\nb,5,val\nc,6,test"},
        ),
    ],
)
def test_a_split_that_is_already_there_is_kept(make, clips, files):
    splits = {entry.name: entry.split for entry in build_catalog(make(clips, **files)).entries}
    assert splits == dict(zip(clips.split(), ["train", "val", "test"], strict=True))


def test_frames_that_lie_right_in_a_split_or_class_folder_take_its_name(make):
    folders = ["test", "train/calm", "train/windy"]
    frames = [f"{folder}/{clip}{number}.png" for folder in folders for clip in "ab" for number in (1, 2)]
    catalog = build_catalog(make(" ".join(frames)), columns=["folder"], val_fraction=0)
    found = [(entry.split, entry.labels["folder"]) for entry in catalog.entries]
    assert found == [("test", None)] * 2 + [("train", "calm")] * 2 + [("train", "windy")] * 2


def test_tables_may_be_given_from_within_the_data_and_speak_of_their_own_folders(make):
    folder = make("x/a.npy y/a.npy", **{"x/t.csv": "path,ef\na,1", "y/t.csv": "path,ef\na,2"})
    catalog = inspect(folder, DataOptions(labels=["x/t.csv", "y/t.csv"])).catalog
    assert values(catalog, "ef") == {"x/a.npy": 1, "y/a.npy": 2}


def test_the_folder_column_skips_split_folders(make):
    catalog = build_catalog(make("0/train/a.npy train/1/a.npy a.npy"), columns=["folder"])
    assert values(catalog, "folder") == {"a.npy": None, "0/train/a.npy": "0", "train/1/a.npy": "1"}


@pytest.mark.parametrize(
    ("pattern", "name", "cells"),
    [
        ("patient_{id}_{site}", "v/patient_15_L2_2.mp4", ["15", "L2_2"]),
        ("{id}/*", "x/p1/a.nii.gz#2", ["p1"]),
        ("/{id}", "p1/study/sax/a.dcm", ["p1"]),
        ("{id}\\{id}_{view}.mp4", "a_b/a_b_c.mp4", ["a_b", "c"]),
        ("case ({case number})", "case (3)/a.mp4", ["3"]),
        ("p{id:d}{view}", "p12ab.mp4", ["12", "ab"]),
        ("p{id}_x", "p1_xy.mp4", None),
    ],
)
def test_path_patterns(pattern, name, cells):
    assert PathPattern(pattern).cells(name) == cells


@given(st.text("{}a*/:!_", max_size=6))
def test_any_path_pattern_works_or_is_refused_with_an_example(text):
    try:
        pattern = PathPattern(text)
    except ConfigError as error:
        assert "such as" in str(error)
    else:
        cells = pattern.cells("a/a_a.mp4")
        assert cells is None or len(cells) == len(pattern.columns)


@pytest.mark.parametrize("name", ["v/echo_Patient-{}_{}.npy", "sub-0{}/{}/a.npy", "p{}{}.npy", "{}{}.npy"])
def test_patients_that_names_or_a_column_show_stay_on_one_side_unasked(make, name):
    clips = {name.format(patient, view): patient for patient in range(5) for view in "abc"}
    table = "".join(f"{clip},{patient},{clip[-5]}{patient % 2}\n" for clip, patient in clips.items())
    folder = make(
        " ".join(clips), **{"labels.csv": f"path,{'Subject ID' if name[0] == '{' else 'x'},study\n{table}"}
    )
    found = build_catalog(folder, val_fraction=0.5)
    assert len({(clips[entry.name], entry.group, entry.split) for entry in found.entries}) == 5
    assert len({entry.group for entry in found.entries}) == 5
    assert not noted(found, "both sides")
    assert noted(build_catalog(folder, val_fraction=0.5, group="path"), "both sides", "without --group")


def test_patients_in_headers_are_used_and_never_written(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for number in range(12):
        save_dicom(
            folder / f"IM{number}", NOISE[..., 0], PatientID=f"MRN{number // 3}", PatientName="Roe^Jane"
        )
    cured = build_catalog(folder, val_fraction=0.5, index=tmp_path / "index.json")
    assert len({(int(entry.name[2:]) // 3, entry.split) for entry in cured.entries}) == 4
    (folder / "echo.csv").write_text("PatientID,ef\nMRN0,30\nMRN1,40\nMRN2,50\nMRN3,60")
    found = inspect(folder, DataOptions(group="dicom_patient"))
    assert list(values(found.catalog, "ef").values()) == np.repeat([30, 40, 50, 60], 3).tolist()
    written = (
        cured.kept.model_dump_json()
        + (tmp_path / "index.json").read_text()
        + found.summary()
        + json.dumps(found.to_json())
    )
    assert "MRN" not in written and "Roe" not in written


def test_a_given_split_that_divides_a_patient_is_named(make):
    found = build_catalog(make("train/p1_a.npy train/p2_a.npy test/p1_b.npy"), val_fraction=0)
    assert [entry.name for entry in found.entries if entry.split == "train"] == ["train/p2_a.npy"]
    assert noted(found, "test/p1_b", "now held out")
    assert noted(build_catalog(make("val/p3_a.npy")), "test/p1_b", "mend it")  # a whole split is kept


def test_a_clip_that_resampling_would_ruin_is_named(tmp_path):
    for name, rate in {"a": 2, "b": 2, "fast": 200}.items():
        write_video(tmp_path / f"{name}.mkv", np.tile(NOISE, (5, 1, 1, 1)), rate)
    assert noted(inspect(tmp_path).catalog, "1 clip", "fast.mkv (20 frames become 1)", "--fps")


@pytest.mark.parametrize("name", ["a.mkv", "a.png"])
def test_the_scan_is_found_among_text_where_no_header_gives_it(make, name):
    frames = np.full((4, 60, 80, 3), 20, np.uint8)
    frames[:, 20:52, 30:62] = NOISE // 2 + 100
    frames[:, 4:12:2, 4:70], frames[:, 2:8, 72:78] = (255, 255, 0), NOISE[:, :6, :6]  # text, and a clock
    (entry,) = build_catalog(make(**{name: frames}), auto_crop=True).entries
    assert (entry.info.within, entry.info.height, entry.info.width) == ((30, 20, 80, 60), 32, 32)
    assert entry.info.channels == 1
