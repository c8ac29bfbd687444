"""What the trainer needs to know of any network, tokenizer or generator."""

from typing import ClassVar

import torch
from diffusers import ConfigMixin, ModelMixin

SMALL_CLIP = 2**21  # pixels over all frames


class Network(ModelMixin, ConfigMixin):
    """Each tuple names parts of the network, as `named_modules` does."""

    HIDDEN: ClassVar[tuple[str, ...]] = ()
    """Their matrices get Muon and weight decay. Neither suits embeddings or outputs."""
    ADAPTED: ClassVar[tuple[str, ...]] = ()
    """Their linear layers get LoRA adapters."""
    FITTED: ClassVar[tuple[str, ...]] = ()
    """They start from a closed-form fit, which the full learning rate would undo."""
    LABELS: ClassVar[tuple[str, ...]] = ()
    """They embed the labels, and go on learning beside LoRA, since a label may be new."""
    THREAD_SAFE: ClassVar[bool] = False
    """A call keeps nothing on the network, so two may run at once."""


def clips_at_once(device: torch.device, pixels: int, *networks: object) -> int:
    """Threads for `prefetch`. A small clip's operations leave a processor idle between them, which a
    second clip fills. Each is computed as it would be alone, so no result changes.
    """
    is_safe = all(getattr(each, "THREAD_SAFE", False) for each in networks if each is not None)
    return 2 * (is_safe and device.type == "cpu" and torch.get_num_threads() > 1 and pixels <= SMALL_CLIP)


def lies_in(name: str, parts: tuple[str, ...]) -> bool:
    return f"{name}.".startswith(tuple(f"{part}." for part in parts))
