"""Gather a run's clips for the usefulness study, and study each of its labels."""

from collections.abc import Iterator

import numpy as np

from onetake.data.batches import spread_evenly
from onetake.data.labels import Labels
from onetake.evaluation.generating import generate_like
from onetake.evaluation.intervals import FEWEST_PATIENTS
from onetake.evaluation.network_features import NetworkFeatures
from onetake.evaluation.patients import held_out_clips, patients_of
from onetake.evaluation.real_clips import RealClips
from onetake.evaluation.results import Evaluation
from onetake.evaluation.usefulness.arms import FEWEST_TO_LEARN, Cohort, study_label
from onetake.evaluation.usefulness.learners import FrozenFeatures, Learner, OwnModel, Predictor
from onetake.pipeline import VideoPipeline
from onetake.system.hardware import check_fits

CLIPS_PER_COUNT = 8  # each of the three sets holds at most this many times `--count`


def study_usefulness(
    found: Evaluation,
    pipe: VideoPipeline,
    real: RealClips,
    network: NetworkFeatures,
    predictor: Predictor | None,
) -> None:
    """Fills in `found`. There are as many synthetic clips as real training ones, and at least `--count`."""
    count, unseen = found.generated_clips, held_out_clips(real)
    training, test = (spread_evenly(each, CLIPS_PER_COUNT * count) for each in (real.split("train"), unseen))
    if len(set(patients_of(test))) < FEWEST_PATIENTS or len(training) < FEWEST_TO_LEARN:
        found.notes.append(
            f"The usefulness study needs {FEWEST_PATIENTS} held-out patients "
            f"and {FEWEST_TO_LEARN} training clips."
        )
        return
    if not real.data.group:
        found.notes.append(
            "This run has no --group, so each file or table row counts as a patient. If patients have "
            "several, the scores flatter and the intervals are too narrow."
        )
    synthetic = max(len(training), count)
    labels: list[Labels] = [clip.entry.labels for clip in (*training, *test)]

    def clips() -> Iterator[np.ndarray]:
        """Synthetic ones are made `count` at a time, and their drawn labels join the list."""
        yield from real.pictures([*training, *test])
        for first in range(0, synthetic, count):
            made, drawn = generate_like(
                pipe, training, min(count, synthetic - first), found.seed, first=first
            )
            labels.extend(drawn)
            yield from made

    learner: Learner
    if predictor:
        largest = max(clip.frames * clip.size[0] * clip.size[1] for clip in training) * real.data.channels
        check_fits(2 * (len(labels) + synthetic) * largest, "Training your own predictor", "Lower --count.")
        learner = OwnModel(clips(), predictor)
    else:  # clips that were made to please a network would teach its features too well
        learner = FrozenFeatures(clips(), len(training), network.without(found.trained_against))
    reals = len(training) + len(test)
    cohort = Cohort(
        labels=labels,
        patients=[*patients_of([*training, *test]), *[None] * synthetic],
        training=range(len(training)),
        test=range(len(training), reals),
        synthetic=range(reals, reals + synthetic),
        generator_clips=None if real.unsearched else len(real.split("train")) + len(real.earlier),
    )
    for column in pipe.spec.labels.conditions:
        if study := study_label(column.name, column.kind, cohort, learner, found.seed):
            found.usefulness_studies.append(study)
        else:
            found.notes.append(
                f"The usefulness study leaves out '{column.name}': too few clips or held-out patients "
                "have it, or they all have one value."
            )
