"""What the loop asks of the thing that it trains."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from onetake.config.schema import TrainSettings
from onetake.system.transfers import send
from onetake.training.learner import Learner

Batch = dict[str, Tensor]


class Task(Protocol):
    name: str
    memory_settings: str  # what to lower when memory runs out

    @property
    def settings(self) -> TrainSettings: ...

    def rows(self, step: int) -> int:
        """The size of this step's global batch."""

    def load(self, step: int, rows: range) -> Batch:
        """Those rows of it, with all their randomness, on the host. A pure function."""

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Each is (rows,). `objective` is minimised, and the others are logged."""

    def validate(self, network: nn.Module) -> dict[str, float]:
        """Held-out figures with `val_loss` among them, or nothing if there is no held-out clip.

        The best weights are chosen by `val_score` or, without one, `val_loss`. Lower is better. A task scales
        its `val_score` so that `SCORE_NOISE` is no real difference. Infinity rules these weights out.
        """

    def preview(self, network: nn.Module) -> tuple[np.ndarray, float | None] | None:
        """A clip to look at, and its rate."""

    def publish(self, network: nn.Module) -> None:
        """Store the network where users load it from."""


class Replayable(NamedTuple):
    """A batch for which `losses` reads nothing back from the device, so that a CUDA graph can hold it."""

    inputs: Batch  # `losses` gets these on the device
    on_host: Batch  # and these on the host. Other values need another graph
    choices: Hashable  # all else that decides what `losses` does


@runtime_checkable
class ReplayableTask(Protocol):
    def replayable(self, batch: Batch, progress: float) -> Replayable | None:
        """None if no pass of this task can be replayed."""


def to_device(batch: Batch, device: torch.device) -> Batch:
    return {name: send(each, device) for name, each in batch.items()}
