"""Runs and caches from before the present rules for reading a folder, and the options of those rules."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import onetake
from onetake.config.layers import Layers, flag_settings
from onetake.config.options import TrainOptions
from onetake.config.schema import DataSettings
from onetake.data.caches.frames import FrameCache
from onetake.data.catalog import build_catalog
from onetake.data.windows import cache_key, plan_windows
from onetake.errors import DataError
from onetake.run.folder.record import Record, clip_digests
from onetake.run.setup.opening import read_catalog

NOISE = np.random.default_rng(0).integers(100, 200, (5, 16, 16), np.uint16)
QUICK = {"preset": "tiny", "steps": 1, "tokenizer_steps": 1, "device": "cpu"}


def record_of(run):
    return json.loads((run / "record.json").read_text())


def test_a_run_of_the_first_release_keeps_its_clips_labels_and_splits(tmp_path, caplog):
    stored = shutil.copytree(Path(__file__).parents[1] / "stored" / "v1", tmp_path / "stored")
    clips, before = stored / "clips", record_of(stored / "run")["clips"]
    # A clip that the table gives no split. The first release did not read the file beside it.
    (clips / "labels.csv").write_text((clips / "labels.csv").read_text().replace(",train", ",", 1))
    (clips / "0.cfg").write_text("split: test\nfps: 99\n")
    assert build_catalog(clips).entries[0].split == "test"
    onetake.train(clips, stored / "run")
    assert record_of(stored / "run")["clips"] == before
    assert "differently" not in caplog.text


def test_without_the_layout_masks_stay_clips_and_are_named(tmp_path):
    (tmp_path / "test").mkdir()
    np.save(tmp_path / "a.npy", NOISE)
    np.save(tmp_path / "test" / "a_gt.npy", np.tile(np.arange(16) // 8, (5, 16, 1)))
    catalog = build_catalog(tmp_path, use_layout=False, val_fraction=0)
    assert [entry.split for entry in catalog.entries] == ["train", "train"]
    assert sorted(note.split(":")[0] for note in catalog.notes if "use_layout" in note) == [
        "test/",
        "test/a_gt.npy",
    ]


@pytest.fixture
def faulty(tmp_path):
    """Two clips, of which the first release read the second with other levels."""
    (folder := tmp_path / "data").mkdir()
    np.save(folder / "clean.npy", NOISE)
    np.save(folder / "hot.npy", np.where(np.arange(256).reshape(16, 16) == 40, 60_000, NOISE).astype("u2"))
    return build_catalog(folder).entries


def test_only_frames_that_are_now_read_differently_are_decoded_again(faulty, tmp_path):
    data, cache = DataSettings(size=16, channels=1), FrameCache(tmp_path / "frames")
    clips = plan_windows(faulty, data, 8)
    for clip in clips:  # under the first release's keys
        cache.write(cache_key(clip.entry.digest, clip.size, clip.frames, clip.starts, None, None, 1), {})
    assert cache.fill(clips, data) == 1
    assert cache.read(clips[1]).float().std() > 50


def test_an_older_run_is_told_once_what_is_read_differently(faulty, tmp_path, caplog):
    then = clip_digests(faulty)
    (tmp_path / "record.json").write_text(json.dumps({"format_version": 1, "clips": then}))
    record = Record.read(tmp_path)
    for _ in range(2):
        record.notice_clips(faulty, tmp_path)
    (message,) = caplog.messages
    assert "reads the data differently" in message
    assert "1 read by another rule: hot or dead pixels left out of the levels (hot.npy)" in message


def test_an_older_run_whose_clips_are_all_divided_anew_says_so(faulty, tmp_path):
    with pytest.raises(
        DataError, match=r"other clips: it reads clean\.npy, hot\.npy, where the run had a\.dcm"
    ):
        Record(clips={"a.dcm": ("0", "0")}, reading_rules=1).notice_clips(faulty, tmp_path)


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ({"crop": [0, 0, 8, 8]}, {"crop": "auto"}, {"crop": None, "auto_crop": True}),
        ({"crop": "auto"}, {"crop": "0,0,8,8"}, {"crop": (0, 0, 8, 8), "auto_crop": False}),
        ({"labels": ["/a", "/b"]}, {}, {"labels": "/a", "joined_labels": ["/b"]}),
        ({"labels": ["/a", "/b"]}, {"labels": Path("/c")}, {"labels": "/c", "joined_labels": []}),
        ({}, {"include": "*.nii", "exclude": ("a", "b")}, {"include": ["*.nii"], "exclude": ["a", "b"]}),
    ],
)
def test_a_flag_replaces_the_configs_crop_and_tables(file, options, expected):
    data = Layers({"data": file}, flag_settings(".", TrainOptions(**options))).data
    assert {name: getattr(data, name) for name in expected} == expected


def test_a_download_trains_with_joined_tables_and_no_patient_on_both_sides(tmp_path):
    (data := tmp_path / "data").mkdir()
    names = [f"patient_{patient}_{site}" for patient in range(6) for site in ("L1", "R1")]
    for number, name in enumerate(names):
        np.save(data / f"{name}.npy", np.pad(NOISE + number, [(0, 0), (4, 0), (0, 8)]))
    (data / "a.csv").write_text("recording,Score\n" + "".join(f"{n},{i}\n" for i, n in enumerate(names)))
    (data / "b.csv").write_text("who,test\n" + "".join(f"{n},{'yes' if n % 2 else 'no'}\n" for n in range(6)))
    options = {
        "labels": [data / "a.csv", data / "b.csv"],
        "from_path": "patient_{who}_{site}",
        "crop": "auto",
    }
    run = onetake.train(
        data, tmp_path / "run", group="who", condition=["Score", "test", "site"], **options, **QUICK
    )
    pipe = onetake.load(run)
    assert pipe(conditions={"Score": 3, "test": "yes", "site": "L1"}).frames.shape[2:4] == (16, 16)
    settings = yaml.safe_load((run / "config.yaml").read_text())["data"]
    entries = read_catalog(DataSettings(**settings), run / "cache").entries
    assert clip_digests(entries) == Record.read(run).clips
    assert len({(entry.name[:9], entry.split) for entry in entries}) == 6
    assert {entry.split for entry in entries} == {"train", "val"}


def test_an_older_run_is_told_of_captions_that_it_did_not_have(faulty, tmp_path, caplog):
    (tmp_path / "data" / "clean.txt").write_text("Findings: a large pool with a weak beat.")
    record = Record(clips=clip_digests(faulty[:1]), reading_rules=2)
    record.notice_clips(build_catalog(tmp_path / "data").entries, tmp_path)
    assert "1 read by another rule: its caption is a text with a colon (clean.npy)" in caplog.text
