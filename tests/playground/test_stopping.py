"""However the playground is stopped, no upload stays on the disk."""

import os
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest

pytest.importorskip("gradio")
import httpx

from onetake.evaluation.folders import read_alike
from onetake.system import scratch

HOLD_A_FOLDER = """import sys
from onetake.system.scratch import temporary_folder
with temporary_folder() as folder:
    (folder / "patient.dcm").touch()
    print(flush=True)
    sys.stdin.read()"""


def heed_signals():
    """Tests that run in the background, or under nohup, would pass on that these are ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def start(temporary, *arguments):
    """In a process group of its own, as in a terminal. Returns it and its first line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(temporary)}
    process = subprocess.Popen(
        [sys.executable, *arguments],
        env=environment,
        start_new_session=True,
        preexec_fn=heed_signals,
        **pipes,
    )
    return process, process.stdout.readline()


def stop(process, number):
    """Returns when the remover has ended too: it shares the server's output, which then closes."""
    os.killpg(process.pid, number)
    process.stdout.read()
    process.communicate()


def test_closing_the_terminal_removes_the_uploads(tiny_run, tmp_path):
    server, line = start(tmp_path, "-m", "onetake", "serve", tiny_run, "--port", "0", "--device", "cpu")
    try:
        with httpx.Client(base_url=line.split()[1], trust_env=False, timeout=60) as client:
            assert client.get("config").json()["title"] == "tiny · Onetake"
            client.post("gradio_api/upload", files={"files": ("patient.dcm", b"private")})
        assert len(list(tmp_path.rglob("patient.dcm"))) == 1
    finally:
        stop(server, signal.SIGHUP)
    assert [path for path in tmp_path.rglob("*") if path.is_file() or "onetake" in path.name] == []


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_so_does_any_signal(name, tmp_path):
    holder, _ = start(tmp_path, "-c", HOLD_A_FOLDER)
    assert len(list(tmp_path.rglob("patient.dcm"))) == 1
    stop(holder, signal.Signals[name])
    assert list(tmp_path.iterdir()) == []


def test_the_next_start_removes_what_a_power_cut_left_and_no_more(tmp_path, monkeypatch):
    holder, _ = start(tmp_path, "-c", HOLD_A_FOLDER)
    psutil.Process(holder.pid).children()[0].kill()
    stop(holder, signal.SIGKILL)
    (left,) = tmp_path.rglob("patient.dcm")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch.temporary_folder() as running, scratch.temporary_folder():
        assert (left.exists(), running.exists()) == (False, True)
    assert list(tmp_path.iterdir()) == []


def test_the_frames_of_two_folders_that_are_compared_go_the_same_way(clips, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch.temporary_folder() as folder:
        _, real = read_alike(clips, clips, folder)
        next(iter(real.pictures(real.clips)))
        assert list(tmp_path.rglob("*.safetensors"))
        (remover,) = [
            each for each in psutil.Process().children() if str(tmp_path) in " ".join(each.cmdline())
        ]
        assert real.cache.folder.is_relative_to(remover.cmdline()[-1])
    assert list(tmp_path.iterdir()) == []
