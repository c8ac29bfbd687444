"""A project's life, from its plan to its fine-tuned child, beside the runs of both releases."""

import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import onetake
from onetake.cli import main
from onetake.data.labels.tables import write_table
from onetake.data.phantom import draw_clip
from onetake.evaluation.results import model_digest
from scripts.kill_and_resume import Child
from tests.training.harness import options, saved_steps, train_until

STORED = Path(__file__).parents[1] / "stored"
QUICK = {"preset": "tiny", "device": "cpu", "set": {"precision": "fp32", "train.previews": 0}}


@pytest.fixture
def command(capsys):
    def run(*words):
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as exit_:
            main(list(map(str, words)))
        signal.signal(signal.SIGTERM, handler)
        assert not exit_.value.code
        return capsys.readouterr().out

    return run


def draw(folder, numbers):
    folder.mkdir(parents=True)
    clips = {n: draw_clip(np.random.default_rng(n), 30 + n, 5)[:, ::2, ::2] for n in numbers}
    for number, clip in clips.items():
        np.save(folder / f"{number}.npy", clip)
    return [{"path": f"{n}.npy", "view": "AB"[n // 2 % 2], "patient": f"p{n // 2}"} for n in numbers]


def facts(run):
    real = onetake.clips(run, "all").clips
    return {clip.entry.name: (clip.entry.split, clip.entry.group, clip.entry.labels) for clip in real}


def digest(run):
    return model_digest(onetake.load(run))


def test_nothing_is_lost_and_every_statement_is_true(tmp_path, monkeypatch, command):
    project = tmp_path / "project"
    write_table(project / "table.csv", draw(project / "scans", range(20)))
    for version in ("v1", "v2"):
        shutil.copytree(STORED / version, project / "runs" / version)
    monkeypatch.chdir(project)
    run, old_runs = Path("runs/first"), [Path("runs/v1/run"), Path("runs/v2/run")]
    data = [f"--labels={project / 'table.csv'}", "--condition=view", "--group=patient"]
    flags = options(*data, "--checkpoint-every=3", detail__train__previews=0)

    def listed():
        return {Path(each["run"]): each for each in json.loads(command("status", "runs", "--json"))}

    # Plan.
    plan = command("train", "scans", "--out", run, *flags, "--steps=6", "--dry-run")
    assert re.search(r"all +16 \(8\) +4 \(2\).*\nview A +8 \(4\) +2 \(1\).*\nview B +8 \(4\) +2 \(1\)", plan)
    assert re.search(r"Generator +\d:\d\d +6\n", plan)
    assert "The clips are too few" in plan and "The budget is too small" in plan
    assert {path.name for path in run.iterdir()} == {".onetake", "cache", "plan.png"}

    # Train, kill, list.
    kill = ("generator", "step-00000006", signal.SIGKILL, 0)
    killed = Child(train_until, project / "scans", project / run, *kill, *flags, "--steps=6").wait()
    assert killed.status == -signal.SIGKILL, killed.output
    found = listed()
    assert {path: each["state"] for path, each in found.items()} == {
        run: "stopped",
        **dict.fromkeys(old_runs, "finished"),
    }
    assert (found[run]["stage"], found[run]["updates"]["generator"]) == ("generator", 3)
    assert found[run]["progress"] == 3 / 6
    assert found[run]["made_with"][0]["torch"].startswith(torch.__version__.partition("+")[0])
    assert re.search(r"first +stopped +20 +view +generator 50%", command("status", run))
    command("train", "scans", "--out", run, *flags, "--steps=6")
    before = {each: facts(each) for each in (run, *old_runs)}
    assert sum(split == "val" for split, _, _ in before[run].values()) == 4  # as planned
    for old in old_runs:
        model = digest(old)
        command("train", old.parent / "clips", "--out", old)
        assert digest(old) == model

    # Move, and lose the tables.
    monkeypatch.chdir(project := project.rename(tmp_path / "moved"))
    for table in ("table.csv", "runs/v1/clips/labels.csv", "runs/v2/clips/labels.csv"):
        Path(table).unlink()
    assert {each: facts(each) for each in before} == before

    # Train longer, with a kill on the way.
    model = digest(run)
    kill = ("detail", "step-00000012", signal.SIGKILL, 0)
    killed = Child(train_until, project / "scans", project / run, *kill, "--steps=14").wait()
    assert killed.status == -signal.SIGKILL, killed.output
    assert digest(run) == model and 6 in saved_steps(run)
    command("train", "scans", "--out", run)
    assert digest(run) != model and listed()[run]["updates"]["generator"] == 14
    for old in old_runs:
        command("train", old.parent / "clips", "--out", old, "--steps=62")
    assert {each: facts(each) for each in before} == before

    # Fine-tune, clean the parent, evaluate the child.
    write_table(Path("more/labels.csv"), draw(Path("more"), range(20, 30)))
    child = onetake.train("more", "runs/child", init=run, steps=2, **QUICK)
    trained_on = onetake.clips(run).clips[0].entry.name
    for each in before:
        model = digest(each)
        assert float(re.match(r"Freed (\S+) MB", command("clean", each))[1]) >= 0
        assert not any(each.glob("cache/*/*")) and digest(each) == model
    for old in old_runs:  # it encodes its clips again
        command("train", old.parent / "clips", "--out", old, "--steps=63")
    judged = onetake.evaluate(child, count=2, features=None)
    assert (judged.copies.searched_clips, judged.copies.unsearched) == (16 + 8, [])
    (match,) = onetake.screen(child, [np.load(Path("scans", trained_on))])
    assert (match.name, match.is_copy) == (trained_on, True)
    found = listed()
    assert {each["state"] for each in found.values()} == {"finished"}
    assert found[child]["verdict"] in (child / "report.html").read_text(encoding="utf-8")
    assert found[run]["verdict"] is None
