"""What the trainer needs to know of any network, tokenizer or generator."""

from itertools import chain
from typing import ClassVar

import torch
from diffusers import ConfigMixin, ModelMixin
from torch import nn


class Network(ModelMixin, ConfigMixin):
    """Each tuple names parts of the network, as `named_modules` does."""

    HIDDEN: ClassVar[tuple[str, ...]] = ()
    """Their matrices get Muon and weight decay. Neither suits embeddings or outputs."""
    ADAPTED: ClassVar[tuple[str, ...]] = ()
    """Their layers of the `ADAPTED_KINDS` get LoRA adapters."""
    ADAPTED_KINDS: ClassVar[tuple[type[nn.Module], ...]] = (nn.Linear,)
    LABELS: ClassVar[tuple[str, ...]] = ()
    """They embed the labels, and go on learning beside LoRA, since a label may be new."""
    MOMENTUM: ClassVar[float] = 0.95
    """Muon's."""
    TRAINED_APART: ClassVar[tuple[str, ...]] = ()
    """They have a stage of their own, so this network's checkpoints lack them."""
    THREAD_SAFE: ClassVar[bool] = False
    """A call keeps nothing on the network, so two may run at once."""
    REPLAYABLE: ClassVar[bool] = False
    """A call draws no random number and exchanges nothing with the host, so a CUDA graph can hold it."""

    @property
    def device(self) -> torch.device:
        """diffusers' own searches every module for offloading hooks, which takes as long as a small layer."""
        return next(chain(self.parameters(), self.buffers())).device


def lies_in(name: str, parts: tuple[str, ...]) -> bool:
    return f"{name}.".startswith(tuple(f"{part}." for part in parts))
