from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.config.schema import DataSettings
from onetake.data.catalog import build_catalog
from onetake.data.labels.splits import assign_splits, with_fold
from onetake.data.labels.tables import write_table
from onetake.errors import ConfigError
from onetake.run.evidence.clips import read_catalog
from onetake.run.folder.record import Record, clip_digests


def drawn(groups, labels=(), earlier=None, fraction=None):
    nothing = [None] * len(groups)
    return assign_splits(list(map(str, groups)), nothing, fraction, earlier or nothing, labels)


@pytest.mark.parametrize(("clips", "held_out"), [(2, 1), (10, 2), (43, 9), (150, 20), (1000, 100)])
def test_enough_are_held_out_to_judge_by(clips, held_out):
    assert drawn(range(clips)).count("val") == held_out


def test_a_fraction_that_is_given_is_followed():
    assert [drawn(range(40), fraction=each).count("val") for each in (0, 0.05, 0.5)] == [0, 2, 20]


def test_each_class_and_each_quartile_gets_its_share():
    rng = np.random.default_rng(0)
    labels = [{"kind": "aaaaaaaabbbbbbbbbbbc"[i % 20], "ef": rng.normal()} for i in range(400)]
    held_out = [row for row, split in zip(labels, drawn(range(400), labels), strict=True) if split == "val"]
    assert Counter(row["kind"] for row in held_out) == pytest.approx({"a": 16, "b": 22, "c": 2}, abs=1)
    edges = np.quantile([row["ef"] for row in labels], [0, 0.25, 0.5, 0.75, 1])
    assert np.histogram([row["ef"] for row in held_out], edges)[0] == pytest.approx(10, abs=2)


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from("aaabbcd")), min_size=1, max_size=30))
def test_groups_stay_whole_and_no_class_leaves_training_unless_every_group_has_its_own(clips):
    groups, kinds = zip(*clips, strict=True)
    splits = drawn(groups, [{"kind": kind} for kind in kinds])
    assert len(set(zip(groups, splits, strict=True))) == len(set(groups))
    assert ("train" in splits, "val" in splits) == (True, len(set(groups)) > 1)
    if any({kind for group, kind in clips if group != spared} == set(kinds) for spared in groups):
        assert {kind for kind, split in zip(kinds, splits, strict=True) if split == "train"} == set(kinds)


def test_added_clips_move_no_earlier_one_and_follow_their_group():
    first = drawn(range(30))
    later = drawn([*range(30), *range(60)], earlier=first + [None] * 60)
    assert later[:60] == first + first
    assert later.count("val") == 18


def test_a_run_of_an_earlier_release_keeps_the_split_by_hash(tmp_path):
    for number in range(30):
        np.save(
            tmp_path / f"{number}.npy", np.random.default_rng(number).integers(0, 256, (2, 8, 8, 1), "u1")
        )
    write_table(tmp_path / "labels.csv", [{"path": f"{n}.npy", "kind": "ab"[n % 2]} for n in range(30)])
    data, now = (
        DataSettings(path=str(tmp_path), condition=["kind"]),
        build_catalog(tmp_path, columns=["kind"]),
    )
    then = read_catalog(data, tmp_path / ".cache", Record(clips=clip_digests(now.entries))).entries
    assert [entry.split for entry in then] == assign_splits([e.name for e in then], [None] * 30, 0.1)
    assert [entry.split for entry in then] != [entry.split for entry in now.entries]


def test_folds_test_each_patient_once_and_share_out_a_rare_class():
    rng = np.random.default_rng(0)
    groups = [f"p{patient}" for patient in range(60) for _ in range(1 + patient % 5)]
    labels = [
        {"kind": "rare" if int(group[1:]) % 12 == 2 else "usual", "ef": rng.random()} for group in groups
    ]
    is_tested = np.array([with_fold(f"{k}/5", groups, None, labels) for k in range(1, 6)]) == "test"
    assert (is_tested.sum(0) == 1).all()
    assert len({*zip(groups, is_tested.argmax(0), strict=True)}) == 60
    assert abs(is_tested.sum(1) - 36).max() <= 3
    rare = [
        {g for g, row, x in zip(groups, labels, fold, strict=True) if x and row["kind"] == "rare"}
        for fold in is_tested
    ]
    assert list(map(len, rare)) == [1] * 5
    assert "test" not in with_fold("1/5", groups, ["train"] * len(groups), labels)  # as after --init
    with pytest.raises(ConfigError, match="needs 61 patients, and there are 60"):
        with_fold("1/61", groups, None, labels)


@pytest.mark.parametrize("fold", ["0/5", "6/5", "1/1", "2", "a/b", "1/5/2", ""])
def test_a_fold_that_there_cannot_be_is_refused(fold):
    with pytest.raises(ValueError, match="such as 2/5"):
        DataSettings(fold=fold)
