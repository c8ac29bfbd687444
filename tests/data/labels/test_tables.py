import csv
import json
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.data.labels.tables import MAX_TABLE_BYTES, read_table, write_table
from onetake.data.labels.workbooks import UNCALCULATED
from onetake.errors import DataError

HEADER = ["path", "ef", "view"]
ROWS = [["café 1.mp4", "55", "côté œ"], ["001", "", "long axis"]]
PLAIN = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])
DIALECTS = {
    "plain.csv": PLAIN.encode(),
    "tabs.tsv": PLAIN.replace(",", "\t").encode(),
    "tabs.txt": PLAIN.replace(",", "\t").encode(),
    "semicolons.csv": ("sep=;\n" + PLAIN.replace(",", ";")).encode(),
    "bom.csv": PLAIN.encode("utf-8-sig"),
    "utf16.txt": PLAIN.replace(",", "\t").encode("utf-16"),
    "utf16_no_bom.csv": PLAIN.encode("utf-16-be"),
    "windows.CSV": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "old_mac.csv": PLAIN.replace("\n", "\r").encode(),
    "title.csv": ("Video,,\nStudy 3; exported, by hand\n\n" + PLAIN).encode(),
    "blank_rows.csv": PLAIN.replace("\n", "\n\n,,\n").encode(),
    "spaces.csv": PLAIN.replace(",", " , ").replace("g a", "g\xa0a").encode(),
    "decomposed.csv": PLAIN.replace("é", "e\u0301").encode(),
    "joined.csv": PLAIN.replace("\n001", "\n\ufeffpath,ef,view\n001").encode(),
    "no_final_newline.csv": PLAIN.rstrip().encode(),
    "lines.jsonl": "\n\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS).encode(),
}


def cells(path):
    return [row.cells for row in read_table(path).rows]


def saved(path, content):
    path.write_bytes(content)
    return path


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_gives_the_same_cells(tmp_path, name):
    path = saved(tmp_path / name, DIALECTS[name])
    assert read_table(path).columns == HEADER
    assert cells(path) == ROWS


def test_json_values_become_text(tmp_path):
    path = saved(tmp_path / "t.jsonl", b'{"file": 7, "a": 1.50, "b": true}\n{"a": null, "file": "x"}')
    assert cells(path) == [["7", "1.50", "true"], ["x", "", ""]]


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = workbook(["Study"], [], HEADER, [1, 0.55, " a "], ["NA", 55.0], ["b", 0.125, "=1+1"], ["c", 55])
    for cell, style in {"A4": "000", "B4": "0%", "B6": "0.0", "B7": '0" %"'}.items():
        book.active[cell].number_format = style
    book.create_sheet("About", 0).append(["Notes"])
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").rows == [
        (4, ["001", "55%", "a"]),
        (5, ["NA", "55", ""]),
        (6, ["b", "0.125", UNCALCULATED]),
        (7, ["c", "55", ""]),
    ]


def test_a_formula_gives_its_saved_result(tmp_path):
    workbook(["path", "ef"], ["a", 1], ["b", "=B2*55"]).save(tmp_path / "raw.xlsx")
    with zipfile.ZipFile(tmp_path / "raw.xlsx") as raw, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as out:
        for name in raw.namelist():
            out.writestr(name, raw.read(name).replace(b"</f>", b"</f><v>55</v>"))
    assert cells(tmp_path / "t.xlsx") == [["a", "1"], ["b", "55"]]


def test_rows_keep_the_numbers_that_an_editor_shows(tmp_path):
    path = saved(tmp_path / "t.csv", b'Title\npath,note\n\na,"two\nlines"\nb,good, but dark\nc\n')
    assert read_table(path).rows == [(4, ["a", "two\nlines"]), (6, ["b", "good, but dark"]), (7, ["c", ""])]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "It is empty"),
        ("t.csv", b'path,note\na,"open\nb,x\n', "row 2: a quote is never closed"),
        ("t.jsonl", b'{"path": "a"}\n{"path": ', "row 2: not JSON"),
        ("t.jsonl", b"[1]", "row 1: not an object"),
        ("t.xlsx", b"PK\x03\x04cut off", "no readable workbook"),
        ("t.xls", b"\xd0\xcf\x11\xe0", "Save it as plain .xlsx"),
    ],
)
def test_an_unusable_table_is_named_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read_table(saved(tmp_path / name, content))


def test_a_missing_table_is_named(tmp_path):
    with pytest.raises(DataError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")


def test_the_size_limit(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(DataError, match="may hold 256 MB"):
        read_table(tmp_path / "t.csv")


def test_a_workbook_counts_at_its_unpacked_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "")
        archive.getinfo("sheet.xml").file_size = MAX_TABLE_BYTES + 1
    with pytest.raises(DataError, match="may hold 256 MB"):
        read_table(tmp_path / "t.xlsx")


def test_written_text_is_no_formula_and_numbers_stay_numbers(tmp_path):
    rows = [{"path": "=1+1", "@ef": -3.5, "n": np.float32(2)}, {"path": "-a", "@ef": None, "more": "\t+b"}]
    write_table(tmp_path / "t.csv", rows)
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines())) == [
        ["path", "'@ef", "n", "more"],
        ["'=1+1", "-3.5", "2.0", ""],
        ["'-a", "", "", "'+b"],
    ]
    assert read_table(tmp_path / "t.csv").columns == ["path", "@ef", "n", "more"]


@given(st.lists(st.text("a1é=+-@'\",;\t\r\n |").map(str.strip), min_size=1, max_size=5))
def test_written_text_reads_back_the_same(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(path, [{"path": "a.mp4", "note": text} for text in texts])
    assert cells(path) == [["a.mp4", text] for text in texts]


def test_what_was_assumed_or_repaired_gets_a_note(tmp_path):
    assert read_table(saved(tmp_path / "a.csv", PLAIN.encode("utf-16"))).notes == []
    assert "windows-1252" in read_table(saved(tmp_path / "b.csv", PLAIN.encode("cp1252"))).notes[0]
    table = read_table(saved(tmp_path / "c.csv", b"path,note,ef\na,plain,1\nb,small, weak,2\n"))
    assert table.rows[1].cells == ["b", "small, weak", "2"]
    assert "row 3" in table.notes[0]


@given(st.text("aé€œüÿñ°µ", min_size=1, max_size=6), st.sampled_from(["utf-8", "utf-16", "utf-16-le"]))
def test_short_unicode_tables_are_never_misread(tmp_path_factory, word, encoding):
    path = saved(tmp_path_factory.getbasetemp() / "short.csv", f"path\n{word}".encode(encoding))
    assert cells(path) == [[word]]
