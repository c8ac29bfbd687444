"""Arrays in, Datasets out, and results that save themselves."""

import csv
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader

import onetake
from onetake.data.catalog import build_catalog
from onetake.data.phantom import draw_clip, write_phantom
from onetake.errors import ConfigError, DataError
from onetake.workflows.clips import write_clips

QUIET = {f"{stage}train.previews": 0 for stage in ("", "tokenizer.", "detail.")} | {"precision": "fp32"}
QUICK = {"preset": "tiny", "device": "cpu", "steps": 2, "set": QUIET}
VIDEOS = np.stack([draw_clip(np.random.default_rng(n), 30 + 3 * n, 5)[:, ::2, ::2] for n in range(12)])
LABELS = {
    "ef": np.where(np.arange(12) == 1, np.nan, 30.125 + 3 * np.arange(12)),
    "view": [None, *"ABABABABABC"],
    "patient": [f"JaneDoe{n}" for n in range(12)],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return onetake.train(VIDEOS, tmp_path_factory.mktemp("arrays") / "run", labels=LABELS, **QUICK)


def rows_of(folder):
    return list(csv.DictReader((folder / "labels.csv").open(encoding="utf-8")))


def test_arrays_come_back_pixel_for_pixel_with_their_labels(run):
    items = list(onetake.clips(run, "all"))
    assert np.array_equal([(item["video"] * 255).round().movedim(0, -1) for item in items], VIDEOS)
    np.testing.assert_array_equal([item["labels"]["ef"] for item in items], LABELS["ef"])
    assert [item["labels"]["view"] for item in items] == ["", *LABELS["view"][1:]]
    assert onetake.load(run).spec.labels.names == ["ef", "view"]
    assert "C" in onetake.load(run).spec.labels.column("view").categories  # its only clip is not held out


def test_a_dataframe_is_the_same_data_and_continues_the_run(run, caplog):
    table = pytest.importorskip("pandas").DataFrame(LABELS, index=range(12, 0, -1)).convert_dtypes()
    onetake.train(list(torch.from_numpy(VIDEOS[..., 0])), run, labels=table)
    assert "changed" not in caplog.text and len(list(run.glob("data/clips-*"))) == 1
    assert "No held-out clip has view C" in caplog.text


@pytest.mark.parametrize(
    ("videos", "labels", "words"),
    [
        (VIDEOS / 255, {}, "uint8 clips.*Item 0 is float64"),
        (VIDEOS[0], {}, r"Item 0 is uint8 \(32, 32, 1\)"),
        (VIDEOS.transpose(0, 4, 1, 2, 3), {}, r"Item 0 is uint8 \(1, 5, 32, 32\)"),
        ([], {}, "There are none"),
        (7, {}, "not a int"),
        (VIDEOS, {"ef": [1, 2]}, "2 values for 12 clips"),
        (VIDEOS, {"ef": 55}, "one value for each clip"),
    ],
)
def test_bad_arrays_are_refused_before_anything_is_written(videos, labels, words, tmp_path):
    with pytest.raises(DataError, match=words):
        onetake.train(videos, tmp_path / "run", labels=labels, **QUICK)
    assert not (tmp_path / "run").exists()


def test_real_and_synthetic_clips_with_masks_share_a_batch_and_are_written(tmp_path):
    write_phantom(tmp_path / "clips", 5)
    run = onetake.train(tmp_path / "clips", tmp_path / "run", condition="ef", frames=5, **QUICK)
    real, made = onetake.clips(run), onetake.load(run).dataset(2)
    (batch,) = DataLoader(ConcatDataset([real, made]), batch_size=6)
    assert (batch["video"].shape, batch["mask"].shape) == ((6, 1, 5, 32, 32), (6, 5, 32, 32))
    assert torch.equal((batch["video"][0] * 255).round().byte(), real.cache.window(real.clips[0]))
    assert onetake.clips(run, frames=7)[0]["video"].shape[1] == 7

    assert write_clips(run, tmp_path / "out", "train", "mkv") == 4
    first = build_catalog(tmp_path / "out", columns=["ef"]).entries[0]
    assert (first.labels, first.mask) == (real[0]["labels"], "masks/0000.mkv")
    frames = onetake.read_video(first.source.path).frames
    assert np.array_equal(frames, real.cache.window(real.clips[0]).movedim(0, -1))
    assert rows_of(tmp_path / "out")[0]["source"] == real.clips[0].entry.name
    with pytest.raises(ConfigError, match="It has 4 train at 32x32"):
        onetake.clips(run, "test")


def test_arrays_are_evaluated_and_screened(run):
    found = onetake.evaluate(VIDEOS[:3], against=list(VIDEOS), features=None)
    assert (found.copies.share, found.copies.searched_clips) == (1, 12)
    assert onetake.screen(run, VIDEOS[11:, ..., 0])[0].name == "000011.npy"
    with pytest.raises(ConfigError, match="against="):
        onetake.evaluate(VIDEOS)


def test_an_export_is_evaluated_against_real_clips_and_holds_nothing_of_the_run(run, tmp_path):
    export = onetake.export(run, tmp_path / "export")
    before = {path: path.read_bytes() for path in export.rglob("*.*")}
    found = onetake.evaluate(export, against=VIDEOS, labels=LABELS, count=2, features=None)
    assert found.realism and found.copies.searched_clips == 12
    assert {each.label for each in found.effects} == {"ef", "view"}
    assert any("may have trained on" in note for note in found.notes)
    assert {path: path.read_bytes() for path in export.rglob("*.*")} == before
    assert not [word for word in (b"JaneDoe", b".npy", bytes(run)) if word in b"".join(before.values())]


def test_a_result_saves_a_folder_of_samples_under_the_gates_rules(tmp_path):
    names = {"labels": LABELS, "condition": ["patient", "ef"], "group": "patient"}
    pipe = onetake.load(onetake.train(VIDEOS, tmp_path / "run", **names, **QUICK))
    made = pipe(3, conditions={"ef": 40})
    files = made.save(tmp_path / "out", format="npy")
    assert np.array_equal([np.load(file) for file in files], made.frames)
    assert [row["ef"] for row in rows_of(tmp_path / "out")] == ["40.0"] * 3
    written = "".join(Path(tmp_path, "out", name).read_text() for name in ("labels.csv", "README.md"))
    assert "Doe" not in written and "None is a recording" in written
    with pytest.raises(ConfigError, match="holds files"):
        made.save(tmp_path / "out")
    pipe(observed={0: VIDEOS[0, 0]}).save(tmp_path / "completed")
    assert "hold frames of a real clip" in (tmp_path / "completed/README.md").read_text()
    assert len(pickle.dumps(made)) < 2 * made.frames.nbytes


@pytest.mark.parametrize(
    ("keyword", "ours"),
    [
        ("num_frames", "give frames"),
        ("num_inference_steps", "give steps"),
        ("generator", "give seed"),
        ("height", "give size="),
        ("ef", "give conditions={'ef'"),
        ("sead", "Did you mean 'seed'. Known: count, frames"),
    ],
)
def test_a_keyword_that_is_not_ours_gets_ours(run, keyword, ours):
    with pytest.raises(ConfigError, match=ours):
        onetake.load(run)(**{keyword: 9})
