"""The size of a network, known before any memory or time is spent on it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.overrides import TorchFunctionMode

_ELEMENTWISE = {"normal_", "add", "sub", "mul", "div", "pow", "exp", "log", "sqrt", "sin", "cos"}


class _ShapesOnly(TorchFunctionMode):
    """On the meta device these common operations import torch's compiler, which doubles a command's start."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        if name in _ELEMENTWISE and len(tensors) == 1 and tensors[0].is_floating_point():
            return tensors[0]
        return torch.empty(args[0], args[-1], device="meta") if name == "eye" else func(*args, **kwargs)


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
        with torch.random.fork_rng(devices=[]), torch.device("meta"), _ShapesOnly(), suppress(Exception):
            build()
    except _TooLarge:
        return None
    finally:
        for hook in hooks:
            hook.remove()
    return sum(sizes.values())
