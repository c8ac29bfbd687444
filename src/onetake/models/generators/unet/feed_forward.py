"""The gated feed-forward layer: (value * gelu(gate)) W', where value and gate are linear in x.

Its hidden activations are twelve times the size of x. They are made for a block of tokens at a
time, which stays in cache, and made again in the backward pass: on a CPU that costs no more than
fetching fresh memory to keep them in.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.function import once_differentiable

from onetake.models.kernels.products import product
from onetake.models.tangent import Linear, dual
from onetake.models.tangent.rules import tangents_need_gradients

EXPANSION = 4
TOKENS_PER_BLOCK = {"cpu": 1024}
TOKENS_PER_BLOCK_ON_ACCELERATORS = 2**16


def _blocks(tokens: Tensor) -> tuple[Tensor, ...]:
    return tokens.split(TOKENS_PER_BLOCK.get(tokens.device.type, TOKENS_PER_BLOCK_ON_ACCELERATORS))


def _gated(value: Tensor, gate: Tensor) -> Tensor:
    (value, d_value), (gate, d_gate) = unpack_dual(value), unpack_dual(gate)
    opening = F.gelu(gate)
    if d_value is None or d_gate is None:
        return value * opening
    through_gate = torch.ops.aten.gelu_backward(d_gate, gate)
    return dual(value * opening, torch.addcmul(d_value * opening, through_gate, value))


def _expanded(tokens: Tensor, *weights: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each block's value and gate."""
    to_value, value_bias, to_gate, gate_bias = weights[:4]
    return ((product(x, to_value, value_bias), product(x, to_gate, gate_bias)) for x in _blocks(tokens))


def _feed_forward(tokens: Tensor, *weights: Tensor) -> Tensor:
    gated = (value.mul_(torch.ops.aten.gelu_(gate)) for value, gate in _expanded(tokens, *weights))
    return torch.cat([product(hidden, *weights[4:]) for hidden in gated])


def _with_tangent(tokens: Tensor, d_tokens: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    to_value, _, to_gate, _, to_out, out_bias = weights
    results, tangents = [], []
    for (value, gate), dx in zip(_expanded(tokens, *weights), _blocks(d_tokens), strict=True):
        d_hidden = _times_gelu_slope(product(dx, to_gate).mul_(value), gate)
        opening = torch.ops.aten.gelu_(gate)
        tangents.append(product(d_hidden.addcmul_(product(dx, to_value), opening), to_out))
        results.append(product(value.mul_(opening), to_out, out_bias))
    return torch.cat(results), torch.cat(tangents)


def _times_gelu_slope(fresh: Tensor, gate: Tensor) -> Tensor:
    return torch.ops.aten.gelu_backward.grad_input(fresh, gate, grad_input=fresh)


class _RecomputedFeedForward(torch.autograd.Function):
    """The result, and its tangent as a constant if the tokens have one."""

    @staticmethod
    def forward(tokens: Tensor, d_tokens: Tensor | None, *weights: Tensor) -> tuple[Tensor, Tensor | None]:
        if d_tokens is None:
            return _feed_forward(tokens, *weights), None
        return _with_tangent(tokens, d_tokens, *weights)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor | None]) -> None:
        ctx.save_for_backward(inputs[0], *inputs[2:])
        if output[1] is not None:
            ctx.mark_non_differentiable(output[1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
        tokens, *weights = ctx.saved_tensors
        to_value, _, to_gate, _, to_out, _ = weights
        exact = torch.promote_types(tokens.dtype, torch.float32)
        totals, by_tokens = [torch.zeros_like(weight, dtype=exact) for weight in weights], []
        blocks = zip(
            _blocks(tokens), _expanded(tokens, *weights), _blocks(gradient.contiguous()), strict=True
        )
        for x, (value, gate), by_out in blocks:
            by_hidden = by_out @ to_out
            by_gate = _times_gelu_slope(by_hidden * value, gate)
            opening = torch.ops.aten.gelu_(gate)
            by_value, hidden = by_hidden.mul_(opening), value.mul_(opening)
            by_tokens.append((by_value @ to_value).addmm_(by_gate, to_gate))
            for index, (by_result, source) in enumerate([(by_value, x), (by_gate, x), (by_out, hidden)]):
                totals[2 * index] += by_result.T @ source
                totals[2 * index + 1] += by_result.sum(0)
        return torch.cat(by_tokens), None, *totals


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # The nesting gives diffusers' parameter names, net.0.proj and net.2.
        expand = nn.ModuleDict({"proj": Linear(width, 2 * EXPANSION * width)})
        self.net = nn.ModuleDict({"0": expand, "2": Linear(EXPANSION * width, width)})

    def forward(self, x: Tensor) -> Tensor:
        expand, contract = self.net.get_submodule("0.proj"), self.net["2"]
        tokens, d_tokens = unpack_dual(x.flatten(0, -2))
        # An adapter that wraps a layer has to be called, and a compiler does its own fusing.
        if (
            not (isinstance(expand, Linear) and isinstance(contract, Linear))
            or torch.compiler.is_compiling()
            or (d_tokens is not None and tangents_need_gradients())
        ):
            return contract(_gated(*expand(x).chunk(2, dim=-1)))

        to_value, to_gate = expand.weight.to(x.dtype).chunk(2)
        value_bias, gate_bias = expand.bias.to(x.dtype).chunk(2)
        to_out, out_bias = contract.weight.to(x.dtype), contract.bias.to(x.dtype)
        weights = (to_value, value_bias, to_gate, gate_bias, to_out, out_bias)
        return dual(*_RecomputedFeedForward.apply(tokens, d_tokens, *weights)).view_as(x)
