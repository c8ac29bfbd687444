"""What an objective is given: a network, data with its conditions, and the random draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from onetake.system.transfers import send

Network = Callable[..., Tensor]
"""network(z, t, h, **conditions), of z's shape. t and h are (B,), and each condition has a row per clip."""

Conditions = Mapping[str, Tensor]


@dataclass(frozen=True)
class FlowBatch:
    x: Tensor  # (B, ...)
    conditions: Conditions = field(default_factory=dict)
    unlabelled: Conditions = field(default_factory=dict)  # what stands in for a dropped condition
    loss_mask: Tensor | None = None  # boolean, broadcast to x: the elements that enter the loss


@dataclass(frozen=True)
class Draws:
    """All the randomness of one step. Made on the host, so that picking rows never waits for a device."""

    noise: Tensor
    t: Tensor
    h: Tensor
    dropped: Tensor  # true for rows trained without labels
    guidance: Tensor | None
    interval_rows: Tensor  # indices of the rows with h > 0. It may also hold the last few of the others

    @classmethod
    def of(
        cls,
        noise: Tensor,
        t: Tensor,
        h: Tensor,
        dropped: Tensor | None = None,
        guidance: Tensor | None = None,
        interval_rows: Tensor | None = None,
    ) -> "Draws":
        dropped = torch.zeros_like(t, dtype=torch.bool) if dropped is None else dropped
        return cls(
            noise, t, h, dropped, guidance, h.nonzero()[:, 0] if interval_rows is None else interval_rows
        )

    def to(self, device: torch.device) -> "Draws":
        return replace(self, **{k: send(v, device) for k, v in vars(self).items() if v is not None})


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """(B,) shaped to broadcast over `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def take_rows(conditions: Conditions, rows: Tensor) -> Conditions:
    return {name: value[rows] for name, value in conditions.items()}


def drop_labels(conditions: Conditions, unlabelled: Conditions, dropped: Tensor) -> Conditions:
    replaced = {
        name: torch.where(per_row(dropped, conditions[name]), stand_in, conditions[name])
        for name, stand_in in unlabelled.items()
    }
    return {**conditions, **replaced}
