import multiprocessing
import os
import signal
import sys
from contextlib import closing
from itertools import islice

import pytest
import torch

from onetake.errors import RunError
from onetake.training.loading import in_processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux loads in processes")


def loaded(step):
    if step == 20:
        raise RunError("The entry is damaged.")
    return {"step": torch.tensor(step), "process": os.getpid()}


def test_other_processes_give_the_steps_in_order_and_leave_the_users_randomness_alone():
    state = torch.get_rng_state()
    with closing(in_processes(loaded, 3, 2, pin=False)) as batches:
        taken = list(islice(batches, 6))
    assert [int(each["step"]) for each in taken] == [3, 4, 5, 6, 7, 8]
    assert len({each["process"] for each in taken} - {os.getpid()}) == 2
    assert torch.equal(state, torch.get_rng_state())


def test_an_error_keeps_its_words_and_ends_the_processes():
    processes = set()
    with pytest.raises(RunError, match=r"^The entry is damaged\.$"):
        for each in in_processes(loaded, 16, 2, pin=False):
            processes.add(each["process"])
    assert len(processes) == 2
    assert not processes & {each.pid for each in multiprocessing.active_children()}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_job_leaves_them_to_finish_the_step(number):
    with closing(in_processes(loaded, 0, 1, pin=False)) as batches:
        os.kill(next(batches)["process"], number)
        assert [int(each["step"]) for each in islice(batches, 10)] == list(range(1, 11))
