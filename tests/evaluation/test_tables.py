import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.errors import ConfigError
from onetake.evaluation.copies.findings import Copies
from onetake.evaluation.intervals import Estimate
from onetake.evaluation.report import side_by_side
from onetake.evaluation.report.paper import write_results
from onetake.evaluation.report.table import Number, Table, latex_text
from onetake.evaluation.report.tables import tables
from onetake.evaluation.report.verdict import summarise
from onetake.evaluation.results import Evaluation
from onetake.system.storage import new_folder

ESTIMATE = Estimate(value=-0.123456, low=-0.25, high=0.5)
TABLE = Table("t", "T", "95% sure.", ["label", "R²"], [["=1+1", Number(ESTIMATE)], ["[a]_b & \x1b[2J", None]])


def test_csv_has_numbers_in_full_and_no_formula(tmp_path):
    write_results(tmp_path, [], [TABLE], {})
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        header, first, second = csv.reader(file)
    assert header == ["label", "R²", "R² low", "R² high"]
    assert (first, second[1:]) == (["'=1+1", "-0.123456", "-0.25", "0.5"], ["", "", ""])


def test_latex_and_the_terminal_show_users_words_as_text():
    lines = TABLE.as_latex().splitlines()
    assert r"\caption{T. 95\% sure.}" in lines
    assert r"label & R\textsuperscript{2} \\" in lines
    assert r"=1+1 & $-$0.12 {[}$-$0.25, 0.50] \\" in lines
    assert r"{[}a]\_b \&  {[}2J & none \\" in lines
    assert "\x1b" not in TABLE.as_text()


def test_a_label_in_a_header_is_shown_as_text_and_wide_letters_line_up():
    table = Table("t", "T", "", ["model", "a\x1b[2J\n: skill"], [["心臓", 1], ["ab", 2]])
    assert table.as_text().splitlines()[1:] == ["  model  a [2J : skill", "  心臓   1", "  ab     2"]


@given(st.text("\\{}$&#^_~%<>|\n-ainput"))
def test_no_latex_command_survives(text):
    plain = re.sub(
        r"\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\\[&%$#_{}]|-\{\}",
        "",
        latex_text(text),
    )
    assert not set(plain) & set("\\{}$&#^_~%<>|\n")


def test_files_that_arrive_during_the_work_are_kept(tmp_path):
    (out := tmp_path / "out").mkdir()
    with pytest.raises(ConfigError, match="holds files"), new_folder(out):
        (out / "mine.txt").write_text("mine")
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "mine.txt"]


def model(frame, motion, share, **rest):
    told = {
        view: {"generated": Estimate(value=value, low=value - 0.01, high=value + 0.01)}
        for view, value in (("frame", frame), ("motion", motion))
    }
    counts = {"calibration_clips": 200, "searched_clips": 900}
    copies = Copies(share=share, threshold=0.9, calibrated_on_held_out=True, closest=[], **counts, **rest)
    found = Evaluation(
        seed=0, device="cpu", told=told, copies=copies, generated_clips=100, model_digest=str(share)
    )
    found.summary = summarise(found)
    return found


def test_models_are_plotted_by_their_worst_view_and_unknown_stays_unknown():
    models = {"a": model(0.9, 0.6, 0.02, unsearched=["Gone."]), "b": model(0.5, 0.7, 0.6)}
    rows = side_by_side.table(models).text_rows
    assert rows[0][2:6] == ["unknown", "2% [0%, 7%]", "90% [89%, 91%]", "60% [59%, 61%]"]
    assert rows[1][2:4] == ["too many", "60% [50%, 70%]"]
    assert {table.name: table for table in tables(models["a"])}["copies"].text_rows[0][:2] == [
        "unknown",
        "2.0%",
    ]

    points = [each.lines[0] for each in side_by_side.figure(models).axes[0].containers]
    assert [point.get_xydata().tolist() for point in points] == [[[0.02, 0.9]], [[0.6, 0.7]]]
    assert [point.get_markerfacecolor() == "none" for point in points] == [True, False]

    assert "different real clips" not in next(side_by_side.sentences(models))
    models["b"].reference_digest = "other"
    assert "different real clips" in next(side_by_side.sentences(models))
