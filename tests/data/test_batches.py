from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.data.batches import BatchPlan, RepeatingBatchPlan, share_of
from onetake.data.buckets import Shape

SHAPES = st.lists(
    st.builds(Shape, st.sampled_from([1, 9, 17]), st.sampled_from([32, 64]), st.sampled_from([32, 48])),
    min_size=1,
    max_size=60,
)


@given(SHAPES, st.integers(1, 9), st.integers(0, 99), st.integers(0, 3))
def test_an_epoch_holds_each_clip_once_in_batches_of_one_shape_within_the_cost(shapes, size, seed, epoch):
    plan = BatchPlan(shapes, size, seed)
    batches = [plan.batch(epoch * plan.steps_per_epoch + step) for step in range(plan.steps_per_epoch)]
    assert sorted(clip for batch in batches for clip in batch) == list(range(len(shapes)))
    for batch in batches:
        (shape,) = {shapes[clip] for clip in batch}
        assert len(batch) * shape.cost <= size * max(each.cost for each in shapes)


@given(SHAPES, st.integers(0, 200))
def test_the_order_can_start_at_any_step(shapes, step):
    unbroken = BatchPlan(shapes, 4, seed=1)
    assert [unbroken.batch(each) for each in range(step + 1)][-1] == BatchPlan(shapes, 4, seed=1).batch(step)


def test_the_order_changes_with_the_seed_and_the_epoch():
    first, second = (BatchPlan([Shape(1, 8, 8)] * 20, 20, seed) for seed in (0, 1))
    assert first.batch(0) != first.batch(1) != second.batch(1)


@given(st.integers(1, 40), st.integers(1, 12))
def test_ranks_share_every_batch_evenly_so_they_take_equal_steps(rows, ranks):
    shares = [share_of(rows, ranks, rank) for rank in range(ranks)]
    assert [row for share in shares for row in share] == list(range(rows))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_the_clips_of_a_rare_shape_weigh_no_more_than_the_others():
    plan, weights = RepeatingBatchPlan([Shape(17, 8, 8)] * 200 + [Shape(9, 8, 8)] * 2, 32, seed=0), Counter()
    for batch in map(plan.batch, range(1010)):
        for clip in batch:
            weights[clip] += 1 / len(batch)  # an update is the mean over its rows
    assert list(weights.values()) == pytest.approx([1010 / 202] * 202, rel=0.05)


def test_three_clips_still_fill_batches_and_count_alike():
    plan = RepeatingBatchPlan([Shape(9, 32, 32)] * 3, 12, seed=0)
    batches = [plan.batch(step) for step in range(4)]
    assert {len(batch) for batch in batches} == {12}
    assert Counter(clip for batch in batches for clip in batch) == {0: 16, 1: 16, 2: 16}
