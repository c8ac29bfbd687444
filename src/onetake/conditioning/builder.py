"""The one builder of a backbone's inputs, for training and sampling alike."""

import inspect
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from onetake.conditioning.condition import Condition, Example, Request, Values
from onetake.conditioning.masks import Masks
from onetake.conditioning.observed import ObservedFrames
from onetake.errors import ConfigError, known_names
from onetake.models.generators.observed import ObservedLayout

LABELS, VALID, SKETCH = "labels", "valid", "sketch"
UNLABELLED_SHARE = 0.5  # of the rows in which another condition implies the labels


def shows_layout(values: Values, layout: ObservedLayout) -> Tensor:
    """(B,): the rows that are shown a frame or a mask. A sketch could contradict those, so they get none."""
    shown = layout.shown(values[ObservedFrames.NAME]).flatten(1).any(1)
    return shown | Masks.are_given(values[Masks.NAME]) if Masks.NAME in values else shown


class InputBuilder:
    """First each condition encodes its own value. Then `inputs` turns the values into keywords."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.conditions = {condition.NAME: condition for condition in conditions}
        self._in_labels = [each.NAME for each in conditions if each.label_columns or each.NAME == LABELS]

    @property
    def label_columns(self) -> dict[str, int]:
        return {
            name: count for each in self.conditions.values() for name, count in each.label_columns.items()
        }

    def check_taken_by(self, network: nn.Module) -> None:
        taken = inspect.signature(network.forward).parameters
        for name in self.conditions:
            if name not in taken and name not in self._in_labels:
                raise ConfigError(
                    f"The backbone {type(network).__name__} has no input '{name}'. "
                    "Choose another model.type, or take it out of model.conditions."
                )

    def of_example(self, example: Example, rng: np.random.Generator) -> dict[str, Tensor]:
        values: dict[str, Tensor] = {}
        for name, condition in self.conditions.items():
            values[name] = condition.of_example(example, values, rng)
        is_implied = any(each.implies_labels(values[name]) for name, each in self.conditions.items())
        if is_implied and example.label_dropout and rng.random() < UNLABELLED_SHARE:
            values[LABELS] = torch.full_like(values[LABELS], torch.nan)
        return values

    def of_request(self, request: Request) -> dict[str, Tensor]:
        for name in request.given:
            if name not in self.conditions:
                raise ConfigError(f"This model takes no '{name}'. {known_names(name, self.conditions)}")
        values: dict[str, Tensor] = {}
        for name, condition in self.conditions.items():
            values[name] = condition.of_request(request, values)
        return values

    def collate(self, rows: Sequence[Values], latent_frames: Sequence[int]) -> dict[str, Tensor]:
        """Pad to the longest row. Without padding there is no `valid`, since unmasked kernels are faster."""
        longest = max(latent_frames)
        values = {
            name: torch.stack([condition.padded(row[name], longest) for row in rows])
            for name, condition in self.conditions.items()
        }
        if min(latent_frames) < longest:
            values[VALID] = torch.arange(longest) < torch.tensor(latent_frames)[:, None]
        return values

    def inputs(self, values: Values) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The backbone's keywords, and what replaces some of them in an unconditional row."""
        dropped = {name: each.dropped(values[name]) for name, each in self.conditions.items()}
        replaced = {name: value for name, value in dropped.items() if value is not None}
        unconditional = self._joined({**values, **replaced})
        return self._joined(values), {k: v for k, v in unconditional.items() if k in replaced}

    def _joined(self, values: Values) -> dict[str, Tensor]:
        apart = {name: value for name, value in values.items() if name not in self._in_labels}
        return apart | {LABELS: torch.cat([values[name] for name in self._in_labels], dim=1)}
