"""What learns the labels in a study: the small network, or the user's own model."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from onetake.data.labels import Labels
from onetake.errors import ConfigError
from onetake.evaluation.labels.metrics import Target
from onetake.evaluation.labels.network import as_input, train_reader

Predictor = Callable[[list[np.ndarray], list[Any], str], Callable[[np.ndarray], Any]]
"""predictor(clips, values, label) trains a new model, and returns its function from a clip to a value."""

Read = Callable[[np.ndarray], list[np.ndarray]]
"""From rows of the study's clips to each target's predictions."""


class Predictors:
    """Holds a study's clips, and trains new predictors on any rows of them."""

    def __init__(
        self, targets: Sequence[Target], frames: int, updates: int, seed: int, device: torch.device
    ) -> None:
        self.targets, self.frames, self.training = targets, frames, (updates, seed, device)
        self.inputs: list[torch.Tensor] = []
        self.pictures: list[np.ndarray] = []  # whole, for the user's model
        self.truth = np.empty((0, len(targets)))

    def add(self, clips: Iterable[np.ndarray], labels: Sequence[Labels], keep_pictures: bool) -> np.ndarray:
        """Returns their rows."""
        first = len(self.inputs)
        for clip in clips:
            self.inputs.append(as_input(clip, self.frames))
            self.pictures += [clip] * keep_pictures
        rows = [[target.encode(row.get(target.name)) for target in self.targets] for row in labels]
        self.truth = np.vstack([self.truth, *rows])
        return np.arange(first, len(self.inputs))

    def network(self, truth: np.ndarray, parts: Sequence[np.ndarray]) -> Read:
        classes = [target.classes for target in self.targets]
        return train_reader(self.inputs, truth, classes, parts, *self.training)

    def own(self, predictor: Predictor, truth: np.ndarray, parts: Sequence[np.ndarray]) -> Read:
        """It gets copies, so that a model which augments in place spoils no other arm."""
        rows, models = np.concatenate(parts), []
        for target, column in zip(self.targets, truth.T, strict=True):
            known = rows[np.isfinite(column[rows])]
            values = [target.decode(each) for each in column[known]]
            models.append(predictor([self.pictures[row].copy() for row in known], values, target.name))
            if not callable(models[-1]):
                raise ConfigError(f"`predictor` must return a function of one clip, not {models[-1]!r}.")

        def read_one(target: Target, model: Callable[[np.ndarray], Any], row: int) -> np.ndarray:
            found = target.prediction(answer := model(self.pictures[row].copy()), "predictor")
            if not np.isfinite(found).all() or (target.classes and not found.any()):
                wanted = f"one of {target.levels}, or their probabilities" if target.classes else "a number"
                raise ConfigError(f"For '{target.name}', `predictor` must give {wanted}, not {answer!r}.")
            return found

        pairs = list(zip(self.targets, models, strict=True))
        return lambda asked: [np.array([read_one(*pair, row) for row in asked]) for pair in pairs]
