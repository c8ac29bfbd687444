"""95% intervals. One patient's clips are alike, so the bootstrap draws patients and not clips."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads `stats` on first use, so that `sample` does not wait for it
from pydantic import BaseModel

RESAMPLES = 1000
FEWEST_PATIENTS = 3  # resampling fewer shows next to no variation


class Estimate(BaseModel):
    """With its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Bootstrap:
    weights: np.ndarray  # (1 + RESAMPLES, clips): ones, then how often each resample draws each clip
    units: int  # how many patients there are to draw

    @classmethod
    def of_patients(cls, patients: Sequence[str], rng: np.random.Generator) -> "Bootstrap":
        """From each clip's patient. Among too few patients it draws clips, which the summary says."""
        names, unit = np.unique(patients, return_inverse=True)
        if len(names) < FEWEST_PATIENTS:
            return cls.of_clips(len(patients), rng)
        return cls(cls.of_clips(len(names), rng).weights[:, unit], len(names))

    @classmethod
    def of_clips(cls, count: int, rng: np.random.Generator) -> "Bootstrap":
        drawn = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        return cls(np.vstack([np.ones(count), drawn]), count)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """(1 + RESAMPLES,), from one value for each clip."""
        return self.weights @ values / self.weights.sum(1)


def percentile_interval(values: np.ndarray, units: int) -> Estimate | None:
    """From a statistic of the sample, and then of each resample of its `units`. None if it is undefined.

    Plain percentiles are too narrow among few units, so they are widened to match Student's t
    (the expanded percentile interval). Resamples without a value, as when one lacks a class, are left out.
    """
    value, resampled = float(values[0]), values[1:][np.isfinite(values[1:])]
    if units < 2 or not np.isfinite(value) or not len(resampled):
        return None
    tail = scipy.stats.norm.sf(np.sqrt(units / (units - 1)) * scipy.stats.t.ppf(0.975, units - 1))
    low, high = np.quantile(resampled, [tail, 1 - tail])
    return Estimate(value=value, low=min(low, value), high=max(high, value))


def proportion(hits: int, trials: int, level: float = 0.95) -> Estimate:
    """With the exact (Clopper-Pearson) interval."""
    low, high = scipy.stats.binomtest(hits, trials).proportion_ci(level)
    return Estimate(value=hits / trials, low=low, high=high)


def divide(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where `below` is 0, without a warning."""
    return above / np.where(below == 0, np.nan, below)
