"""Faults that the eye sees at once and a distance can miss, each as a multiple of the real clips' value.

seam     the step in brightness across the worst line of the block grid, over the steps beside that line
stutter  the change from one frame to the next where it is worst, over the changes before and after it
flicker  the mean change between neighbouring frames
travel   the mean change of a 16x16 thumbnail over 8 frames
"""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from onetake.evaluation.intervals import Bootstrap, Estimate, divide
from onetake.evaluation.real_clips import ClipSet
from onetake.evaluation.realism.features import thumbnails

GRID = 4  # pixels; every tokenizer's blocks and every backbone's patches end on a multiple of it
FLOOR = 0.25  # grey levels added to each step and change, so that flat or still areas give a ratio of 1
TRAVEL_SIDE, TRAVEL_FRAMES = 16, 8

Steps = dict[tuple[int, int], tuple[float, float]]  # by an axis and a place on it: across it, and beside it


class _Statistics:
    """Of each clip in a set."""

    def __init__(self, clips: ClipSet, *seed: int | str) -> None:
        self.bootstrap = Bootstrap(clips.patients, *seed)
        self.steps = [_steps(clip.mean(3, dtype=np.float32)) for clip in clips.pictures]
        self.changes = self.bootstrap.mean(np.array([_changes(clip) for clip in clips.pictures]))

    def log_ratios(self, places: Sequence[tuple[int, int]]) -> np.ndarray:
        steps = np.array([[clip.get(place, (0, 0)) for place in places] for clip in self.steps], dtype=float)
        return np.log(divide(*(self.bootstrap.weights @ each for each in steps.transpose(2, 0, 1))))


def ratios(sets: Mapping[str, ClipSet], reference: ClipSet, seed: int) -> dict[str, dict[str, Estimate]]:
    """By measure, then by set. A measure that the generated clips lack, as stills do motion, is left out."""
    found: dict[str, dict[str, Estimate]] = {"seam": {}, "stutter": {}, "flicker": {}, "travel": {}}
    real = _Statistics(reference, seed, "real")
    for name, clips in sets.items():
        if min(len(clips), len(reference)) < 2:
            continue
        made = _Statistics(clips, seed, "made")
        motion = (made.bootstrap.interval(x, real.bootstrap) for x in divide(made.changes, real.changes).T)
        estimates = (_worst_step(made, real, (1, 2)), _worst_step(made, real, (0,)), *motion)
        for by_set, estimate in zip(found.values(), estimates, strict=True):
            if estimate:
                by_set[name] = estimate
    return {measure: by_set for measure, by_set in found.items() if "generated" in by_set}


def _steps(grey: np.ndarray) -> Steps:
    found = {}
    for axis, others, first, every in (
        (0, (1, 2), 1, 1),
        (1, (0, 2), GRID - 1, GRID),
        (2, (0, 1), GRID - 1, GRID),
    ):
        steps = np.abs(np.diff(grey, axis=axis)).mean(others) + FLOOR
        for at in range(first, len(steps) - 1, every):
            found[axis, at] = (steps[at], (steps[at - 1] + steps[at + 1]) / 2)
    return found


def _changes(clip: np.ndarray) -> tuple[float, float]:
    """Flicker and travel."""
    if len(clip) < 2:
        return np.nan, np.nan
    coarse, lag = 255 * thumbnails(clip, TRAVEL_SIDE).mean(1).numpy(), min(TRAVEL_FRAMES, len(clip) - 1)
    flicker = np.abs(np.diff(clip.mean(3, dtype=np.float32), axis=0)).mean()
    return flicker + FLOOR, np.abs(coarse[lag:] - coarse[:-lag]).mean() + FLOOR


def _worst_step(made: _Statistics, real: _Statistics, axes: Sequence[int]) -> Estimate | None:
    """Each place is judged against the same place in the real clips, where the edge of a scan may lie.

    The worst of many noisy places is too high on average, so the interval is from a band that holds for
    all places at once (Bonferroni's).
    """
    shared = set().union(*made.steps) & set().union(*real.steps)
    if not (places := sorted(place for place in shared if place[0] in axes)):
        return None
    excess = made.log_ratios(places) - real.log_ratios(places).clip(min=0)  # (1 + resamples, places)
    units = min(made.bootstrap.units, real.bootstrap.units)
    factor = np.sqrt(units / (units - 1)) * scipy.special.stdtrit(units - 1, 1 - 0.025 / len(places))
    margins = np.minimum(factor * np.nan_to_num(excess[1:] - excess[0]).std(0), np.log(1000))
    value, low, high = (np.exp((excess[0] + sign * margins).max()) for sign in (0, -1, 1))
    return Estimate(value=value, low=low, high=high)
