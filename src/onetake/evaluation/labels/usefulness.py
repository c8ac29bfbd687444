"""The usefulness study: train one predictor on real clips, on synthetic ones and on both.

Every arm has the same first weights, augmentations and updates, and is tested on the same held-out patients.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onetake.evaluation.intervals import FEWEST_PATIENTS, Bootstrap, Estimate, PerClip, proportion
from onetake.evaluation.labels.guessing import UNLABELLED_SHARE, Train, labelled, self_trained
from onetake.evaluation.labels.metrics import F1, RECALL, Target, f1
from onetake.evaluation.labels.predictors import Read
from onetake.evaluation.results import UsefulnessStudy
from onetake.pipeline.output import describe_label


def train_arms(
    train: Train,
    real_arm: Read,
    targets: Sequence[Target],
    truth: np.ndarray,
    rows: np.ndarray,
    made: np.ndarray,
) -> dict[str, Read]:
    """`rows` are the real training clips, with or without labels, and `made` the synthetic ones."""
    real = labelled(truth, rows)
    arms = {"real": real_arm, "synthetic": train(truth, [made]), "both": train(truth, [real, made])}
    if np.isnan(truth[rows]).mean(0).max() >= UNLABELLED_SHARE:
        arms["self-training"] = self_trained(train, real_arm, targets, truth, rows)
    return arms


def train_augmented_arms(
    train: Train, real_arm: Read, truth: np.ndarray, rows: np.ndarray, of_class: np.ndarray, made: np.ndarray
) -> dict[str, Read]:
    """One class is filled up with the `made` clips, or with as many repeats of its own."""
    real = labelled(truth, rows)
    added = {"repeated": np.resize(of_class, len(made)), "both": made}
    return {"real": real_arm} | {name: train(truth, [np.append(real, more)]) for name, more in added.items()}


def score_study(target: Target, read: PerClip, seed: int) -> UsefulnessStudy | None:
    """None if too few held-out patients have the label, or if they all have one value."""
    arms, facts = dict(read.columns), dict(read.facts)
    if len(set(read.patients)) < FEWEST_PATIENTS or len(np.unique(truth := arms.pop("truth"))) < 2:
        return None
    bootstrap = Bootstrap(read.patients, seed)  # one for all arms, so that a gain is a paired difference
    resampled = {arm: target.metrics(truth, found, bootstrap.weights) for arm, found in arms.items()}
    names, chance = [describe_label(level) for level in target.levels], target.chance(truth)
    if facts["augmented"]:  # naming that class more often raises its recall, so F1 decides
        is_true = truth == (place := names.index(facts["augmented"]))
        chance = 2 * is_true.mean() / (1 + is_true.mean())  # of always naming it
        for arm, found in arms.items():
            score = f1(is_true, target.likeliest(found) == place, bootstrap.weights)
            resampled[arm] = {F1 + names[place]: score} | resampled[arm]
    trials = {RECALL + name: int((truth == place).sum()) for place, name in enumerate(names)}

    def estimates(metrics: dict[str, Any], trials: dict[str, int]) -> dict[str, Estimate]:
        found = {
            k: bootstrap.share(v, trials[k]) if k in trials else bootstrap.interval(v)
            for k, v in metrics.items()
        }
        return {name: each for name, each in found.items() if each}

    def gains(metrics: dict[str, Any]) -> dict[str, Estimate]:
        """Two arms that agree on all of a class's few clips may still differ, which no resample shows."""
        found = estimates({name: both[name] - values for name, values in metrics.items()}, {})
        for name in found.keys() & trials:
            value, unseen = found[name].value, proportion(0, trials[name]).high
            least = Estimate(value=value, low=max(value - unseen, -1), high=min(value + unseen, 1))
            found[name] = found[name].at_least_as_wide_as(least)
        return found

    both = resampled["both"]
    return UsefulnessStudy(
        label=target.name,
        metric=next(iter(both)),
        chance=chance,
        test_clips=len(truth),
        test_patients=bootstrap.units,
        scores={arm: estimates(metrics, trials) for arm, metrics in resampled.items()},
        gains={arm: gains(each) for arm, each in resampled.items() if arm not in ("synthetic", "both")},
        **facts,
    )
