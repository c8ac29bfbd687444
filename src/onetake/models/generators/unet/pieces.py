"""Run a chain of layers on a part of the clip at a time.

On a CPU, a piece's activations stay in cache and the next piece reuses their memory, where a whole
clip's would come as new pages from the system. With gradients they are all kept anyway.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from onetake.models.tangent import dual

FRAMES, ROWS = 1, 2
TOKENS_PER_PIECE = 8192


def is_split(x: Tensor) -> bool:
    if not x.is_cpu or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    return x.shape[:-1].numel() > TOKENS_PER_PIECE


def in_pieces(function: Callable[..., Tensor], axis: int, *inputs: Tensor, overwrite: bool = False) -> Tensor:
    """function(*inputs), for a function that treats the slices along `axis` of (B, T, H, W, C) apart.

    With `overwrite`, the result may take the first input's memory: it has that shape, and nothing
    else reads that input.
    """
    x = inputs[0]
    if not is_split(x):
        return function(*inputs)

    length = x.shape[axis]
    step = max(1, TOKENS_PER_PIECE * length // x.shape[:-1].numel())
    wholes = [whole for whole in unpack_dual(x) if overwrite and whole is not None]
    for first in range(0, length, step):
        count = min(step, length - first)
        result = function(*(each.narrow(axis, first, count) for each in inputs))
        parts = [part for part in unpack_dual(result) if part is not None]
        wholes += [part.new_empty(*x.shape[:-1], part.shape[-1]) for part in parts[len(wholes) :]]
        for whole, part in zip(wholes, parts, strict=True):
            whole.narrow(axis, first, count).copy_(part)
    return dual(wholes[0], wholes[1] if len(wholes) > 1 else None)
