import json
import os
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest

from onetake.data.catalog import build_catalog
from onetake.errors import DataError
from onetake.media import write_picture, write_video


def clip(level, frames=3):
    return np.full((frames, 8, 12, 1), level, np.uint8)


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    write_video(folder / "a.mp4", clip(10), 25)
    write_video(folder / "sub" / "c.npy", clip(30, 5), None)
    for number in (1, 2):
        write_picture(folder / "frames" / f"{number}.png", clip(number)[0])
    volume = np.arange(12 * 8 * 2 * 4, dtype=np.int16).reshape(12, 8, 2, 4)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), folder / "v.nii")
    return folder


def test_clips_are_named_and_measured(data):
    entries = build_catalog(data).entries
    lengths = {"a.mp4": 3, "v.nii#0": 4, "v.nii#1": 4, "frames": 2, "sub/c.npy": 5}
    assert {entry.name: entry.info.frames for entry in entries} == lengths
    assert len({entry.digest for entry in entries}) == 5
    assert [entry.name for entry in build_catalog(data / "a.mp4").entries] == ["a.mp4"]
    assert [entry.name for entry in build_catalog(data / "frames").entries] == ["frames"]


def test_bad_files_are_named_and_the_others_keep_their_labels(data):
    (data / "0 empty.mp4").touch()
    (data / "b.mp4").write_bytes((data / "a.mp4").read_bytes()[:-20])
    (data / "labels.csv").write_text(
        "file,ef,split\n0 empty.mp4,1,train\na.mp4,2,train\nb.mp4,3,val\nc.npy,4,test\n"
    )
    catalog = build_catalog(data)
    assert [(file.path, file.reason) for file in catalog.skipped] == [
        ("0 empty.mp4", "the file is empty"),
        ("b.mp4", "the file is cut off; copy it again"),
    ]
    found = {entry.name: (entry.labels["ef"], entry.split) for entry in catalog.entries}
    assert (found["a.mp4"], found["sub/c.npy"]) == ((2, "train"), (4, "test"))


def test_no_usable_clip_says_what_was_found(tmp_path):
    with pytest.raises(DataError, match="no file or folder"):
        build_catalog(tmp_path / "absent")
    with pytest.raises(DataError, match="It is empty"):
        build_catalog(tmp_path)
    (tmp_path / "labels.csv").touch()
    with pytest.raises(DataError, match=r"1 \.csv"):
        build_catalog(tmp_path)
    (tmp_path / "clips.zip").write_bytes(b"PK")
    with pytest.raises(DataError, match=r"clips\.zip: not a video"):
        build_catalog(tmp_path)


def test_an_unchanged_rerun_opens_no_clip(data, tmp_path):
    script = """
import sys
from pathlib import Path
from onetake.data.catalog import build_catalog
data, index = map(Path, sys.argv[1:])
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
for _ in range(2):
    opened.clear()
    build_catalog(data, index=index)
    print(len({path for path in opened if path.startswith(str(data))}))
"""
    command = [sys.executable, "-c", script, str(data), str(tmp_path / "index.json")]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == ["5", "0"]


def test_the_digest_follows_content_alone(data, tmp_path):
    def digests():
        return {e.name: e.digest for e in build_catalog(data, index=tmp_path / "index.json").entries}

    before, path = digests(), data / "sub" / "c.npy"
    status = path.stat()
    np.save(path, clip(31, 5))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    shutil.move(data / "a.mp4", data / "z.mp4")
    after = digests()
    assert after.pop("sub/c.npy") != before.pop("sub/c.npy")
    assert after.pop("z.mp4") == before.pop("a.mp4")
    assert after == before


@pytest.mark.parametrize("damage", ["{", "[]", '{"version": 1, "clips": {"a.mp4": [1]}}', '{"version": 99}'])
def test_a_damaged_index_is_rebuilt(data, tmp_path, damage):
    (index := tmp_path / "index.json").write_text(damage)
    progress = []
    catalog = build_catalog(data, index=index, on_progress=lambda *counts: progress.append(counts))
    assert catalog == build_catalog(data)
    assert len(json.loads(index.read_text())["clips"]) == 5
    assert progress == [(done, 5) for done in range(1, 6)]


def test_the_index_keeps_every_probe_and_no_header_field(shared, tmp_path):
    formats, index = shared / "data" / "formats", tmp_path / "index.json"
    assert build_catalog(formats, index=index) == build_catalog(formats, index=index)
    assert "2.16.124" not in index.read_text()  # the start of the series' UID
