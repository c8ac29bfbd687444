"""No text or value is dropped or retyped in silence."""

import json

import numpy as np
import pytest

from onetake.config.options import DataOptions
from onetake.data.catalog import build_catalog
from onetake.data.labels.cells import missing_codes
from onetake.errors import DataError
from onetake.workflows.inspect import inspect


@pytest.fixture
def annotations(shared):
    return shared / "data" / "annotations"


@pytest.fixture
def make(tmp_path):
    def make(**files):
        for name in "abcd":
            np.save(
                tmp_path / f"{name}.npy", np.random.default_rng(ord(name)).integers(0, 255, (2, 8, 8), "u1")
            )
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path

    return make


def captions(catalog):
    return [entry.caption for entry in catalog.entries]


def values(catalog, column):
    return [entry.labels[column] for entry in catalog.entries]


def test_captions_with_colons_are_captions(annotations):
    catalog = build_catalog(folder := annotations / "caption_with_colon")
    assert captions(catalog) == [" ".join(path.read_text().split()) for path in sorted(folder.glob("*.txt"))]
    assert not any(entry.labels for entry in catalog.entries) and not catalog.notes


@pytest.mark.parametrize(
    ("text", "is_caption"),
    [
        ("Findings: a pool of size {}, which beats.\nImpression: the function is reduced.", True),
        ("a pool with EF = {}%", True),
        ("EF: {}\nNotes: the window was poor in this one", False),
        ("View: apical four chamber", False),
        ("Heart rate (bpm) = {}", False),
    ],
)
def test_files_that_all_have_colons_are_labels_only_if_their_values_are_short(make, text, is_caption):
    for entry in build_catalog(make(**{f"{n}.txt": text.format(ord(n)) for n in "abcd"})).entries:
        assert bool(entry.caption) == is_caption != bool(entry.labels)


def test_a_key_that_is_asked_for_stays_a_column(make):
    folder = make(**{f"{n}.txt": f"Findings: a pool that is called {n}" for n in "abcd"})
    assert values(build_catalog(folder, columns=["findings"]), "findings")[0] == "a pool that is called a"


@pytest.mark.parametrize("labels", [None, "prompts.txt"])
def test_a_list_of_prompts_goes_with_the_list_of_clips(annotations, labels):
    folder = annotations / "caption_line_lists"
    catalog = inspect(folder, DataOptions(labels=[labels] if labels else [])).catalog
    assert captions(catalog) == (folder / "prompts.txt").read_text().splitlines() and not catalog.notes


def test_lists_are_paired_by_their_names_and_follow_the_order_of_their_lines(make):
    files = {"train_clips.txt": "d.npy\r\na.npy\r\n", "train_text.txt": "the d, fast\r\nthe a, slow\r\n\r\n"}
    catalog = build_catalog(make(**files, **{"val_clips.txt": "b\nc", "val_text.txt": "the b\nthe c"}))
    assert captions(catalog) == ["the a, slow", "the b", "the c", "the d, fast"]
    assert [entry.split for entry in catalog.entries] == ["train", "val", "val", "train"]


@pytest.mark.parametrize(
    "files",
    [
        {"clips.txt": "a\nb\nc\nd", "unused.txt": "one pool\ntwo pools\nthree pools"},
        {"texts/unused.txt": "a pool"},
        {"unused.txt": "a pool", "README.txt": "about these clips", "boxes.txt": "0 0.5 0.5"},
    ],
)
def test_text_that_goes_unused_is_named(make, files):
    catalog = build_catalog(make(**files))
    (note,) = catalog.notes
    assert not any(captions(catalog)) and "1 text file not used" in note and "unused.txt" in note


def test_a_given_list_that_fits_nothing_is_refused(make):
    folder = make(**{"prompts.txt": "one pool\ntwo pools"})
    with pytest.raises(DataError, match="no file column"):
        build_catalog(folder, labels=folder / "prompts.txt")


def test_a_list_in_a_cell_gives_its_first_caption(annotations, make):
    folder = annotations / "caption_jsonl"
    rows = [json.loads(line) for line in (folder / "train" / "metadata.jsonl").read_text().splitlines()]
    assert captions(build_catalog(folder, caption="captions")) == [row["captions"][0] for row in rows]
    assert captions(build_catalog(folder, caption="text")) == [row["text"] for row in rows]
    assert "only with --caption text" in inspect(folder).summary()
    table = 'path,said\na,"[\'one\', ""it\'s""]"\nb,[]\nc,[sic] a pool\nd,[1]'
    assert captions(build_catalog(make(**{"labels.csv": table}), caption="said")) == [
        "one",
        None,
        "[sic] a pool",
        "[1]",
    ]


def test_captions_in_a_guessed_encoding_are_named(annotations):
    (note,) = build_catalog(annotations / "caption_gbk").notes
    assert note.startswith("b.txt, e.txt is read as windows-1252")


@pytest.mark.parametrize(("column", "code", "missing"), [("ef", "-1", 4), ("ef999", "999", 3)])
def test_a_code_for_a_missing_value_is_refused_until_it_is_settled(annotations, column, code, missing):
    def read(*unknown):
        return values(build_catalog(annotations / "missing_codes", columns=[column], unknown=unknown), column)

    for unsettled in ([], ["-9"], [f"age={code}"]):
        with pytest.raises(DataError, match=f"--unknown {code}"):
            read(*unsettled)
    assert read(code).count(None) == read(f"{column}={code}.0").count(None) == missing
    assert read(f"{column}=").count(float(code)) == missing
    assert f"--unknown {code}" in inspect(annotations / "missing_codes").summary()
    assert f"{column}  " in inspect(annotations / "missing_codes", DataOptions(unknown=[-1, 999])).summary()


@pytest.mark.parametrize(
    ("numbers", "codes"),
    [
        ([0, 1, 2, 3, 9], [9]),
        ([0, 1, 2, 3, -1], [-1]),
        ([-12.5, -20, 3, -999, 9999], [-999, 9999]),
        ([30, 45, 66, 99, 99], [99]),
        ([1.5, 1.8, 99.9], [99.9]),
        ([1, 2, 3, 88, 98, 99], [88, 98, 99]),
        ([21, 50, 86, 99], []),
        ([-1, 0, 1], []),
        ([-2, -1, 0, 1, 2], []),
        ([*range(10)], []),
        ([120, 640, 999], []),
    ],
)
def test_only_a_codelike_number_apart_from_the_rest_is_doubted(numbers, codes):
    assert missing_codes(numbers) == codes


def test_words_can_be_codes_and_measurements_as_categories_are_noted(annotations):
    catalog = inspect(annotations / "table_cells", DataOptions(unknown=["nask", "UNK"])).catalog
    assert values(catalog, "ef_coded")[2:6] == [35, None, None, 25] and values(catalog, "grade")[0] == "None"
    assert [note.split("'")[1] for note in catalog.notes] == ["vol", "vol_tight", "ef_report"]


def test_each_clip_takes_its_records_values(annotations):
    catalog = build_catalog(annotations / "redcap_repeats", columns=["age"], group="record_id")
    assert values(catalog, "age") == [50, 50, 57, 57, 64, 64, 71, 71]
    assert not any("without a file" in note for note in catalog.notes)


def test_a_clip_takes_the_values_of_its_own_visit_and_no_doubtful_ones(make):
    rows = ["1,first,50,f,", "1,first,,,a", "1,second,52,,", "1,second,,,b", "1,third,,,c", "2,first,,,d"]
    catalog = build_catalog(make(**{"labels.csv": "\n".join(["who,visit,age,sex,file", *rows])}))
    assert values(catalog, "age") == [50, 52, None, None] and values(catalog, "sex") == ["f", "f", "f", None]
    assert any("disagree: age in row 6" in note for note in catalog.notes)
