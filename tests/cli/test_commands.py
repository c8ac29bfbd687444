import csv
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import onetake
from onetake.cli import app, main
from onetake.data import phantom


@pytest.fixture
def run_command(capsys):
    def run(*arguments):
        """The exit status or message, and what was printed."""
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return exit_.value.code, capsys.readouterr()

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


def test_help_and_inspect_do_not_import_torch(clips):
    for arguments in (["train", "--help"], ["inspect", str(clips)]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "onetake", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        assert done.stdout
        assert "torch" not in done.stderr


def test_the_demo_reports_what_its_own_files_show(run_command, tmp_path):
    status, printed = run_command("demo", "--out", tmp_path, "--minutes", 0.1)
    assert not status
    with (tmp_path / "samples" / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    measured = [phantom.measure(onetake.read_video(tmp_path / "samples" / r["path"]).frames).ef for r in rows]
    asked = np.array([float(row["ef"]) for row in rows])
    r_squared = 1 - np.square(measured - asked).sum() / np.square(asked - asked.mean()).sum()
    assert f"R² = {r_squared:.3f} over 64 clips" in printed.out
    assert f"R²</a> {r_squared:.2f}" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_samples_are_valid_data_with_their_labels(run_command, tiny_run, tmp_path):
    status, _ = run_command(
        "sample",
        tiny_run,
        "--out",
        tmp_path / "out",
        "--count",
        3,
        "--with",
        "ef=55",
        "--with",
        "view=b",
        "--size",
        "32x48",
        "--frames",
        7,
    )
    assert status == 0
    found = json.loads(run_command("inspect", tmp_path / "out", "--json")[1].out)
    expected = {
        "frames": 7,
        "height": 32,
        "width": 48,
        "channels": 1,
        "fps": 16,
        "labels": {"ef": 55, "view": "B"},
    }
    assert [clip["path"] for clip in found["clips"]] == [f"000{i}.mp4" for i in range(3)]
    assert [{key: clip[key] for key in expected} for clip in found["clips"]] == [expected] * 3
    assert found["skipped"] == []


def test_a_sweep_holds_the_noise_and_the_observed_frames_fixed(run_command, tiny_run, clips, tmp_path):
    out, source = tmp_path / "out", clips / "07.mp4"
    run_command(
        "sample",
        tiny_run,
        "--out",
        out,
        "--with",
        "ef=20:70:3",
        "--from",
        source,
        "--keep",
        "every:4",
        "--format",
        "npy",
        "--seed",
        5,
    )
    frames = onetake.read_video(source).frames
    observed = {index: frames[index] for index in (0, 4, 8, 12)}
    for number, ef in enumerate([20, 45, 70]):
        expected = onetake.load(tiny_run)(frames=14, conditions={"ef": ef}, observed=observed, seed=5).frames[
            0
        ]
        assert np.array_equal(np.load(out / f"000{number}.npy"), expected)
    assert onetake.read_video(out / "sweeps" / "sweep-0000.mp4").frames.shape[2] >= 3 * 32
    assert len(json.loads(run_command("inspect", out, "--json")[1].out)["clips"]) == 3


def test_sampling_resumes_its_own_request_and_overwrites_no_other(run_command, tiny_run, tmp_path):
    command = ("sample", tiny_run, "--out", tmp_path / "out", "--format", "npy", "--count")
    run_command(*command, 18)
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").glob("[!.]*")}
    stamp = (tmp_path / "out" / "0000.npy").stat().st_mtime_ns
    (tmp_path / "out" / "0017.npy").unlink()
    assert run_command(*command, 18)[0] == 0
    assert "another request" in run_command(*command, 18, "--seed", 1)[0]
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").glob("[!.]*")} == before
    assert (tmp_path / "out" / "0000.npy").stat().st_mtime_ns == stamp


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {tmp}/nowhere --out {tmp}/run", "no folder or file"),
        ("train {tmp}/empty --out {tmp}/run", "No usable clip"),
        ("train {clips} --out {tmp}/run --condition age", "ef"),
        ("train {clips} --out {tmp}/run --set train.rate=1", "no setting 'train.rate'"),
        ("train {clips} --out {tmp}/run --set lr", "KEY=VALUE"),
        ("train {clips} --out {tmp}/run --preset huge", "Known: tiny"),
        ("train {clips} --out {tmp}/run --minutes 1 --steps 1", "not both"),
        ("train {clips} --out {tmp}/run --crop 0,0,99,99", "reaches outside"),
        ("train {clips} --out {tmp}/run --device abacus", "no device"),
        ("train {clips} --out {tmp}/run --config {tmp}/none.yaml", "Cannot read"),
        ("train {clips} --out {run} --size 48", "data.size: 32 in the run, 48 now"),
        ("sample {tmp}/empty --out {tmp}/out", "holds no model"),
        ("sample {tmp}/nowhere --out {tmp}/out", "There is no"),
        ("sample {tmp}/broken --out {tmp}/out", "damaged"),
        ("sample {run} --out {tmp}/out --with view=Z", "Known: A, B"),
        ("sample {run} --out {tmp}/out --size big", "HxW"),
        ("sample {run} --out {tmp}/out --format wav", "Known: mp4"),
        ("sample {run} --out {tmp}/out --keep first", "--from"),
        ("sample {run} --out {tmp}/out --from {clips}/00.mp4 --keep 0,50", "0 to 6"),
        ("sample {run} --out {clips}", "holds other files"),
    ],
)
def test_a_mistake_gives_one_clear_message(run_command, clips, tiny_run, tmp_path, command, message):
    (tmp_path / "empty").mkdir()
    broken = shutil.copytree(tiny_run / "model", tmp_path / "broken")
    (broken / "generator" / "diffusion_pytorch_model.safetensors").write_bytes(b"cut off")
    status, printed = run_command(*command.format(tmp=tmp_path, clips=clips, run=tiny_run).split())
    assert status.startswith("Error: ")
    assert message in status
    assert printed.out == ""
    assert not (tmp_path / "out").exists()


def test_shell_completion_knows_the_options(tmp_path):
    script = tmp_path / "completion.bash"
    script.write_text(app.generate_completion(shell="bash"))
    ask = "COMP_WORDS=(onetake train --cond); COMP_CWORD=2; _onetake; echo ${COMPREPLY[@]}"
    done = subprocess.run(
        ["bash", "-c", f"source {script}; {ask}"], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["--condition"]
