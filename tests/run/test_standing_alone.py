"""A run outlives its tables and its place, and stores only what happened."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import onetake
from onetake.config.layers import flag_settings
from onetake.config.options import TrainOptions
from onetake.config.tree import leaves
from onetake.data.catalog import build_catalog
from onetake.data.labels.tables import write_table
from onetake.errors import DataError, RunError
from onetake.evaluation.results import model_digest
from onetake.run.folder.ownership import locked
from onetake.run.folder.progress import Progress, StageProgress
from onetake.run.folder.record import Record
from onetake.run.folder.seen import Seen
from onetake.run.setup.opening import open_run
from onetake.system.progress import bar, whole_run
from onetake.training.budget import Budget, Clock
from onetake.training.checkpoints import positions
from onetake.workflows.inspect import inspect

STORED = Path(__file__).parents[1] / "stored"
QUIET = {f"{stage}train.previews": 0 for stage in ("", "tokenizer.", "detail.")} | {"precision": "fp32"}
QUIET |= {"detail.time_share": 0.3}
QUICK = {"preset": "tiny", "device": "cpu", "steps": 3, "set": QUIET}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(STORED / "v2/clips", folder / "clips")
    onetake.train(folder / "clips", folder / "run", condition="view", **QUICK)
    return folder


@pytest.fixture
def project(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    return Path.cwd()


def held_out(run):
    return [clip.entry.name for clip in onetake.clips(run, "val").clips]


def test_a_copy_of_a_project_uses_its_own_clips(project):
    assert {clip.entry.source.path.parent for clip in onetake.clips("run").clips} == {project / "clips"}


def test_a_run_that_is_handed_on_finds_clips_of_the_same_name_and_says_so(project, caplog):
    onetake.train("clips", "run")
    Path("theirs/runs").mkdir(parents=True)
    Path("run").rename("theirs/runs/a")
    Path("clips").rename("theirs/clips")
    assert held_out("theirs/runs/a") == ["4.npy"]
    assert f"takes {project / 'theirs/clips'} in its place" in caplog.text


def test_the_copy_of_a_table_gives_its_rates_masks_captions_and_stills(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for number in range(4):
        np.save(tmp_path / f"c{number}.npy", rng.integers(0, 256, (3, 16, 16, 1), np.uint8))
        np.save(tmp_path / f"outline{number}.npy", np.tile(np.arange(16, dtype=np.uint8) // 8, (3, 16, 1)))
        row = {"path": f"c{number}.npy", "mask": f"outline{number}.npy", "fps": 12.5, "dose": 1.234 * number}
        rows.append(row | {"text": f"clip {number}", "who": number // 2})
    write_table(tmp_path / "labels.csv", rows)
    options = {"columns": ["dose"], "group": "who", "caption": "text"}
    before = build_catalog(tmp_path, **options)
    (tmp_path / "labels.csv").unlink()
    after = build_catalog(tmp_path, kept=before.kept, **options)
    assert (after.entries, after.kept) == (before.entries, before.kept)
    assert after.entries[0].mask_file and after.entries[0].info.fps == 12.5
    assert after.notes == [
        "labels.csv is gone, so the run's own copy of the labels is used. --labels gives others."
    ]


def test_a_misspelt_table_is_not_taken_for_a_lost_one(project):
    with pytest.raises(DataError, match="lables"):
        onetake.train("clips", "run", labels="lables.csv")


def test_a_stored_run_screens_without_its_table_and_says_why_it_cannot_evaluate(tmp_path):
    stored = shutil.copytree(STORED / "v2", tmp_path / "stored")
    (stored / "clips/labels.csv").unlink()
    assert onetake.screen(stored / "run", [np.load(stored / "clips/0.npy")])[0].name == "0.npy"
    with pytest.raises(DataError, match="kept no copy of its labels"):
        onetake.evaluate(stored / "run", features=None)


@pytest.mark.parametrize("version", ["v1", "now"])
def test_only_an_update_marks_a_clip(project, version):
    run = "run" if version == "now" else shutil.copytree(STORED / "v1/run", "old")
    table = Path("clips/labels.csv").read_text()
    Path("other.csv").write_text(table.replace(",val", ",train").replace("30,B,train", "30,B,val"))
    onetake.train("clips", run, labels="other.csv")
    assert "4.npy" not in {clip.name for clip in Seen.read(Path(run)).clips}
    onetake.train("clips", run, labels="clips/labels.csv")
    assert held_out(run) == ["4.npy"]


def test_a_budget_that_is_used_up_trains_nothing_says_so_and_is_not_stored(project, capsys, caplog):
    model = model_digest(onetake.load("run"))
    for budget in ({"steps": 2}, {"minutes": 0.001}, {}):
        onetake.train("clips", "run", **budget)
        said, config = capsys.readouterr().err, yaml.safe_load(Path("run/config.yaml").read_text())
        assert "Nothing was trained" in said and "Training" not in said
        assert (config["train"]["steps"], config["minutes"]) == (3, None)
    assert "has had 3 updates, which is more than --steps 2" in caplog.text
    assert "All 10 clips are decoded already" in said
    assert model_digest(onetake.load("run")) == model


def test_more_time_is_shared_as_a_fresh_runs_would_be():
    # Two stages had 70 and 30 of 100 seconds. The budget is now 200, and the clock reads 100.
    assert Budget(None, 200, 0.7, later=30).seconds(began=100 - 70) == pytest.approx(140)
    assert Budget(None, 200).seconds(began=170 - 30) == pytest.approx(60)
    assert Budget(None, 100, 0.7, later=30).progress(5, began=30, now=100) == pytest.approx(1)


def test_a_stage_goes_on_with_its_own_time_and_the_later_ones_keep_their_share(project):
    before = positions(Path("run/checkpoints"))
    for stage, (began, seconds) in {"generator": (0, 7000), "detail": (7000, 10_000)}.items():
        path = max(Path("run/checkpoints", stage).glob("step-*")) / "state.json"
        text = path.read_text().replace(f'"began": {before[stage].began}', f'"began": {began}')
        path.write_text(text.replace(f'"seconds": {before[stage].seconds}', f'"seconds": {seconds}'))
    # By the clock alone the generator has had its 70%. The steps only end the test early.
    onetake.train("clips", "run", set={"minutes": 11_000 / 60, "train.steps": 4, "detail.train.steps": 4})
    after = positions(Path("run/checkpoints"))
    assert (after["generator"].step, after["detail"].step) == (4, 4)
    assert [after[stage].spent for stage in ("generator", "detail")] == pytest.approx([7000, 3000], rel=0.05)


def test_a_child_names_what_to_restore_only_if_its_parents_clips_are_gone_too(project):
    Path("new").mkdir()
    for number in range(4):
        np.save(f"new/{number}.npy", np.random.default_rng(number).integers(0, 256, (5, 16, 16, 1), np.uint8))
    write_table(Path("new/labels.csv"), [{"path": f"{number}.npy", "view": "A"} for number in range(4)])
    child, clip = onetake.train("new", "child", init="run", **QUICK), np.load("clips/0.npy")
    onetake.train("clips", "run")
    shutil.rmtree("run/cache")
    assert onetake.screen(child, [clip])[0].name == "0.npy"
    shutil.rmtree("run/cache")
    shutil.rmtree("clips")
    with pytest.raises(RunError, match=rf"Put back 0\.npy.*or restore {project / 'run/cache/frames'}"):
        onetake.screen(child, [clip])


def test_clean_keeps_what_cannot_be_made_again(project, caplog):
    onetake.train("clips", "run")
    gone = np.load("clips/0.npy")
    Path("clips").rename("away")
    onetake.clean("run")
    assert "The cache is kept" in caplog.text
    assert len(list(Path("run/cache/frames").iterdir())) == 10
    Path("away").rename("clips")
    Path("clips/0.npy").unlink()
    assert onetake.clean("run") > 0
    assert len(list(Path("run/cache/frames").iterdir())) == 1
    assert onetake.screen("run", [gone])[0].name == "0.npy"


def test_a_run_that_trains_is_listed_and_not_cleaned(project):
    shutil.copytree("run", "broken")
    Path("broken/record.json").write_text("{")
    with locked(Path("run")):
        assert [each.state for each in onetake.status(".")] == ["damaged", "training"]
        with pytest.raises(RunError, match="is training"):
            onetake.clean("run")


@pytest.mark.parametrize(("budget", "left"), [({"minutes": 600}, 36_000), ({"steps": 9}, 100 + 500)])
def test_a_bar_shows_the_whole_runs_time_left(project, monkeypatch, capsys, budget, left):
    monkeypatch.setattr("onetake.system.progress.SECONDS_BETWEEN_LINES", 0)
    flags = flag_settings("clips", TrainOptions(**budget))
    with open_run(flags, None, Path("run"), Clock(), generator=True) as run:
        token = whole_run.set(StageProgress(run, "generator", (100, 500)))
        with bar("Generator") as advance:
            advance(0.5)
        whole_run.reset(token)
        (listed,) = onetake.status("run")
    assert "left of the run" in capsys.readouterr().err
    assert (listed.state, listed.stage) == ("training", "generator")
    assert listed.seconds_left == Progress.read(Path("run")).seconds_left == pytest.approx(left, rel=0.05)


def test_a_child_has_its_parents_settings_and_holds_out_none_of_its_clips(tmp_path):
    rng = np.random.default_rng(0)
    scene = rng.integers(0, 200, (1, 128, 128, 1), np.uint8)
    stills, labels = [scene + number for number in range(10)], {"a": range(10), "b": list("xxxxxyyyyy")}
    parent = onetake.train(stills, tmp_path / "parent", labels=labels, condition="a", size=128, **QUICK)
    settings = yaml.safe_load((parent / "config.yaml").read_text())
    data = {name: settings["data"][name] for name in ("labels", "file_column", "include")}
    flags = flag_settings(settings["data"]["path"], TrainOptions(init=str(parent), **data, **QUICK))
    flags["data"]["condition"] = ["b"]
    with open_run(flags, None, tmp_path / "child", Clock(), generator=True) as child:
        differing = dict(leaves(child.config.model_dump(mode="json")))
        differing = {key for key, value in leaves(settings) if differing[key] != value}
        assert child.config.model.depth == len(onetake.load(parent).generator.blocks)
        assert differing == {"init", "model.depth", "data.condition", "tokenizer.train.freeze"}
        assert {e.name for e in child.data.entries if e.split == "val"} <= set(held_out(parent))
    assert Record.read(parent).kept.rows["000003.npy"].labels == {"a": 3}


def test_a_run_is_no_folder_of_clips(project):
    with pytest.raises(DataError, match=r"`onetake status .*run` describes it"):
        inspect("run")


def test_rows_of_files_that_are_left_out_are_not_called_missing(project):
    Path("clips/9.npy").unlink()
    notes = build_catalog("clips", include=["[0-4].npy"]).notes
    assert notes == ["1 row of labels.csv without a file: 9.npy (row 11)."]


def test_a_hurried_catalog_counts_every_clip_and_names_those_it_did_not_open(project):
    whole, hurried = (build_catalog("clips", columns=["view"], seconds=each) for each in (np.inf, 0))
    assert (hurried.kept, len(hurried.unread), len(whole.unread)) == (whole.kept, 9, 0)


def test_timing_the_stages_first_changes_no_weight_and_gives_the_time_left(project, monkeypatch, capsys):
    monkeypatch.setattr("onetake.workflows.train.FORECAST_FROM", 1)
    monkeypatch.setattr("onetake.system.progress.SECONDS_BETWEEN_LINES", 0)
    again = onetake.train("clips", "again", condition="view", **QUICK)
    assert model_digest(onetake.load(again)) == model_digest(onetake.load("run"))
    assert re.search(r"Tokenizer +33% +\d:\d\d left of the run", capsys.readouterr().err)


@pytest.mark.parametrize("case", ["v1", "v2-features/haar-stopped-in-finishing"])
def test_a_dry_run_of_a_stored_run_counts_its_updates_and_changes_nothing(case, tmp_path, capsys):
    stored = shutil.copytree(STORED / case, tmp_path / "stored")
    before = {path: path.read_bytes() for path in stored.rglob("*.*") if path.is_file()}
    onetake.train(stored / "clips", stored / "run", steps=200, dry_run=True)
    assert re.search(r"Generator +\d+:\d\d +200\n", capsys.readouterr().out)
    assert {path: path.read_bytes() for path in before} == before
    assert onetake.status(stored)[0].state == ("finished" if case == "v1" else "stopped")
