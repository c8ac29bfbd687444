"""Forward-mode rules for linear layers, norms and sums."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.forward_ad import make_dual, unpack_dual

from onetake.models.kernels.products import product

_CONSTANT_TANGENTS = ContextVar("constant_tangents", default=False)


def with_constant_tangents(network: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The network, such that gradients reach its result but not that result's tangent.

    One pass then gives both, and keeps no more for the backward pass than a plain one does.
    """

    def call(*arguments: Any, **keywords: Any) -> Tensor:
        before = _CONSTANT_TANGENTS.set(True)
        try:
            return network(*arguments, **keywords)
        finally:
            _CONSTANT_TANGENTS.reset(before)

    return call


def tangents_need_gradients() -> bool:
    return torch.is_grad_enabled() and not _CONSTANT_TANGENTS.get()


def dual(value: Tensor, tangent: Tensor | None) -> Tensor:
    if tangent is None:
        return value
    return make_dual(value, (tangent if tangents_need_gradients() else tangent.detach()).to(value.dtype))


def linear_map(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function that is linear in `x`: its derivative is itself."""
    x, dx = unpack_dual(x)
    return dual(function(x), None if dx is None else function(dx))


def add_constant(x: Tensor, constant: Tensor) -> Tensor:
    x, dx = unpack_dual(x)
    return dual(x + constant, dx)


def compute_dtype(x: Tensor) -> torch.dtype:
    """The type that products with `x` run in: autocast's if it is on, or else that of `x`."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    dtype = compute_dtype(x)
    (x, dx), weight = unpack_dual(x), weight.to(dtype)
    value = product(x.to(dtype), weight, None if bias is None else bias.to(dtype))
    return dual(value, None if dx is None else product(dx.to(dtype), weight))


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1, dilation: int = 1) -> Tensor:
    """A 2-D convolution of (N, rows, columns, C), in the type of `x`, that keeps the size at stride 1."""
    x, dx = unpack_dual(x)
    weight = weight.to(x.dtype, memory_format=torch.channels_last)
    padding = (dilation * (weight.shape[2] // 2), dilation * (weight.shape[3] // 2))

    def apply(images: Tensor, bias: Tensor | None) -> Tensor:
        result = F.conv2d(images.permute(0, 3, 1, 2), weight, bias, stride, padding, dilation)
        return result.permute(0, 2, 3, 1)

    return dual(apply(x, None if bias is None else bias.to(x.dtype)), None if dx is None else apply(dx, None))


def silu(fresh: Tensor) -> Tensor:
    """Nothing else may read `fresh`: without gradients its memory is reused."""
    x, dx = unpack_dual(fresh)
    tangent = None if dx is None else torch.ops.aten.silu_backward(dx, x)
    return dual(F.silu(x, inplace=not torch.is_grad_enabled()), tangent)


def normalise(
    x: Tensor, eps: float = 1e-6, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """Layer norm over the last axis. Statistics are accumulated in fp32.

    Before the weight its Jacobian is symmetric, so the fused backward kernel also gives the tangent.
    """
    x, dx = unpack_dual(x)
    shape = x.shape[-1:]
    y, mean, inverse_std = torch.native_layer_norm(x, shape, weight, bias, eps)
    if dx is None:
        return y
    backward = torch.ops.aten.native_layer_norm_backward
    change = backward(dx, x, shape, mean, inverse_std, None, None, [True, False, False])[0]
    return dual(y, change if weight is None else change.mul_(weight))


def multiply_add(base: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """base + a b, where `a` has the result's shape."""
    (base, tangent), (a, da), (b, db) = unpack_dual(base), unpack_dual(a), unpack_dual(b)
    for change, other in ((da, b), (db, a)):
        if change is not None:
            tangent = change * other if tangent is None else torch.addcmul(tangent, change, other)
    value = torch.addcmul(base, a, b)
    return dual(value, None if tangent is None else tangent.expand_as(value))
