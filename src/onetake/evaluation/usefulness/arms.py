"""Train one predictor on real clips, on synthetic ones and on both, and test each on held-out patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onetake.data.labels import Labels
from onetake.data.randomness import rng_at
from onetake.evaluation.intervals import FEWEST_PATIENTS, Bootstrap, Estimate, percentile_interval
from onetake.evaluation.results import RealAmount, UsefulnessStudy
from onetake.evaluation.usefulness.learners import Learner, TrainingSet
from onetake.evaluation.usefulness.metrics import Target

SHARES = (0.1, 0.25, 0.5)  # of the training patients, besides all of them
FEWEST_TO_LEARN = 4

Resampled = dict[str, np.ndarray]  # by metric: on the test clips, then on each resample of them


@dataclass(frozen=True)
class Cohort:
    """The study's clips, in the order in which the learner holds them."""

    labels: Sequence[Labels]
    patients: Sequence[str | None]  # None for a synthetic clip
    training: range
    synthetic: range
    test: range
    generator_clips: int | None  # how many real clips the generator has seen, if that is known

    def labelled(self, rows: range, name: str) -> np.ndarray:
        return np.array([row for row in rows if self.labels[row].get(name) is not None], dtype=int)


def study_label(name: str, kind: str, cohort: Cohort, learner: Learner, seed: int) -> UsefulnessStudy | None:
    """None if too few clips have the label, or if the held-out ones all have the same value."""
    parts = (cohort.training, cohort.synthetic, cohort.test)
    real, synthetic, test = (cohort.labelled(rows, name) for rows in parts)
    values = [row.get(name) for row in cohort.labels]
    tested = [str(cohort.patients[row]) for row in test]
    if min(len(real), len(synthetic)) < FEWEST_TO_LEARN or len(set(tested)) < FEWEST_PATIENTS:
        return None
    if len({values[row] for row in test}) < 2:
        return None
    levels = sorted({value for value in values if value is not None}) if kind != "continuous" else []
    target = Target(name, kind, list(levels))
    truth = target.encode([values[row] for row in test])
    # Every arm meets the same resamples, so the gain's interval is that of a paired difference.
    bootstrap = Bootstrap.of_patients(tested, rng_at(seed, "usefulness", name))

    def arm(draws: Sequence[np.ndarray]) -> Resampled:
        scores = []
        for rows in draws:
            known = TrainingSet(rows, [values[row] for row in rows], [cohort.patients[row] for row in rows])
            scores.append(target.metrics(truth, learner.predict(target, known, test), bootstrap.weights))
        return _over_draws(scores)

    amounts, made = [], arm([synthetic])
    for patients, draws in _subsets(real, cohort.patients, learner.draws, seed).items():
        alone, both = arm(draws), arm([np.concatenate([rows, synthetic]) for rows in draws])
        clips = round(np.mean([len(rows) for rows in draws]))
        amounts.append(
            RealAmount(
                patients=patients,
                clips=clips,
                generator_saw_more=cohort.generator_clips is None or cohort.generator_clips > clips,
                real=_estimates(alone, bootstrap),
                both=_estimates(both, bootstrap),
                gain=_estimates({metric: both[metric] - alone[metric] for metric in both}, bootstrap),
            )
        )
    return UsefulnessStudy(
        label=name,
        kind=kind,
        predictor=learner.description,
        metric=next(iter(made)),
        chance=target.chance(truth),
        test_clips=len(test),
        test_patients=bootstrap.units,
        synthetic_clips=len(synthetic),
        synthetic=_estimates(made, bootstrap),
        amounts=amounts,
    )


def _subsets(
    rows: np.ndarray, patients: Sequence[str | None], draws: int, seed: int
) -> dict[int, list[np.ndarray]]:
    """By number of patients, rising: the rows of each draw. A draw's smaller subsets lie in its larger."""
    names, patient = np.unique([str(patients[row]) for row in rows], return_inverse=True)
    ranks = [rng_at(seed, "patients", draw).permutation(len(names))[patient] for draw in range(draws)]
    found = {}
    for count in sorted({round(share * len(names)) for share in SHARES} - {0, 1}):
        subsets = [rows[rank < count] for rank in ranks]
        if min(map(len, subsets)) >= FEWEST_TO_LEARN:
            found[count] = subsets
    return found | {len(names): [rows]}


def _over_draws(draws: Sequence[Resampled]) -> Resampled:
    """The estimate is the draws' mean. Resamples take them in turn, so intervals include a draw's luck."""
    merged = {}
    for metric in draws[0]:
        values = np.stack([each[metric] for each in draws])
        places = np.arange(values.shape[1])
        merged[metric] = np.append(values[:, 0].mean(), values[places % len(draws), places][1:])
    return merged


def _estimates(resampled: Mapping[str, np.ndarray], bootstrap: Bootstrap) -> dict[str, Estimate]:
    found = {metric: percentile_interval(values, bootstrap.units) for metric, values in resampled.items()}
    return {metric: estimate for metric, estimate in found.items() if estimate}
