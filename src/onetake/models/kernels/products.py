"""Matrix products, through the faster of the CPU's two libraries.

Torch gives fp32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which
torch also ships, is twice as fast there. Its product has no gradient, so one is written here.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
IS_INTEL = "Intel" in str(torch.cpu.get_capabilities().get("cpu_name"))
# Below these, calling oneDNN costs more than it saves. In bf16 it saves only by fusing.
MIN_MULTIPLICATIONS = {torch.float32: 2**22, torch.bfloat16: 2**26}


def compute_dtype(x: Tensor) -> torch.dtype:
    """The type that products with `x` run in: autocast's if it is on, or else that of `x`."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def mkl_is_slow() -> bool:
    return HAS_ONEDNN and not IS_INTEL


def onednn_serves(x: Tensor) -> bool:
    return (
        HAS_ONEDNN and x.is_cpu and not torch.compiler.is_compiling() and bool(torch.backends.mkldnn.enabled)
    )


def onednn_is_faster(x: Tensor, weight: Tensor) -> bool:
    return (
        (mkl_is_slow() or x.dtype == torch.bfloat16)
        and onednn_serves(x)
        and x.numel() * len(weight) >= MIN_MULTIPLICATIONS.get(x.dtype, torch.inf)
    )


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    """x weight' + bias, and `then` "gelu" or "sigmoid" of it before it is rounded. Records no gradient."""
    if not weight.is_mkldnn and not weight.T.is_contiguous():
        weight = weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, then, [], "none")


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x weight' + bias, for where no gradient is recorded."""
    return onednn_product(x, weight, bias) if onednn_is_faster(x, weight) else F.linear(x, weight, bias)


def weight_gradient(by_result: Tensor, x: Tensor) -> Tensor:
    """by_result' x, for (N, out) and (N, in). oneDNN copies its first factor, so that is the narrower."""
    if x.dtype != torch.float32:  # torch's own product then goes to oneDNN, and copies neither
        return by_result.T @ x
    if onednn_is_faster(x, by_result.T) and x.shape[1] < by_result.shape[1]:
        return product(x.T, by_result.T).T
    return product(by_result.T, x.T)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return product(x, weight, bias)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        rows = gradient.reshape(-1, len(weight))
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad
        return (
            product(rows, weight.T).view(x.shape) if wants_x else None,
            weight_gradient(rows, x.reshape(len(rows), -1)) if wants_weight else None,
            rows.sum(0) if wants_bias else None,
        )


def differentiable_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x weight' + bias."""
    if not torch.is_grad_enabled():
        return product(x, weight, bias)
    if x.dtype == torch.float32 and onednn_is_faster(x, weight):
        return _Product.apply(x, weight, bias)
    return F.linear(x, weight, bias)  # in bf16 this reaches oneDNN too, and its backward pass is quicker
