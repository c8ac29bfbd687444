from hypothesis import given
from hypothesis import strategies as st

from onetake.training.budget import Budget


def test_steps_ignore_the_clock():
    budget = Budget(40, None)
    assert [budget.progress(step, 5, 1e9) for step in (0, 10, 40, 50)] == [0, 0.25, 1, 1]
    assert budget.total_steps(10, 0.25) == 40


def test_a_timed_stage_takes_its_share_of_what_was_left_when_it_began():
    budget = Budget(None, until=100, share=0.25)
    assert [budget.progress(7, 20, now) for now in (20, 30, 40, 90)] == [0, 0.5, 1, 1]
    assert budget.total_steps(7, 0.5) == 14


def test_the_nearer_of_two_limits_ends_a_stage():
    budget = Budget(10, until=100)
    assert budget.progress(10, 0, 1) == budget.progress(1, 0, 100) == 1


def test_a_stage_that_begins_too_late_takes_exactly_one_step():
    budget = Budget(None, until=10)
    assert (budget.progress(0, 50, 50), budget.progress(1, 50, 50.1)) == (0, 1)
    assert budget.total_steps(0, 0) > 0


@given(
    st.none() | st.integers(1, 99),
    st.floats(-10, 1e4),
    st.integers(0, 99),
    st.floats(0, 1e4),
    st.floats(0, 99),
)
def test_progress_never_goes_back(steps, until, step, now, more):
    budget = Budget(steps, until, 0.5)
    assert 0 <= budget.progress(step, 0, now) <= budget.progress(step + 1, 0, now + more) <= 1
