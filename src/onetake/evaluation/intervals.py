"""95% intervals. One patient's clips are alike, so the bootstrap draws patients and not clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy  # which loads `stats` on first use, so that `sample` does not wait for it
from pydantic import BaseModel

from onetake.data.randomness import rng_at

RESAMPLES = 1000
FEWEST_PATIENTS = 3  # resampling fewer shows next to no variation

Patients = Sequence[str | None]  # of each clip. None is a generated clip, which stands alone


class Estimate(BaseModel):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def at_least_as_wide_as(self, other: "Estimate") -> "Estimate":
        return Estimate(value=self.value, low=min(self.low, other.low), high=max(self.high, other.high))

    def text(self, spec: str = ".2f") -> str:
        return f"{self.value:z{spec}} ({self.low:z{spec}} to {self.high:z{spec}})"


@dataclass(frozen=True)
class PerClip:
    """What a measure found for each clip, before it is scored. Folds are pooled by joining these."""

    patients: Patients
    columns: Mapping[str, np.ndarray]
    facts: Mapping[str, Any] = field(default_factory=dict)  # of the whole measure

    @classmethod
    def joined(cls, folds: Sequence["PerClip"]) -> "PerClip":
        """A count among the facts becomes the folds' mean, and a yes needs all of them."""
        names = [name for name in folds[0].columns if all(name in fold.columns for fold in folds)]
        facts = {name: [fold.facts[name] for fold in folds] for name in folds[0].facts}
        return cls(
            [patient for fold in folds for patient in fold.patients],
            {name: np.concatenate([fold.columns[name] for fold in folds]) for name in names},
            {
                name: round(np.mean(each)) if type(each[0]) is int else min(each)
                for name, each in facts.items()
            },
        )


Readings = dict[tuple[str, ...], PerClip]  # by the measure, and what it was applied to


def units_of(patients: Patients) -> np.ndarray:
    """A number for each clip's patient. Among too few patients each clip counts alone."""
    numbers: dict[str | int, int] = {}
    units = [numbers.setdefault(at if who is None else who, len(numbers)) for at, who in enumerate(patients)]
    return np.array(units) if len(numbers) >= FEWEST_PATIENTS else np.arange(len(patients))


class Bootstrap:
    def __init__(self, patients: Patients, *seed: int | str) -> None:
        self.unit = units_of(patients)
        self.units = int(self.unit.max()) + 1
        drawn = rng_at("bootstrap", *seed).multinomial(self.units, [1 / self.units] * self.units, RESAMPLES)
        # (1 + RESAMPLES, clips): ones, then how often each resample draws each clip
        self.weights = np.vstack([np.ones(self.units), drawn])[:, self.unit]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """(1 + RESAMPLES, ...), from (clips, ...). A value of NaN is left out."""
        return divide(self.weights @ np.nan_to_num(values), self.weights @ np.isfinite(values))

    def interval(self, values: np.ndarray, *others: "Bootstrap") -> Estimate | None:
        """From a statistic of the sample, and then of each resample. None if it is undefined.

        Plain percentiles are too narrow among few patients, so they are widened to match Student's t (the
        expanded percentile interval). Resamples without a value, as when one lacks a class, are left out.
        """
        units = min(each.units for each in (self, *others))
        value, resampled = float(values[0]), values[1:][np.isfinite(values[1:])]
        if units < 2 or not np.isfinite(value) or not len(resampled):
            return None
        tail = scipy.special.ndtr(-np.sqrt(units / (units - 1)) * scipy.special.stdtrit(units - 1, 0.975))
        low, high = np.quantile(resampled, [tail, 1 - tail])
        return Estimate(value=value, low=min(low, value), high=max(high, value))

    def share(self, values: np.ndarray, trials: int, *others: "Bootstrap") -> Estimate | None:
        """Never narrower than the exact interval: at 0% or 100%, all resamples are the same."""
        found = self.interval(values, *others)
        return found and found.at_least_as_wide_as(proportion(found.value * trials, trials))


def proportion(hits: float, trials: int, level: float = 0.95) -> Estimate:
    """With the exact (Clopper-Pearson) interval."""
    tail, misses = (1 - level) / 2, trials - hits
    low = scipy.special.betaincinv(hits, misses + 1, tail) if hits > 0 else 0
    high = scipy.special.betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1
    return Estimate(value=hits / trials, low=low, high=high)


def divide(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where `below` is 0, without a warning."""
    return above / np.where(below == 0, np.nan, below)
