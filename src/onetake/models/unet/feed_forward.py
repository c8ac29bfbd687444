"""The gated feed-forward layer: (value * gelu(gate)) W', where value and gate are linear in x.

Its hidden activations are twelve times the size of x. They are made for a block of tokens at a
time, which stays in cache, and made again in the backward pass: on a CPU that costs no more than
fetching fresh memory to keep them in.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.function import once_differentiable

from onetake.models.tangent import Linear, dual, linear
from onetake.models.tangent.products import onednn_is_faster, onednn_product, product, weight_gradient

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


def _feed_forward(tokens: Tensor, *weights: Tensor) -> Tensor:
    to_value, value_bias, to_gate, gate_bias, to_out, out_bias = weights
    blocks = _blocks(tokens)
    if unpack_dual(tokens).tangent is None and onednn_is_faster(tokens, to_value):
        if len(blocks) > 1:  # oneDNN would put the weights in its own order for every block
            pack = torch.ops.mkldnn._reorder_linear_weight
            to_value, to_gate, to_out = (pack(weight, len(blocks[0])) for weight in weights[::2])
        times = torch.ops.mkldnn._linear_pointwise.binary
        gated = (
            times(x, onednn_product(x, to_gate, gate_bias, "gelu"), to_value, value_bias, "mul")
            for x in blocks
        )
        return torch.cat([onednn_product(hidden, to_out, out_bias) for hidden in gated])
    gated = (_gated(linear(x, to_value, value_bias), linear(x, to_gate, gate_bias)) for x in blocks)
    return torch.cat([linear(hidden, to_out, out_bias) for hidden in gated])


class _RecomputedFeedForward(torch.autograd.Function):
    @staticmethod
    def forward(tokens: Tensor, *weights: Tensor) -> Tensor:
        return _feed_forward(tokens, *weights)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        tokens, *weights = ctx.saved_tensors
        to_value, value_bias, to_gate, gate_bias, to_out, _ = weights
        exact = torch.promote_types(tokens.dtype, torch.float32)
        totals, by_tokens = [torch.zeros_like(weight, dtype=exact) for weight in weights], []
        for x, by_out in zip(_blocks(tokens), _blocks(gradient.contiguous()), strict=True):
            value, gate = product(x, to_value, value_bias), product(x, to_gate, gate_bias)
            opening, by_hidden = F.gelu(gate), product(by_out, to_out.T)
            by_gate = torch.ops.aten.gelu_backward(by_hidden * value, gate)
            by_value, hidden = by_hidden.mul_(opening), value.mul_(opening)
            by_tokens.append(product(by_value, to_value.T).add_(product(by_gate, to_gate.T)))
            for index, (by_result, source) in enumerate([(by_value, x), (by_gate, x), (by_out, hidden)]):
                totals[2 * index] += weight_gradient(by_result, source)
                totals[2 * index + 1] += by_result.sum(0)
        return torch.cat(by_tokens), *totals


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # The nesting gives diffusers' parameter names, net.0.proj and net.2.
        expand = nn.ModuleDict({"proj": Linear(width, 2 * EXPANSION * width)})
        self.net = nn.ModuleDict({"0": expand, "2": Linear(EXPANSION * width, width)})

    def forward(self, x: Tensor) -> Tensor:
        expand, contract = self.net.get_submodule("0.proj"), self.net["2"]
        # An adapter that wraps a layer has to be called, and a compiler does its own fusing.
        if not (isinstance(expand, Linear) and isinstance(contract, Linear)) or torch.compiler.is_compiling():
            return contract(_gated(*expand(x).chunk(2, dim=-1)))

        to_value, to_gate = expand.weight.to(x.dtype).chunk(2)
        value_bias, gate_bias = expand.bias.to(x.dtype).chunk(2)
        to_out, out_bias = contract.weight.to(x.dtype), contract.bias.to(x.dtype)
        recompute = torch.is_grad_enabled() and unpack_dual(x).tangent is None
        run = _RecomputedFeedForward.apply if recompute else _feed_forward
        return run(x.flatten(0, -2), to_value, value_bias, to_gate, gate_bias, to_out, out_bias).view_as(x)
