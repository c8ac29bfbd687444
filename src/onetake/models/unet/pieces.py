"""Run a chain of layers on a part of the clip at a time."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from onetake.models.tangent import dual

FRAMES, ROWS = 1, 2
TOKENS_PER_PIECE = 8192


def in_pieces(function: Callable[[Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """function(x), for a function that treats the slices along `axis` of (B, T, H, W, C) apart.

    On a CPU, a piece's activations stay in cache and the next piece reuses their memory, where a
    whole clip's would come as new pages from the system. With gradients they are all kept anyway.
    """
    length = x.shape[axis]
    step = max(1, TOKENS_PER_PIECE * length // x.shape[:-1].numel())
    if step >= length or not x.is_cpu or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return function(x)

    wholes: list[Tensor] = []
    for first in range(0, length, step):
        count = min(step, length - first)
        parts = [part for part in unpack_dual(function(x.narrow(axis, first, count))) if part is not None]
        wholes = wholes or [part.new_empty(*x.shape[:-1], part.shape[-1]) for part in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole.narrow(axis, first, count).copy_(part)
    return dual(wholes[0], wholes[1] if len(wholes) > 1 else None)
