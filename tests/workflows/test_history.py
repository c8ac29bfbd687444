"""The copy screen knows every clip that a run's weights have seen, or says that it does not."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import onetake
from onetake.config.sample_options import SampleOptions
from onetake.data.labels.tables import write_table
from onetake.data.phantom import draw_clip
from onetake.errors import RunError
from onetake.evaluation.copies.findings import copy_sentences
from onetake.evaluation.copies.searching import find_copies
from onetake.run.evidence.clips import clips_of_run, read_run_config
from onetake.workflows.sample import sample

QUIET = {"precision": "fp32", "train.previews": 0, "tokenizer.train.previews": 0, "detail.time_share": 0}
STORED = Path(__file__).parents[1] / "stored" / "v1"


def clip(number):
    return draw_clip(np.random.default_rng(number), 50, 9)


def fill(data, train, val, patient=str):
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir()
    rows = [
        {"path": f"{number}.npy", "split": split, "patient": f"p{patient(number)}"}
        for split, numbers in {"train": train, "val": val}.items()
        for number in numbers
    ]
    for number in (*train, *val):
        np.save(data / f"{number}.npy", clip(number))
    write_table(data / "labels.csv", rows)
    return data


def train(data, run, steps, **options):
    return onetake.train(data, run, preset="tiny", device="cpu", steps=steps, set=QUIET, **options)


def real_clips(run):
    return clips_of_run(run, read_run_config(run, ""), onetake.load(run, device="cpu"))


def names(clips):
    return sorted(int(each.entry.name.removesuffix(".npy")) for each in clips)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """Trained on clips 0 to 5, and resumed without 1 to 5 and with 10 to 15."""
    root = tmp_path_factory.mktemp("history")
    train(fill(root / "data", range(6), range(20, 26)), root / "run", 2)
    return train(fill(root / "data", [0, *range(10, 16)], range(20, 26)), root / "run", 3)


def test_clips_that_were_removed_are_still_searched(parent):
    matches = onetake.screen(parent, [clip(3), clip(12), clip(21)])
    assert [(each.name, each.is_copy) for each in matches[:2]] == [("3.npy", True), ("12.npy", True)]
    assert not matches[2].is_copy
    found = find_copies(real_clips(parent), [clip(number) for number in range(1, 6)])
    assert (found.share, found.searched_clips, found.verdict) == (1, 12, "too many")


def test_without_their_frames_the_result_is_unknown_and_no_copies_refuses(parent, tmp_path):
    run = shutil.copytree(parent, tmp_path / "run", ignore=shutil.ignore_patterns("cache"))
    found = onetake.evaluate(run, count=2, features=None)
    assert (found.copies.share, found.copies.verdict) == (0, "unknown")
    card = (onetake.export(run, tmp_path / "export", force=True) / "README.md").read_text(encoding="utf-8")
    for text in (" ".join(found.summary), card):
        assert "Whether generated clips are copies is unknown" in text
        assert "neither the data nor a cache (5)" in text
        assert "No generated clips look like" not in text
    with pytest.raises(RunError, match=r"is unknown.*neither the data nor a cache"):
        sample(run, tmp_path / "out", SampleOptions(no_copies=True))


def test_an_initial_runs_clips_count_and_never_set_the_threshold(parent, tmp_path):
    child = train(
        fill(tmp_path / "data", range(30, 34), [2, 11, *range(40, 44)]), tmp_path / "run", 2, init=parent
    )
    real = real_clips(child)
    assert names(real.split("val")) == [40, 41, 42, 43]
    assert next(real.doubts()).startswith("2 held-out clips do not count as unseen")
    assert [each.is_copy for each in onetake.screen(child, map(clip, (2, 4, 14, 31)))] == [True] * 4


def test_an_initial_exports_clips_are_unknown(parent, tmp_path):
    exported = onetake.export(parent, tmp_path / "export")
    child = train(fill(tmp_path / "data", range(30, 34), range(40, 44)), tmp_path / "run", 2, init=exported)
    assert find_copies(real_clips(child), [clip(40)]).verdict == "unknown"
    with pytest.raises(RunError, match="started from another"):
        onetake.load(child)(no_copies=True)


def test_a_clip_or_patient_once_trained_on_is_never_held_out(tmp_path):
    def patient(number):
        return number % 100

    data, run = tmp_path / "data", tmp_path / "run"
    train(fill(data, range(4), range(4, 8), patient), run, 2, group="patient")
    train(fill(data, range(4, 7), [0, 1, 2, 3, 7, 100, 8], patient), run, 3)
    real = real_clips(run)
    assert (names(real.split("train")), names(real.split("val"))) == (list(range(7)), [7, 8])


def test_a_run_of_the_first_release_says_that_it_may_have_seen_more(tmp_path, caplog):
    stored = shutil.copytree(STORED, tmp_path / "stored")
    data, run = stored / "clips", stored / "run"
    onetake.train(data, run)  # tells it where its clips are now
    found = find_copies(real_clips(run), [np.zeros((3, 8, 8, 1), np.uint8)])
    assert found.verdict == "unknown"
    assert "before runs kept a list of every clip" in " ".join(copy_sentences(found, False))
    sample(run, tmp_path / "out", SampleOptions(no_copies=True))
    assert "before runs kept a list" in caplog.text
    assert "before runs kept a list" in (tmp_path / "out" / "README.md").read_text(encoding="utf-8")


def test_a_run_of_the_first_release_remembers_the_clips_that_leave_when_it_continues(tmp_path):
    stored = shutil.copytree(STORED, tmp_path / "stored")
    data, run = stored / "clips", stored / "run"
    onetake.train(data, run)
    gone = real_clips(run).split("train")[0].entry
    pictures = onetake.read_video(gone.source.path).frames
    (run / "seen.json").unlink()  # as the first release left it
    gone.source.path.unlink()
    onetake.train(data, run)
    with pytest.raises(RunError, match=r"neither the data nor a cache \(1\)"):
        onetake.screen(run, [pictures])
