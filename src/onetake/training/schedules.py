"""Learning-rate schedules, and the rule that says when to sample. Configs are mappings, OmegaConf's too."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from onetake.config.tree import value_at
from onetake.errors import ConfigError, known_names

WARMUP_TYPES = ("NO", "CONST", "LINEAR", "EXP")
LR_TYPES = ("FIXED", "STEP", "EXPSTEP", "COSINE", "LINEAR")


def build_lr_scheduler(config: Mapping[str, Any], optimizer: Optimizer) -> LRScheduler:
    """A scheduler to step once per update. It multiplies each group's base rate by `lr_factor(config)`."""
    return LambdaLR(optimizer, lr_factor(config))


def lr_factor(config: Mapping[str, Any]) -> Callable[[float], float]:
    """The factor on the base rate at update i, which may be fractional: warm-up first, decay after."""
    warmup_iters = _number(config, "warmup_iters", default=0)
    warmup, decay = _warmup(config), _decay(config, warmup_iters)
    return lambda i: warmup(i / warmup_iters) if i < warmup_iters else decay(i)


def _warmup(config: Mapping[str, Any]) -> Callable[[float], float]:
    """The factor as a function of the share p of the warm-up that has passed."""
    # YAML reads a bare NO as false.
    kind = _choice("warmup_type", value_at(config, "warmup_type") or "NO", WARMUP_TYPES)
    start = _number(config, "warmup_factor", default=0.1)
    if kind == "CONST":
        return lambda p: start
    if kind == "LINEAR":
        return lambda p: 1 - (1 - p) * (1 - start)
    if kind == "EXP":
        return lambda p: start ** (1 - p)
    return lambda p: 1.0


def _decay(config: Mapping[str, Any], warmup_iters: float) -> Callable[[float], float]:
    kind = _choice("lr_type", value_at(config, "lr_type"), LR_TYPES)
    if kind == "FIXED":
        return lambda i: 1.0
    if kind in ("STEP", "EXPSTEP"):
        return _step_decay(config, smooth=kind == "EXPSTEP")

    span = _number(config, "total_iters", positive=True) - warmup_iters

    def progress(i: float) -> float:
        # A run shorter than its warm-up has no decay phase.
        return min((i - warmup_iters) / span, 1.0) if span > 0 else 1.0

    if kind == "COSINE":
        return lambda i: (1 + math.cos(math.pi * progress(i))) / 2
    return lambda i: 1 - progress(i)


def _step_decay(config: Mapping[str, Any], smooth: bool) -> Callable[[float], float]:
    factor = _number(config, "decay_factor", default=0.1)
    steps = value_at(config, "decay_step")
    if isinstance(steps, Sequence) and not isinstance(steps, str):
        milestones = sorted({_checked("decay_step", step) for step in steps})
        return lambda i: factor ** bisect_right(milestones, i)
    period = _checked("decay_step", steps, positive=True)
    return lambda i: factor ** (i / period if smooth else i // period)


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


def _choice(key: str, value: object, known: tuple[str, ...]) -> str:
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
