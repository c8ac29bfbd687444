"""Faults that the eye sees at once and a distance can miss, each as a multiple of the real clips' value.

seam     the step in brightness across the worst line of the block grid, over the steps beside that line
flicker  the mean change between neighbouring frames
travel   the mean change of a 16x16 thumbnail over 8 frames
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onetake.data.randomness import rng_at
from onetake.evaluation.features import thumbnails
from onetake.evaluation.intervals import Bootstrap, Estimate, divide, percentile_interval

GRID = 4  # pixels; every tokenizer's blocks and every backbone's patches end on a multiple of it
FLOOR = 0.25  # grey levels added to each step and change, so that flat or still areas give a ratio of 1
TRAVEL_SIDE, TRAVEL_FRAMES = 16, 8

Line = tuple[int, int]  # an axis, and a place on it


@dataclass(frozen=True)
class Statistics:
    """Of each clip in a set."""

    steps: list[dict[Line, tuple[float, float]]]  # across each line, and beside it
    changes: np.ndarray  # (clips, 2): flicker and travel, or NaN for a still
    patients: Sequence[str] | None

    @classmethod
    def of(cls, clips: Iterable[np.ndarray], patients: Sequence[str] | None = None) -> "Statistics":
        steps, changes = [], []
        for clip in clips:
            grey = clip.mean(3, dtype=np.float32)
            steps.append(_steps(grey))
            changes.append(_changes(clip, grey))
        return cls(steps, np.array(changes).reshape(-1, 2), patients)

    def bootstrap(self, rng: np.random.Generator) -> Bootstrap:
        if self.patients is None:
            return Bootstrap.of_clips(len(self.steps), rng)
        return Bootstrap.of_patients(self.patients, rng)


def ratios(sets: Mapping[str, Statistics], real: Statistics, seed: int) -> dict[str, dict[str, Estimate]]:
    """By measure, then by set. A measure that the generated clips lack, as stills do motion, is left out."""
    found: dict[str, dict[str, Estimate]] = {"seam": {}, "flicker": {}, "travel": {}}
    for name, made in sets.items():
        if min(len(made.steps), len(real.steps)) < 2:
            continue
        rng = rng_at(seed, "ratios")
        pair = [(each, each.bootstrap(rng)) for each in (made, real)]
        motion = divide(*(_mean_changes(*each) for each in pair))
        units = min(bootstrap.units for _, bootstrap in pair)
        estimates = (_seam(pair), *(percentile_interval(column, units) for column in motion.T))
        for by_set, estimate in zip(found.values(), estimates, strict=True):
            if estimate:
                by_set[name] = estimate
    return {measure: by_set for measure, by_set in found.items() if "generated" in by_set}


def _steps(grey: np.ndarray) -> dict[Line, tuple[float, float]]:
    found = {}
    for axis, others in ((1, (0, 2)), (2, (0, 1))):
        steps = np.abs(np.diff(grey, axis=axis)).mean(others) + FLOOR
        for at in range(GRID - 1, len(steps) - 1, GRID):
            found[axis, at] = (steps[at], (steps[at - 1] + steps[at + 1]) / 2)
    return found


def _changes(clip: np.ndarray, grey: np.ndarray) -> tuple[float, float]:
    if len(clip) < 2:
        return np.nan, np.nan
    coarse, lag = 255 * thumbnails(clip, TRAVEL_SIDE).mean(1).numpy(), min(TRAVEL_FRAMES, len(clip) - 1)
    return np.abs(np.diff(grey, axis=0)).mean() + FLOOR, np.abs(coarse[lag:] - coarse[:-lag]).mean() + FLOOR


def _mean_changes(clips: Statistics, bootstrap: Bootstrap) -> np.ndarray:
    """(1 + resamples, 2), over the clips that are not stills."""
    weights = bootstrap.weights
    return divide(weights @ np.nan_to_num(clips.changes), weights @ np.isfinite(clips.changes))


def _seam(pair: Sequence[tuple[Statistics, Bootstrap]]) -> Estimate | None:
    """Each line is judged against the same line of the real clips, where the edge of a scan may lie.

    The worst of many noisy lines is too high on average, so the interval is from a band that holds for
    all lines at once.
    """
    if not (lines := sorted(set.intersection(*(set().union(*clips.steps) for clips, _ in pair)))):
        return None

    def log_ratios(clips: Statistics, bootstrap: Bootstrap) -> np.ndarray:
        steps = np.array([[clip.get(line, (0, 0)) for line in lines] for clip in clips.steps], dtype=float)
        return np.log(divide(bootstrap.weights @ steps[..., 0], bootstrap.weights @ steps[..., 1]))

    made, real = (log_ratios(*each) for each in pair)
    excess = made - real.clip(min=0)  # (1 + resamples, lines)
    deviations = np.nan_to_num(excess[1:] - excess[0])
    errors = deviations.std(0) + 1e-9
    margins = errors * np.quantile((np.abs(deviations) / errors).max(1), 0.95)
    value, low, high = (np.exp((excess[0] + sign * margins).max()) for sign in (0, -1, 1))
    return Estimate(value=value, low=low, high=high)
