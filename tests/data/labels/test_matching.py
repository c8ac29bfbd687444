import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.data.labels.matching import find_table, label_clips
from onetake.data.labels.tables import write_table
from onetake.errors import DataError


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return tmp_path_factory.mktemp("labels") / "labels.csv"


@pytest.fixture(scope="module")
def label(table):
    def label(text, names, columns=("ef",), group=None):
        table.write_text(text, encoding="utf-8")
        return label_clips(names, table, columns=columns, group=group, val_fraction=0.2, unknown=[""])

    return label


@pytest.fixture(scope="module")
def column(label):
    def column(cells, delimiter=","):
        rows = "".join(f'{index}{delimiter}"{cell}"\n' for index, cell in enumerate(cells))
        return efs(label(f"path{delimiter}ef\n{rows}", [f"{index}.mp4" for index in range(len(cells))]))

    return column


def efs(labelling):
    return [labels["ef"] for labels in labelling.labels]


def test_the_table_is_found_unasked(tmp_path, caplog):
    for name in ("a.mp4", "labels.png", "other.csv"):
        (tmp_path / name).touch()
    assert find_table(tmp_path) is None
    for name in ("metadata.jsonl", "Labels.XLSX", "labels.csv"):
        (tmp_path / name).touch()
        assert find_table(tmp_path) == find_table(tmp_path / "a.mp4") == tmp_path / name
    assert "not Labels.XLSX" in caplog.text


@pytest.mark.parametrize("header", ["path", "FILE", "file_name", "FileName", "Video", "video_name"])
def test_headers_match_in_any_case_and_keys_are_spelled_as_asked(label, header):
    assert label(f"EF,{header}\n55,a.mp4", ["a.mp4"], ["Ef"]).labels == [{"Ef": 55.0}]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("a", "x/a.mp4"),
        ("a.mp4", "x/y/a.mp4"),
        ("x\\a.mp4", "x/a.mp4"),
        ("./x/a", "x/a.mp4"),
        ("D:\\study\\x\\a.mp4", "x/a.mp4"),
        ("/mnt/study/a.mp4", "a.mp4"),
        ("A.mp4", "a.MP4"),
        ("001", "001.avi"),
        ("NA", "NA.mp4"),
        ("scan.1", "scan.1.mp4"),
        ("x/frames/", "x/frames"),
        ("heart", "heart.nii.gz#3"),
        ("patient0126_2CH", "patient0126_2CH.pt"),
        ("café", "cafe\u0301.mp4"),
        ("9.41\u202fAM", "9.41\u202fAM.mov"),
    ],
)
def test_a_row_finds_its_file_and_no_other(label, written, name):
    assert efs(label(f"path,ef\n{written},55", ["1.avi", name, "x/ba.mp4", "scan.2"])) == [
        None,
        55,
        None,
        None,
    ]


def test_the_longest_suffix_wins(label):
    text = "path,ef\n/old/p/a.mp4,1\n/old/q/a.mp4,2\n/old/a.mp4,3\n/old/gone/a.mp4,4"
    with pytest.raises(DataError, match=r"row 4 says 3\.0; row 5 says 4\.0"):
        label(text, ["p/a.mp4", "q/a.mp4", "a.mp4"])
    assert efs(label(text.rsplit("\n", 1)[0], ["p/a.mp4", "q/a.mp4", "a.mp4"])) == [1, 2, 3]


def test_the_row_of_a_skipped_file_labels_no_namesake(label):
    assert efs(label("path,ef\np/a.mp4,1\nq/a.mp4,2", ["p/a.mp4", "r/a.mp4"])) == [1, None]
    assert efs(label("path,ef\na.mp4,1\nq/a.mp4,2", ["a.mp4"])) == [1]


def test_a_renamed_folder_is_matched_aloud(label):
    labelling = label("path,ef\nold/a.mp4,1", ["new/a.mp4"])
    assert efs(labelling) == [1]
    assert labelling.notes == ["1 file matched to a row that names another folder: new/a.mp4."]


@pytest.mark.parametrize("names", [("p/a.mp4", "q/a.mp4"), ("a.avi", "a.mp4")])
def test_two_candidates_are_an_error_that_names_both(label, names):
    with pytest.raises(DataError, match=f"row 2.*{names[0]}, {names[1]}"):
        label("path,ef\na,55", names)


def test_case_decides_between_names_that_differ_in_nothing_else(label):
    assert efs(label("path,ef\nA.mp4,1\na.mp4,2", ["a.mp4", "A.mp4"])) == [2, 1]


def test_a_row_labels_all_slices_of_a_file_or_one(label):
    names = ["a.nii#0", "a.nii#1", "b.nii#0", "b.nii#1"]
    assert efs(label("path,ef\na.nii,1\nb.nii#1,2", names)) == [1, 1, None, 2]


def test_rows_without_a_file_and_files_without_a_row_are_counted_and_named(label):
    assert label("path,ef\na,1\ngone,2\n,3", ["a.mp4", "b.mp4"]).notes == [
        "2 rows of labels.csv without a file: gone (row 3), no name (row 4).",
        "1 file without a row in labels.csv: b.mp4.",
    ]


def test_two_rows_may_agree_but_not_disagree(label):
    assert efs(label("path,ef\na,55\na.mp4,55.0\na,", ["a.mp4"])) == [55]
    for columns in (["ef"], None):
        with pytest.raises(DataError, match=r"1 clip .*'ef': a\.mp4 \(row 2 says 55\.0; row 3 says 60\.0"):
            label("path,ef\na,55\na,60", ["a.mp4"], columns)


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["55", "55.0", "55,0", "55 %", "+5.5e1", "\uff15\uff15"], ",", [55] * 6),
        (["55,5", "\u22120,25", "1,234"], ";", [55.5, -0.25, 1.234]),
        (["1.234", "2", ".5"], ",", [1.234, 2, 0.5]),
        (["1.234", "2.5"], ";", [1.234, 2.5]),
        (["1,250.5", "12,000"], ",", [1250.5, 12000]),
        (["1.250,5", "12.000", "1\xa0100"], ";", [1250.5, 12000, 1100]),
        (["55", "", "n/a", "N/A", "NaN", "-"], ",", [55] + [None] * 5),
        (["2CH", "4CH", "none", "", "n/a", "3"], ",", ["2CH", "4CH", "none", None, None, "3"]),
        (["+", "-"], ",", ["+", "-"]),
    ],
)
def test_cells_become_values(column, cells, delimiter, expected):
    assert column(cells, delimiter) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["55", "high"], ",", "is no number"),
        (["55", "inf"], ",", "is no number"),
        (["55", "1e999"], ",", "is no number"),
        (["55", "1_0"], ",", "is no number"),
        (["55", "todo", "todo", "todo", "60"], ",", "is no number.*2 more rows to mend: 4, 5"),
        (["55", "1,234"], ",", "could be 1.234 or 1234"),
        (["55.5", "1,234"], ",", "could be 1.234 or 1234"),
        (["55,5", "1.234"], ";", "could be 1.234 or 1234"),
        (["55", "1.234"], ";", "could be 1.234 or 1234"),
        (["55 %", "0.6"], ",", "could be 0.6 % or 60 %"),
        (["a", "#REF!"], ",", "is a formula without a result"),
    ],
)
def test_a_doubtful_cell_is_an_error_with_its_row(column, cells, delimiter, message):
    with pytest.raises(DataError, match=f"labels.csv, row 3: '{cells[1]}' in column 'ef' {message}"):
        column(cells, delimiter)


def test_among_semicolons_other_columns_show_the_decimal_mark(label):
    assert efs(label("path;ef;age\na;1,234;7,5", ["a.mp4"])) == [1.234]


def test_an_unquoted_decimal_comma_is_not_cut_off(label):
    with pytest.raises(DataError, match=r"row 2.*3 cells and the header 2"):
        label("path,ef\na,55,5\nb,60", ["a.mp4", "b.mp4"])


@pytest.mark.parametrize(
    ("cells", "note"), [(("Aa", "AA"), "AA / Aa"), (("5 ml", "7 ml"), "remove the unit")]
)
def test_doubtful_categories_are_kept_and_noted(label, cells, note):
    labelling = label("path,ef\na,{}\nb,{}".format(*cells), ["a.mp4", "b.mp4"])
    assert efs(labelling) == list(cells) and note in labelling.notes[0]


def test_faults_in_other_columns_stop_nothing(label):
    text = 'path,ef,age,x,x\na,55,"1,234",1,2\nb,60,old,#REF!,good, but dark\nb,60,7'
    assert efs(label(text, ["a.mp4", "b.mp4"])) == [55, 60]


def test_inspection_gives_every_label_column_and_notes_stray_words(label):
    labelling = label(",Path,EF,view,Split\n0,a,55,x,train\n1,b,high,y,val", ["a.mp4", "b.mp4"], None)
    assert labelling.labels == [{"EF": 55, "view": "x"}, {"EF": None, "view": "y"}]
    assert "row 3: 'high'" in labelling.notes[0]


@pytest.mark.parametrize("asked", [{"columns": ["veiw"]}, {"group": "veiw"}])
def test_an_unknown_column_lists_the_known(label, asked):
    with pytest.raises(DataError, match=r"Did you mean 'view'\? Known: path, ef, view"):
        label("path,ef,view\na,1,x", ["a.mp4"], **asked)


def test_a_column_named_twice_is_not_guessed(label):
    with pytest.raises(DataError, match="2 columns named 'ef'"):
        label("path,ef,ef\na,1,2", ["a.mp4"])


@pytest.mark.parametrize(("columns", "group"), [(["ef"], None), (None, "ef")])
def test_columns_need_a_table(columns, group):
    with pytest.raises(DataError, match="'ef' needs a label table"):
        label_clips(["a.mp4"], None, columns=columns, group=group, val_fraction=0.1)


def test_without_a_table_the_slices_of_a_file_stay_together():
    names = [f"{file}.nii#{index}" for file in range(30) for index in range(2)]
    labelling = label_clips(names, None, columns=[], group=None, val_fraction=0.5)
    assert labelling.labels == [{}] * 60
    assert labelling.splits[::2] == labelling.splits[1::2] and set(labelling.splits) == {"train", "val"}


def test_the_split_column_is_honoured(label):
    text = "path,SPLIT\na,TRAIN\nb,val\nc,Valid\nd,validation\ne,Test"
    assert label(text, list("abcde"), []).splits == ["train", "val", "val", "val", "test"]
    with pytest.raises(DataError, match="row 2: 'trian'"):
        label(text.replace("TRAIN", "trian"), list("abcde"), [])


@pytest.mark.parametrize("cells", [("0", "1"), ("test", "test")])
def test_a_split_column_without_training_clips_is_ignored_aloud(label, cells):
    labelling = label("path,split\na,{}\nb,{}".format(*cells), ["a", "b"], [])
    assert sorted(labelling.splits) == ["train", "val"] and "ignored" in labelling.notes[0]


def test_a_group_on_both_sides_and_a_clip_without_one_are_noted(label):
    labelling = label("path,who,split\na,p,train\nb,p,val\nc,,train", list("abc"), [], "who")
    assert labelling.splits == ["train", "val", "train"]
    assert labelling.notes == [
        "1 clip without a 'who', split alone: c.",
        "1 group in more than one split, which flatters the scores: p.",
    ]


def test_no_patient_is_on_both_sides_however_spelled(label):
    rows = "".join(f"{n}a,{n}\n{n}b,00{n}\n{n}c,{n}.0\n" for n in range(40))
    splits = label(f"path,who\n{rows}", [f"{n}{end}" for n in range(40) for end in "abc"], [], "WHO").splits
    assert splits[::3] == splits[1::3] == splits[2::3] and set(splits) == {"train", "val"}


def test_a_group_is_shown_in_its_first_spelling(label):
    assert label("path,who\na,P01\nb,p01\nc,", list("abc"), [], "who").groups == ["P01", "P01", "c"]


@given(st.lists(st.none() | st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=6))
def test_written_numbers_read_back_exactly(table, values):
    names = [f"{index}.mp4" for index in range(len(values))]
    write_table(table, [{"path": name, "ef": value} for name, value in zip(names, values, strict=True)])
    assert efs(label_clips(names, table, columns=["ef"], group=None, val_fraction=0)) == values


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'.", ["", ","]]),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "%", " %"]),
)
def test_every_locale_gives_the_same_numbers(column, cents, marks, delimiter, unit):
    local = str.maketrans(dict(zip(",.", marks, strict=True)))
    values = [cent / 100 for cent in cents]
    assert column([f"{value:,.2f}".translate(local) + unit for value in values], delimiter) == values


@given(st.lists(st.text("01.,-e% x", max_size=6), min_size=1, max_size=4))
def test_any_column_is_of_one_kind_or_a_data_error(column, cells):
    try:
        kinds = {type(value) for value in column(cells) if value is not None}
    except DataError as error:
        assert ", row " in str(error)
    else:
        assert kinds in ({float}, {str}, set())


@given(
    st.lists(st.from_regex(r"([pq]/){0,2}[ab]\.mp4", fullmatch=True), min_size=1, unique=True), st.randoms()
)
def test_each_clip_gets_its_own_row_in_any_order(label, names, random):
    rows = [f"{name},{index}\n" for index, name in enumerate(names)]
    random.shuffle(rows)
    assert efs(label("path,ef\n" + "".join(rows), names)) == list(range(len(names)))


def test_a_real_table_matches_its_latents(shared):
    table = find_table(shared / "data" / "camus_latents")
    rows = list(csv.DictReader(table.read_text().splitlines()))
    names = [f"{row['video_name']}.pt" for row in rows]
    labelling = label_clips(names, table, columns=["ef", "view"], group=None, val_fraction=0)
    assert labelling.labels == [{"ef": float(row["EF"]), "view": row["view"]} for row in rows]
