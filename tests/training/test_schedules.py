import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from torch.optim import lr_scheduler

from onetake.errors import ConfigError
from onetake.training.schedules import SamplerConductor, build_lr_scheduler, lr_factor


def optimizer():
    return torch.optim.SGD([{"params": [torch.zeros(1)], "lr": lr} for lr in (1.0, 0.25)])


def rates(scheduler, updates):
    seen = []
    for _ in range(updates):
        seen += [group["lr"] for group in scheduler.optimizer.param_groups]
        scheduler.optimizer.step()
        scheduler.step()
    return seen


@pytest.mark.parametrize("wrap", [dict, OmegaConf.create])
@pytest.mark.parametrize(
    ("config", "reference"),
    [
        ({"lr_type": "step", "decay_step": 3}, lambda o: lr_scheduler.StepLR(o, 3, 0.1)),
        ({"lr_type": "STEP", "decay_step": [7, 2, 2]}, lambda o: lr_scheduler.MultiStepLR(o, [2, 7], 0.1)),
        ({"lr_type": "ExpStep", "decay_step": [4]}, lambda o: lr_scheduler.MultiStepLR(o, [4], 0.1)),
        (
            {"lr_type": "EXPSTEP", "decay_step": 2, "decay_factor": 0.25},
            lambda o: lr_scheduler.ExponentialLR(o, 0.5),
        ),
        ({"lr_type": "COSINE", "total_iters": 11}, lambda o: lr_scheduler.CosineAnnealingLR(o, 11)),
        ({"lr_type": "LINEAR", "total_iters": 8}, lambda o: lr_scheduler.LinearLR(o, 1, 0, 8)),
        (
            {"lr_type": "FIXED", "warmup_type": "linear", "warmup_iters": 5},
            lambda o: lr_scheduler.LinearLR(o, 0.1, 1, 5),
        ),
        (
            {"lr_type": "FIXED", "warmup_type": "CONST", "warmup_iters": 5, "warmup_factor": 0.3},
            lambda o: lr_scheduler.ConstantLR(o, 0.3, 5),
        ),
    ],
)
def test_agrees_with_torchs_own_schedulers(config, reference, wrap):
    ours = build_lr_scheduler(wrap(config), optimizer())
    assert rates(ours, 12) == pytest.approx(rates(reference(optimizer()), 12))


def test_fractional_positions_through_warmup_decay_and_beyond():
    factor = lr_factor(
        {"lr_type": "COSINE", "total_iters": 8, "warmup_type": "EXP", "warmup_iters": 3}
        | {"warmup_factor": 0.01}
    )
    assert [factor(i) for i in (0, 1.5, 3, 5.5, 8, 11.2)] == pytest.approx([0.01, 0.1, 1, 0.5, 0, 0])


def test_steps_count_from_the_start_but_wait_for_the_warmup():
    factor = lr_factor({"lr_type": "STEP", "decay_step": 2, "warmup_iters": 5, "warmup_type": False})
    assert [factor(4.9), factor(5)] == pytest.approx([1, 0.01])


@given(st.sampled_from(["COSINE", "LINEAR"]), st.integers(0, 20), st.integers(1, 20), st.floats(0, 40))
def test_decay_never_rises_even_if_the_run_is_shorter_than_its_warmup(kind, warmup, total, i):
    factor = lr_factor({"lr_type": kind, "warmup_iters": warmup, "total_iters": total})
    assert 0 <= factor(i + 0.5) <= factor(i) <= 1


def test_resumes_from_its_state():
    config = {"lr_type": "COSINE", "total_iters": 10}
    first, second = (build_lr_scheduler(config, optimizer()) for _ in range(2))
    rates(first, 4)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(first.state_dict())
    assert rates(second, 4) == rates(first, 4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"lr_type": "cosin"}, "FIXED, STEP, EXPSTEP, COSINE, LINEAR"),
        ({}, "no lr_type"),
        ({"lr_type": "FIXED", "warmup_type": "slow"}, "NO, CONST, LINEAR, EXP"),
        ({"lr_type": "COSINE"}, "total_iters.*missing"),
        ({"lr_type": "STEP", "decay_step": 0}, "decay_step.*above 0"),
        ({"lr_type": "STEP", "decay_step": ["soon"]}, "decay_step.*soon"),
        ({"lr_type": "FIXED", "warmup_iters": -1}, "warmup_iters"),
    ],
)
def test_bad_settings_are_named(config, message):
    with pytest.raises(ConfigError, match=message):
        lr_factor(config)


@pytest.mark.parametrize("wrap", [dict, OmegaConf.create])
@pytest.mark.parametrize(
    ("scheduler", "sample", "expected"),
    [
        (None, {}, [0]),
        ("constant", {"sample": {"every_n_epochs": 30}}, [0, 30, 60, 90]),
        ("cosineannealing", {"sample": {"every_n_epochs": 30}}, [0, 30, 45, 60, 90]),
        ("CosineAnnealing", {"sample": {"every_n_epochs": 11}}, [0, 11, 22, 33, 40, 45, 50, 55, 66, 77, 88]),
        ("cosineannealing", {"sample": {"every_n_epochs": 1}}, list(range(99))),
    ],
)
def test_sampled_epochs(scheduler, sample, expected, wrap):
    conductor = SamplerConductor(
        wrap({"trainer": {"kwargs": {"max_epochs": 100}, "lr_scheduler": scheduler}} | sample)
    )
    assert [epoch for epoch in range(99) if conductor.is_sample_step(epoch, -1, False)] == expected
    assert not conductor.is_sample_step(0, 0, False)
    assert conductor.is_sample_step(7, 7, True)


def test_conductor_needs_the_length_of_the_run():
    with pytest.raises(ConfigError, match=r"trainer\.kwargs\.max_epochs"):
        SamplerConductor({"trainer": {}})
