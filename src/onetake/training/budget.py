"""How far training has come, in steps or in minutes."""

import math
import time
from dataclasses import dataclass

FALLBACK_STEPS = 100  # the guess at a timed stage's length before its first update


class Clock:
    """Seconds that a run has used: those of earlier commands, and this command's so far."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.earlier = 0.0
        self.later = 0.0  # the part of `earlier` that went to the stages after the present one

    def __call__(self) -> float:
        return self.earlier + time.monotonic() - self.started


@dataclass(frozen=True)
class Budget:
    """A stage ends after `steps` updates or its `share` of the time left until the clock reads `until`."""

    steps: int | None
    until: float | None
    share: float = 1
    later: float = 0  # seconds that later stages used in earlier commands, which count into the total

    def seconds(self, began: float) -> float:
        if self.until is None:
            return math.inf
        return max(min(self.share * (self.until + self.later - began), self.until - began), 1e-9)

    def progress(self, step: int, began: float, now: float) -> float:
        """From 0 to 1. However late it is, a stage takes one step, so that there is a model."""
        by_steps = step / self.steps if self.steps else 0
        by_time = (now - began) / self.seconds(began) if step else 0
        return min(max(by_steps, by_time), 1)

    def total_steps(self, step: int, progress: float) -> float:
        """Known under a budget in steps, and otherwise estimated from the pace so far."""
        if self.until is None and self.steps:
            return self.steps
        return step / progress if progress else self.steps or FALLBACK_STEPS
