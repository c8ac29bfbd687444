"""Copies to a device that do not wait for it.

A plain copy waits until a GPU has done all its queued work, and the GPU then idles while more is queued.
"""

from typing import Any

import torch
from torch import Tensor

# Never emptied, since a recorded CUDA graph goes on reading the same memory. A model has only a few.
_ON_CUDA: dict[object, Tensor] = {}


def send(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Only CUDA is known to take such copies safely. On Apple's GPUs they can arrive corrupt."""
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda")


def constant(values: Any, like: Tensor) -> Tensor:
    """As `like.new_tensor(values)`, for values that stay the same from call to call. Do not change it."""
    if not like.is_cuda or torch.compiler.is_compiling():
        return like.new_tensor(values)
    host = torch.tensor(values, dtype=torch.float64)
    key = (host.numpy().tobytes(), host.shape, like.dtype, like.device)
    if key not in _ON_CUDA:
        with torch.inference_mode(False):
            _ON_CUDA[key] = host.to(like.device, like.dtype)
    return _ON_CUDA[key]
