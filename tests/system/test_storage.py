import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from onetake.errors import ConfigError, ModelError
from onetake.system import storage
from onetake.system.storage import atomic_file, atomic_folder, check_version, read_lines, surviving_folder

REPLACE_UNTIL_KILLED = """
import itertools, os, signal, sys
from pathlib import Path
from onetake.system.storage import atomic_folder

operations = itertools.count()

def hook(event, _):
    if event in ("open", "os.rename", "os.remove", "os.rmdir") and next(operations) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(hook)
with atomic_folder(Path(sys.argv[1])) as partial:
    for name in "ab":
        (partial / name).write_text("new")
"""


def fill(path, text):
    with atomic_folder(path) as partial:
        for name in "ab":
            (partial / name).write_text(text)


def contents(path):
    return tuple(file.read_text() for file in surviving_folder(path).iterdir())


def test_a_kill_at_any_operation_leaves_the_old_folder_or_the_new(tmp_path):
    path, outcomes = tmp_path / "model", set()
    for moment in count():
        fill(path, "old")
        assert not list(tmp_path.glob(".previous-*"))
        status = subprocess.run([sys.executable, "-c", REPLACE_UNTIL_KILLED, path, str(moment)]).returncode
        if status != -signal.SIGKILL:
            break
        outcomes.add((contents(path), path.exists()))
    assert status == 0
    assert outcomes == {(("old", "old"), True), (("old", "old"), False), (("new", "new"), True)}


def test_a_failed_write_leaves_what_was_there_and_nothing_else(tmp_path):
    fill(tmp_path / "model", "old")
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path / "model") as partial:
        (partial / "a").write_text("new")
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), atomic_file(tmp_path / "model" / "a") as partial:
        partial.write_text("new")
        raise KeyboardInterrupt
    assert contents(tmp_path / "model") == ("old", "old")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_line_cut_short_is_left_out(tmp_path):
    assert read_lines(tmp_path / "rows") == []
    (tmp_path / "rows").write_bytes(b'{"a": 1}\n{"a": "\xc3')
    assert read_lines(tmp_path / "rows") == [{"a": 1}]


@pytest.mark.parametrize(("found", "words"), [(3, "Upgrade"), (None, "damaged"), ("1", "damaged")])
def test_unknown_versions_are_refused(found, words):
    check_version(2, 2, "It")
    with pytest.raises(ModelError, match=words):
        check_version(found, 2, "It")


def test_a_rename_waits_for_a_file_that_another_program_holds(tmp_path, monkeypatch):
    """As on Windows, where renaming fails while a scanner has a file open."""
    refusals, replace = [PermissionError(13, "Access is denied")] * 2, Path.replace

    def held(source, destination):
        if refusals:
            raise refusals.pop()
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr(storage, "PAUSES", (0, 0))
    with storage.atomic_folder(tmp_path / "model") as folder:
        (folder / "weights").touch()
    assert (tmp_path / "model" / "weights").exists()


@pytest.mark.parametrize("is_current", [False, True])
def test_an_empty_folder_is_filled_and_never_replaced(tmp_path, monkeypatch, is_current):
    """As a mount point must be. Nothing lies beside it meanwhile, where others could read it."""
    (out := tmp_path / "out").mkdir(mode=0o700)
    (out / "lost+found").mkdir()
    monkeypatch.chdir(out if is_current else tmp_path)
    before = out.stat()
    with pytest.raises(KeyboardInterrupt), storage.new_folder(out) as folder:
        (folder / "a").touch()
        raise KeyboardInterrupt
    with storage.new_folder(out) as folder:
        fill(folder / "inner", "new")
        assert list(tmp_path.iterdir()) == [out]
        with pytest.raises(ConfigError, match="holds files"):  # as a second command would
            storage.check_unused(out)
    assert (out.stat().st_ino, out.stat().st_mode) == (before.st_ino, before.st_mode)
    assert sorted(path.name for path in out.rglob("*")) == ["a", "b", "inner", "lost+found"]


def test_what_a_killed_command_left_in_an_empty_folder_is_cleared(tmp_path):
    program = (
        "import os, pathlib, sys; from onetake.system.storage import new_folder\n"
        "with new_folder(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert list(tmp_path.iterdir())
    storage.check_unused(tmp_path)
    assert list(tmp_path.iterdir()) == []
