import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.errors import ConfigError
from onetake.evaluation.copy_findings import Copies
from onetake.evaluation.intervals import Estimate
from onetake.evaluation.results import Evaluation, Likeness
from onetake.evaluation.showing import side_by_side
from onetake.evaluation.showing.files import write_results
from onetake.evaluation.showing.table import Number, Table, latex_text
from onetake.evaluation.showing.tables import tables
from onetake.evaluation.summary import summarise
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


def model(distances, share, **rest):
    def likeness(value):
        kernel = Estimate(value=value, low=value - 0.01, high=value + 0.01)
        return {"generated": Likeness(kernel=kernel, frechet=kernel, density=1, coverage=1, spread=1)}

    counts = {"calibration_clips": 200, "searched_clips": 900}
    copies = Copies(share=share, threshold=0.9, calibrated_on_held_out=True, closest=[], **counts, **rest)
    realism = dict(zip(("texture", "motion"), map(likeness, distances), strict=True))
    found = Evaluation(
        seed=0,
        device="cpu",
        realism=realism,
        copies=copies,
        generated_clips=100,
        model_digest=str(share),
        features=dict.fromkeys(realism, ""),
    )
    found.summary = summarise(found)
    return found


def test_models_are_plotted_by_their_worst_distance_and_unknown_stays_unknown(tmp_path):
    models = {r"$\a$": model((0.3, 0.05), 0.02, unsearched=["Gone."]), "_b": model((0.0, 0.04), 0.6)}
    rows = side_by_side.tables(models)[0].text_rows
    assert rows[0][2:] == [
        "unknown",
        "2% [0%, 7%]",
        "clearly different (texture)",
        "0.30 [0.29, 0.31]",
        "texture",
    ]
    assert rows[1][2:] == ["too many", "60% [50%, 70%]", "different (motion)", "0.04 [0.03, 0.05]", "motion"]
    assert tables(models[r"$\a$"])[0].text_rows[0][:2] == ["unknown", "2.0%"]

    figure = side_by_side.figure(models)
    points = [each.lines[0] for each in figure.axes[0].containers]
    assert [point.get_xydata().tolist() for point in points] == [[[0.02, 0.3]], [[0.6, 0.04]]]
    assert [point.get_markerfacecolor() for point in points] == ["none", "C1"]
    assert [text.get_text() for text in figure.legends[0].texts] == [r"1. \$\a\$ (copies unknown)", "2. _b"]
    write_results(tmp_path, [], [], {"figure": figure})  # which would fail on the formula \a
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")

    assert "different real clips" not in next(side_by_side.sentences(models))
    models["_b"].reference_digest = "other"
    assert "different real clips" in next(side_by_side.sentences(models))
