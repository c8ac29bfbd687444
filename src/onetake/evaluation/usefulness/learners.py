"""What the usefulness study trains: ridge regression on frozen features, or the user's own model."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold
from sklearn.utils.class_weight import compute_sample_weight

from onetake.data.labels import Label
from onetake.errors import ConfigError
from onetake.evaluation import features
from onetake.evaluation.network_features import NetworkFeatures
from onetake.evaluation.realism import BATCH
from onetake.evaluation.usefulness.metrics import Target

Predictor = Callable[[list[np.ndarray], list[Any], str], Callable[[np.ndarray], Any]]
"""predictor(clips, values, label) trains a new model, and returns its function from a clip to a value."""

COMPONENTS, FOLDS = 64, 4
PENALTIES = np.logspace(-2, 3, 6)


class TrainingSet(NamedTuple):
    rows: np.ndarray
    values: list[Label]
    patients: list[str | None]  # None for a synthetic clip


class Learner(Protocol):
    """It holds all of the study's clips, and rows are places among them."""

    description: str
    draws: int  # how many subsets of patients it can afford at each amount

    def predict(self, target: Target, known: TrainingSet, asked: np.ndarray) -> np.ndarray:
        """Train a new model, and predict the rows `asked`."""


class FrozenFeatures:
    draws = 5

    def __init__(self, clips: Iterable[np.ndarray], training: int, network: NetworkFeatures) -> None:
        """The first `training` clips are the real training ones. They fix each kind's axes and scale."""
        blocks = _describe(clips, network)
        self.inputs = np.hstack([_reduced(block, training) for block in blocks.values()])
        self.description = f"ridge regression on frozen features ({', '.join(blocks)})"

    def predict(self, target: Target, known: TrainingSet, asked: np.ndarray) -> np.ndarray:
        inputs, truth, weights = self.inputs[known.rows], target.encode(known.values), None
        if target.has_classes:
            truth, weights = np.eye(len(target.levels))[truth], compute_sample_weight("balanced", truth)
        model = RidgeCV(PENALTIES, cv=_folds(known.patients), scoring="neg_mean_squared_error")
        found = model.fit(inputs, truth, sample_weight=weights).predict(self.inputs[asked])
        if target.kind == "ordinal" and (spread := model.predict(inputs).std()):
            # A cautious fit rounds to one level for every clip, and its kappa is 0 whatever it has learned.
            found = truth.mean() + (found - truth.mean()) * truth.std() / spread
        return np.reshape(found, (len(asked), *truth.shape[1:]))


class OwnModel:
    draws = 1
    description = "your own model"

    def __init__(self, clips: Iterable[np.ndarray], predictor: Predictor) -> None:
        self.clips, self.predictor = list(clips), predictor

    def predict(self, target: Target, known: TrainingSet, asked: np.ndarray) -> np.ndarray:
        # Copies, so that a model which augments in place spoils no other arm.
        model = self.predictor([self.clips[row].copy() for row in known.rows], known.values, target.name)
        if not callable(model):
            raise ConfigError(f"`predictor` must return a function of one clip, not {type(model).__name__}.")
        return np.array([_read(model(self.clips[row].copy()), target) for row in asked])


def _describe(clips: Iterable[np.ndarray], network: NetworkFeatures) -> dict[str, np.ndarray]:
    rows: dict[str, list[np.ndarray]] = defaultdict(list)
    remaining = iter(clips)
    while some := list(islice(remaining, BATCH)):
        for kind, found in network(some).items():
            rows[kind].extend(found)
        for clip in some:
            moving = features.motion(clip if len(clip) > 1 else clip.repeat(2, axis=0))
            assert moving is not None
            rows["texture"].append(features.texture(clip))
            rows["motion"].append(moving)
            rows["layout"].append(features.layout(clip))
    return {kind: np.array(found, dtype=float) for kind, found in rows.items()}


def _reduced(block: np.ndarray, training: int) -> np.ndarray:
    """Its leading principal components, at a total variance of 1, so that every kind counts the same."""
    if not np.ptp(block[:training], axis=0).any():  # as the motion of stills
        return np.zeros((len(block), 1))
    axes = PCA(min(COMPONENTS, training - 1, block.shape[1]), random_state=0).fit(block[:training])
    return np.asarray(axes.transform(block) / np.sqrt(axes.explained_variance_.sum()))


def _folds(patients: Sequence[str | None]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The penalty is chosen on real training patients that a fit has not seen, if the arm has any."""
    rows = np.arange(len(patients))
    real = np.flatnonzero([patient is not None for patient in patients])
    groups: list[Any] = [patient for patient in patients if patient is not None]
    if len(set(groups)) < 2:
        real, groups = rows, list(rows)
    folds = GroupKFold(min(FOLDS, len(set(groups)))).split(real, groups=groups)
    return [(np.setdiff1d(rows, real[left_out]), real[left_out]) for _, left_out in folds]


def _read(answer: Any, target: Target) -> float | list[float]:
    """A model's answer as a number, or as a score for each class."""
    try:
        if not target.has_classes:
            numbers = [float(answer)]
        else:
            scores = answer if isinstance(answer, Mapping) else {answer: 1}
            is_known = scores and set(scores) <= set(target.levels)
            numbers = [float(scores.get(level, 0)) if is_known else math.nan for level in target.levels]
    except (TypeError, ValueError):
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        wanted = "a finite number"
        if target.has_classes:
            wanted = (
                f"one of its values, such as {target.levels[0]!r}, or a mapping from them to probabilities"
            )
        raise ConfigError(f"For '{target.name}', `predictor`'s model must give {wanted}, not {answer!r}.")
    return numbers if target.has_classes else numbers[0]
