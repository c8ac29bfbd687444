import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from onetake.data.labels.splits import assign_splits
from onetake.errors import ConfigError

MANY = [f"p{number}" for number in range(2000)]
groups = st.lists(st.sampled_from(MANY[:12]), min_size=1, max_size=12)


def by_hash(names, fraction):
    return assign_splits(names, [None] * len(names), fraction)


@pytest.mark.parametrize("fraction", [0, 0.1, 0.5])
def test_validation_gets_its_share(fraction):
    assert by_hash(MANY, fraction).count("val") / len(MANY) == pytest.approx(fraction, rel=0.15)


def test_the_hash_is_sha256_on_every_machine():
    # The published digests start ba78 (0.728) for "abc" and e3b0 (0.889) for "".
    assert by_hash(["abc", "", *MANY], 0.72)[:2] == ["train", "train"]
    assert by_hash(["abc", "", *MANY], 0.73)[:2] == ["val", "train"]


def test_adding_clips_moves_no_old_one():
    assert by_hash(MANY[::-1], 0.1)[::-1][:100] == by_hash(MANY[:100], 0.1)


@given(groups, st.floats(0, 0.99))
def test_no_group_is_divided_and_no_side_is_empty(names, fraction):
    splits = by_hash(names, fraction)
    assert len(set(zip(names, splits, strict=True))) == len(set(names))
    assert "train" in splits
    assert ("val" in splits) == (fraction > 0 and len(set(names)) > 1)


@given(groups, st.floats(0.01, 0.99))
def test_only_a_side_that_would_be_empty_borrows_and_only_one_group(names, fraction):
    assume(len(set(names)) > 1)
    settled = dict(zip(MANY, by_hash(MANY, fraction), strict=True))
    moved = {
        name for name, split in zip(names, by_hash(names, fraction), strict=True) if split != settled[name]
    }
    assert len(moved) == (len({settled[name] for name in names}) == 1)


def test_validation_is_carved_from_train_and_never_from_test():
    splits = assign_splits(MANY[:200], ["train"] * 100 + ["test"] * 100, 0.2)
    assert splits == by_hash(MANY[:100], 0.2) + ["test"] * 100


def test_a_clip_without_a_split_follows_its_group():
    splits = assign_splits(list("aabbcc"), ["train", None, "val", None, None, "test"], 0.5)
    assert splits == ["train", "train", "val", "val", "test", "test"]


@pytest.mark.parametrize("fraction", [-0.1, 1, float("nan")])
def test_a_fraction_out_of_range_is_refused(fraction):
    with pytest.raises(ConfigError, match="less than 1"):
        by_hash(["a"], fraction)
