"""No command replaces or removes a file that is not its own."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import onetake
from onetake.config.options import DataOptions
from onetake.config.sample_options import SampleOptions
from onetake.errors import ConfigError, RunError
from onetake.system.leftovers import clear_leftovers, partial_path
from onetake.system.ownership import holding
from onetake.workflows.inspect import inspect
from onetake.workflows.sample import sample
from onetake.workflows.sampling import folder as sample_folder

OUT = Path("out")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def put(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")


def draw(count, out=OUT, **options):
    return sample("run", out, SampleOptions(count=count, device="cpu", **{"format": "npy"} | options))


def listed():
    with (OUT / "labels.csv").open(encoding="utf-8") as file:
        return [row["path"] for row in csv.DictReader(file)]


@pytest.mark.parametrize("marker", ["notes.txt", ".onetake"])
def test_train_leaves_a_users_folder_as_it_is(small, marker):
    put(*(f"mine/{name}" for name in ("record.json", "config.yaml", "metrics.jsonl", "model/a", marker)))
    before = contents("mine")
    with pytest.raises(ConfigError, match="is not a run"):
        onetake.train("clips", "mine", preset="tiny")
    assert contents("mine") == before


@pytest.mark.parametrize("gone", ["checkpoints", "checkpoints/generator"])
def test_a_model_without_checkpoints_is_not_replaced(small, gone):
    shutil.rmtree(Path("run", gone))
    before = contents("run")
    with pytest.raises(RunError, match=r"are gone.*--init"):
        onetake.train("clips", "run")
    assert contents("run") == before


def test_resuming_keeps_what_is_the_users_and_rebuilds_the_rest_at_once(small):
    shutil.copytree("run/checkpoints/generator/step-00000060", "run/checkpoints/generator/step-keep")
    put("run/model/notes.txt", "run/model/generator/notes.txt", "run/.partial-notes")
    kept = {path: content for path, content in contents("run").items() if "notes" in path.name}
    kept |= contents("run/checkpoints/generator/step-keep")
    shutil.rmtree("run/tokenizer")
    damaged = [
        path for kind in ("frames", "latents") for path in sorted(Path("run/cache", kind).iterdir())[:3]
    ]
    sizes = [path.stat().st_size for path in damaged]
    for path, size in zip(damaged, sizes, strict=True):
        os.truncate(path, size // 2)
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('5\n{"stage": "generator"}\n')
    onetake.train("clips", "run", steps=61)
    assert Path("run/checkpoints/generator/step-00000061").is_dir()
    assert kept.items() <= contents("run").items()
    assert [path.stat().st_size for path in damaged] == sizes


def test_a_finished_run_is_tidied_after_a_kill(small):
    put("run/checkpoints/generator/.partial-removed/a", "run/checkpoints/tokenizer/.partial-checkpoint/a")
    put("run/.previous-model/model_index.json", "run/.previous-model/notes.txt")
    Path("run/tokenizer").rename("run/.previous-tokenizer")
    onetake.train("clips", "run")
    assert list(Path("run").rglob(".p*")) == []
    assert Path("run/model/notes.txt").exists() and Path("run/tokenizer/config.json").exists()


def test_a_second_sample_into_one_folder_is_refused(small):
    spec = onetake.load("run", device="cpu").spec
    late = sample_folder.SampleFolder(OUT, "another request", spec, "npy", 1, 1)  # it found the folder empty
    with holding(OUT / ".onetake-lock", "writing"), pytest.raises(RunError, match="Another process"):
        draw(1, with_=["ef=25"])
    draw(1, with_=["ef=25"])
    before = contents(OUT)
    with late, pytest.raises(ConfigError, match="another request"):
        late.rows()
    assert contents(OUT) == before


def test_more_samples_keep_a_users_files(small, caplog):
    draw(2)
    table = (OUT / "labels.csv").read_bytes()
    (OUT / "labels.csv").write_bytes(table.replace(b"0001.npy,", b"0001.npy,1"))
    with pytest.raises(ConfigError, match=r"labels\.csv was edited"):
        draw(4)
    (OUT / "labels.csv").write_bytes(table)
    put("out/0003.npy", "out/0000.npy", "out/README.md")
    with pytest.raises(ConfigError, match=r"0003\.npy is not on record"):
        draw(4)
    assert not (OUT / "0002.npy").exists()
    draw(3)
    assert listed() == ["0000.npy", "0001.npy", "0002.npy"]
    assert {(OUT / name).read_text() for name in ("0003.npy", "0000.npy", "README.md")} == {"{}"}
    assert "README.md is yours" in caplog.text


def test_a_rerun_writes_a_missing_sweep_and_renews_its_own_card(small):
    draw(1, with_=["ef=30:60:2"])
    (OUT / "sweeps/sweep-0000.mp4").unlink()
    draw(2, with_=["ef=30:60:2"])
    assert len(list(OUT.glob("sweeps/*.mp4"))) == 2
    assert "wrote 4 clips" in (OUT / "README.md").read_text(encoding="utf-8")


def test_samples_inside_the_data_are_skipped_unless_named(small):
    draw(2, Path("clips/synth"))
    for include in ([], ["*"], ["*.npy"]):
        found = inspect("clips", DataOptions(include=include)).catalog
        assert len(found.entries) == 10
        assert [(each.path, "generated" in each.reason) for each in found.skipped] == [("synth", True)]
    assert len(inspect("clips", DataOptions(include=["*", "synth"])).catalog.entries) == 12
    assert len(inspect("clips/synth").catalog.entries) == 2


@pytest.mark.parametrize("inner", ["sweeps", "masks", "edits"])
def test_a_killed_sample_leaves_nothing_in_its_inner_folders(small, inner):
    draw(1)
    put(left := OUT / inner / ".partial-0123456789ab.mp4")
    draw(2)
    assert not left.exists()


def test_what_a_killed_command_left_is_cleared_and_a_running_ones_is_not(small):
    folders = [".", "run/cache/frames", "out"]
    script = "import sys, pathlib; from onetake.system.leftovers import partial_path\n"
    script += "for name in sys.argv[1:]: partial_path(pathlib.Path(name, 'a.mp4')).touch()"
    subprocess.run([sys.executable, "-c", script, *folders], check=True)
    assert len(list(Path().rglob(".partial-*"))) == 3
    (running := partial_path(Path("a"))).touch()
    (elsewhere := Path("run/cache/frames/.partial-0123456789ab.safetensors")).touch()
    onetake.export("run", "exported")
    draw(1)
    clear_leftovers(elsewhere.parent)
    assert set(Path().rglob(".partial-*")) == {running, elsewhere}
    os.utime(elsewhere, (0, 0))
    clear_leftovers(elsewhere.parent)
    assert not elsewhere.exists()
