"""Learning-rate schedules, and the rule that says when to sample. Configs are mappings, OmegaConf's too."""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from onetake.config.schema import TrainSettings
from onetake.config.tree import value_at
from onetake.errors import ConfigError, known_names

# The factor when a share p of the phase has passed. A warm-up starts from the factor f.
WARMUPS = {
    "NO": lambda p, f: 1.0,
    "CONST": lambda p, f: f,
    "LINEAR": lambda p, f: 1 - (1 - p) * (1 - f),
    "EXP": lambda p, f: f ** (1 - p),
}
FALLS = {"COSINE": lambda p: (1 + math.cos(math.pi * p)) / 2, "LINEAR": lambda p: 1 - p}
LR_TYPES = ("FIXED", "STEP", "EXPSTEP", *FALLS)


def build_lr_scheduler(config: Mapping[str, Any], optimizer: Optimizer) -> LRScheduler:
    """A scheduler to step once per update. It multiplies each group's base rate by `lr_factor(config)`."""
    return LambdaLR(optimizer, lr_factor(config))


def lr_factor(config: Mapping[str, Any]) -> Callable[[float], float]:
    """The factor on the base rate at update i, which may be fractional: warm-up first, decay after."""
    warmup_iters = _number(config, "warmup_iters", default=0)
    start = _number(config, "warmup_factor", default=0.1)
    kind = _choice("warmup_type", value_at(config, "warmup_type") or "NO", WARMUPS)  # YAML reads NO as false
    warmup, decay = WARMUPS[kind], _decay(config, warmup_iters)
    return lambda i: warmup(i / warmup_iters, start) if i < warmup_iters else decay(i)


def _decay(config: Mapping[str, Any], warmup_iters: float) -> Callable[[float], float]:
    kind = _choice("lr_type", value_at(config, "lr_type"), LR_TYPES)
    if kind == "FIXED":
        return lambda i: 1.0
    if kind in FALLS:
        span = _number(config, "total_iters", positive=True) - warmup_iters  # a short run may have none
        return lambda i: FALLS[kind](min((i - warmup_iters) / span, 1.0) if span > 0 else 1.0)
    factor, steps = _number(config, "decay_factor", default=0.1), value_at(config, "decay_step")
    if isinstance(steps, Sequence) and not isinstance(steps, str):
        milestones = sorted({_checked("decay_step", step) for step in steps})
        return lambda i: factor ** bisect_right(milestones, i)
    period = _checked("decay_step", steps, positive=True)
    return lambda i: factor ** (i / period if kind == "EXPSTEP" else i // period)


def check_schedules(settings: TrainSettings) -> None:
    """Before any training, so that a slip costs no time."""
    optimizers = list(dict.fromkeys([settings.optimizer, "adamw"]))
    for name in settings.schedules.keys() - optimizers:
        known = known_names(name, optimizers)
        raise ConfigError(f"There is a schedule for '{name}' but no such optimizer. {known}")
    for schedule in (settings.schedule, *settings.schedules.values()):
        lr_factor(schedule.model_dump() | {"total_iters": 1})


class SamplerConductor:
    """Says at which epochs to sample: at a fixed period, and twice as often midway down a cosine."""

    def __init__(self, run_cfg: Mapping[str, Any]) -> None:
        self.max_epochs = _number(run_cfg, "trainer.kwargs.max_epochs", positive=True)
        self.period = _number(run_cfg, "sample.every_n_epochs", default=self.max_epochs, positive=True)
        self.cosine = str(value_at(run_cfg, "trainer.lr_scheduler")).lower() == "cosineannealing"

    def is_sample_step(self, epoch: int, last_sample_epoch: int | None, last_step: bool) -> bool:
        if last_step:
            return True
        period = self.period
        if self.cosine and 0.4 <= epoch / self.max_epochs <= 0.55:
            period = max(period // 2, 1)
        return epoch % period == 0 and epoch != last_sample_epoch


def _choice(key: str, value: object, known: Collection[str]) -> str:
    name = str(value).upper()
    if name not in known:
        problem = f"The schedule has no {key}" if value is None else f"Unknown {key} '{value}'"
        raise ConfigError(f"{problem}. {known_names(name, known)}")
    return name


def _number(
    config: Mapping[str, Any], key: str, *, default: float | None = None, positive: bool = False
) -> float:
    value = value_at(config, key)
    return _checked(key, default if value is None else value, positive=positive)


def _checked(key: str, value: Any, *, positive: bool = False) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not (number > 0 if positive else number >= 0):
        bound = "above 0" if positive else "of 0 or more"
        raise ConfigError(f"Set {key} to a number {bound}; it is {'missing' if value is None else value}.")
    return number
