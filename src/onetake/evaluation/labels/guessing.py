"""Self-training: learn from the labelled clips, guess the rest, and learn again from the surest guesses.

The usefulness study has it as a rival to synthetic clips. Training uses it so that the generator learns a
label from clips that lack it too.
"""

from collections.abc import Callable, Sequence

import numpy as np

from onetake.evaluation.intervals import Patients, units_of
from onetake.evaluation.labels.adherence import score, with_truth
from onetake.evaluation.labels.metrics import Target
from onetake.evaluation.labels.network import train_reader
from onetake.evaluation.labels.predictors import Predictors, Read

Train = Callable[[np.ndarray, Sequence[np.ndarray]], Read]
"""From the truth (clips, targets) and the rows to learn from, in parts that count equally."""

UNLABELLED_SHARE = 0.25  # of the training clips. From here on, self-training is worth its time
SUREST, SURE = 0.7, 0.9  # the shares of a class's guesses that are kept, the first time and the second
LEAST_SKILL = 0.3


def labelled(truth: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows[np.isfinite(truth[rows]).any(1)]


def with_guesses(
    read: Read, targets: Sequence[Target], truth: np.ndarray, rows: np.ndarray, share: float
) -> np.ndarray:
    """The truth, with the surest `share` of each class's guesses for `rows`. Every number is kept."""
    guessed = truth.copy()
    for column, target, found in zip(guessed.T, targets, read(rows), strict=True):
        named, is_open = target.likeliest(found), np.isnan(column[rows])
        for level in np.unique(named[is_open]) if target.classes else ():
            members = is_open & (named == level)
            is_open[members] = found[members, level] >= np.quantile(found[members, level], 1 - share)
        column[rows[is_open]] = named[is_open]
    return guessed


def self_trained(
    train: Train, first: Read, targets: Sequence[Target], truth: np.ndarray, rows: np.ndarray
) -> Read:
    guessed = with_guesses(first, targets, truth, rows, SUREST)
    return train(guessed, [labelled(guessed, rows)])


def guess(clips: Predictors, patients: Patients) -> tuple[np.ndarray, list[str | None]]:
    """The clips' truth with guesses, and for each label the reason, if any, that it got none.

    It learns from the first clips alone, whose `patients` are given.
    """
    truth, rows, reasons = clips.truth, np.arange(len(patients)), _reasons_against(clips, patients)
    if all(reasons):
        return truth, reasons
    first = clips.network(truth, [labelled(truth, rows)])
    second = self_trained(clips.network, first, clips.targets, truth, rows)
    guessed = with_guesses(second, clips.targets, truth, np.arange(len(truth)), SURE)
    return np.where([*map(bool, reasons)], truth, guessed), reasons


def _reasons_against(clips: Predictors, patients: Patients) -> list[str | None]:
    """On a third of the patients, the label must be readable, and whether a clip has one must not be.

    A blank that can be seen in the clip means something, such as "no lesion", and is no missing value.
    """
    truth, count = np.hstack([clips.truth, np.isnan(clips.truth)]), len(clips.targets)
    targets = [*clips.targets, *[Target("blank", "binary", (0, 1))] * count]
    rows, units = np.arange(len(patients)), units_of(patients)
    is_tested = np.random.default_rng(0).permutation(units.max() + 1)[units] % 3 == 0
    known, tested = labelled(clips.truth, rows[~is_tested]), rows[is_tested]
    if not len(known):
        return ["too few patients have it"] * count
    classes = [target.classes for target in targets]
    read = train_reader(clips.inputs, truth, classes, [known, rows[~is_tested]], *clips.training)
    is_read = []
    for target, column, found in zip(targets, truth[tested].T, read(tested), strict=True):
        scored = score(target, with_truth([patients[row] for row in tested], column, {"found": found}), 0)
        is_read.append(
            bool(scored and scored.skill and scored.skill.value > LEAST_SKILL and scored.skill.low > 0)
        )
    unlike, unread = "the clips without it look different", "a small network cannot read it from the clips"
    return [unlike if is_read[count + at] else None if is_read[at] else unread for at in range(count)]
