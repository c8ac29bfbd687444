"""The size of a network, known before any memory or time is spent on it."""

import threading
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)


class _TooLarge(BaseException):
    """No constructor's `except Exception` must swallow it."""


def count_parameters(build: Callable[[], object], most_tensors: int) -> int | None:
    """How many numbers `build` would allocate, or None as soon as it passes `most_tensors` tensors.

    It runs on the meta device. If it fails there, the count so far is given: the real build names the cause.
    """
    sizes: dict[tuple[nn.Module, str], int] = {}
    thread = threading.get_ident()

    def note(module: nn.Module, name: str, parameter: Tensor | None) -> None:
        if threading.get_ident() == thread and parameter is not None:
            sizes[module, name] = parameter.numel()
            if len(sizes) > most_tensors:
                raise _TooLarge

    hooks = [
        register_module_parameter_registration_hook(note),
        register_module_buffer_registration_hook(note),
    ]
    try:
        with torch.random.fork_rng(devices=[]), torch.device("meta"), suppress(Exception):
            build()
    except _TooLarge:
        return None
    finally:
        for hook in hooks:
            hook.remove()
    return sum(sizes.values())
