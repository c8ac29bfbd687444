"""Attention over long sequences on the CPU, one head and one block of queries at a time.

Torch's fused kernel leaves its products to MKL. oneDNN also applies the exponential as it writes the scores.
With S = q k' / sqrt(D), E is exp(S) times any constant per row, n = rowsum(E), and O = E v / n.
Memory is linear in the number of tokens.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from onetake.models.kernels.products import onednn_is_faster, onednn_product

MIN_SCORES_PER_THREAD = 2**17  # in one head; below this, the loop costs more than it saves
SCORES_PER_THREAD = 2**20  # in one block

# oneDNN fuses no exponential, but sigmoid(s) is exp(s) to fp32's precision for s < -17. Centred
# keys give every row of scores a mean of zero, and SHIFT moves that mean well into this range.
SHIFT = -55.0
LARGEST_EXACT = math.exp(-17)


def suits(q: Tensor, k: Tensor) -> bool:
    return (
        onednn_is_faster(q)
        and q.dtype in (torch.float32, torch.bfloat16)
        and q.shape[2] * k.shape[2] >= MIN_SCORES_PER_THREAD * torch.get_num_threads()
    )


def _keys(k: Tensor) -> Tensor:
    """Centred and scaled, with one rounding. Taking one vector from all keys leaves the softmax as it is."""
    scale = k.shape[-1] ** -0.5
    return torch.add(k.mean(2, keepdim=True) * -scale, k, alpha=scale)


def _heads(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """From (B, heads, N, D) to each head's (N, D)."""
    for rows in zip(*tensors, strict=True):
        yield from zip(*rows, strict=True)


def _weights(q: Tensor, keys: Tensor, shift: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For each block of queries: its place, E and n."""
    count = max(1, SCORES_PER_THREAD * torch.get_num_threads() // len(keys))
    for first in range(0, len(q), count):
        block = slice(first, first + count)
        weights = onednn_product(q[block], keys, shift, "sigmoid")
        total = weights.sum(-1, keepdim=True)
        if total.max().item() > LARGEST_EXACT:  # a score stands too far above its row's mean
            weights = onednn_product(q[block], keys).softmax(-1)
            total = weights.sum(-1, keepdim=True)
        yield block, weights, total


def _shift(k: Tensor) -> Tensor:
    return k.new_full(k.shape[2:3], SHIFT)


class Attention(torch.autograd.Function):
    """O, and dO as a constant if the three tangents are given. q, k and v have one depth.

    With g = dL/dO / n: dL/dS = E * (g v' - rowsum(g * O)).
    """

    @staticmethod
    def forward(
        queries: Tensor, keys: Tensor, values: Tensor, *tangents: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        if tangents:
            return _with_tangent((queries, keys, values), tangents)
        result, shift = torch.empty_like(queries), _shift(keys)
        for q, k, v, out in _heads(queries, _keys(keys), values, result):
            for block, weights, total in _weights(q, k, shift):
                torch.div(onednn_product(weights, v.contiguous().T), total, out=out[block])
        return result, None

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor | None]) -> None:
        result, tangent = output
        ctx.save_for_backward(*inputs[:3], result)
        if tangent is not None:
            ctx.mark_non_differentiable(tangent)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
        queries, keys, values, result = ctx.saved_tensors
        by_queries, shift = torch.empty_like(queries), _shift(keys)
        # Sums over the blocks, each (D, N) for a head: as a second factor, E then needs no transposing.
        by_keys, by_values = torch.zeros(2, *keys.mT.shape, dtype=torch.float32, device=keys.device)
        known = (queries, _keys(keys).contiguous(), values, result, gradient)
        for q, k, v, out, by_out, by_q, by_k, by_v in _heads(*known, by_queries, by_keys, by_values):
            for block, weights, total in _weights(q, k, shift):
                g = by_out[block] / total
                by_scores = onednn_product(g, v).sub_((g * out[block]).sum(-1, keepdim=True)).mul_(weights)
                by_q[block] = onednn_product(by_scores, k.T)
                by_k.add_(onednn_product(q[block].T, by_scores.T), alpha=k.shape[1] ** -0.5)
                by_v.add_(onednn_product(g.T, weights.T))
        return by_queries, by_keys.mT, by_values.mT, *[None] * len(ctx.needs_input_grad[3:])


def _with_tangent(qkv: Sequence[Tensor], tangents: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """O, and dO = ((E * dS) v - rowsum(E * dS) O + E dv) / n."""
    (queries, keys, values), (d_queries, d_keys, d_values) = qkv, tangents
    keys, shift = _keys(keys), _shift(keys)
    result, d_result = torch.empty_like(queries), torch.empty_like(queries)
    heads = _heads(queries, keys, values, d_queries, _keys(d_keys), d_values, result, d_result)
    for q, k, v, dq, dk, dv, out, d_out in heads:
        # Side by side, dS = [q dq] [dk k]' and E [v dv] are one product each.
        q_dq, dk_k, v_dv = (torch.cat(pair, dim=1) for pair in ((q, dq), (dk, k), (v, dv)))
        for block, weights, total in _weights(q, k, shift):
            weighted_change = onednn_product(q_dq[block], dk_k).mul_(weights)
            out[block], through_values = onednn_product(weights, v_dv.T).div_(total).chunk(2, dim=1)
            through_weights = onednn_product(weighted_change, v.contiguous().T)
            through_weights.addcmul_(weighted_change.sum(-1, keepdim=True), out[block], value=-1)
            d_out[block] = through_values.addcdiv(through_weights, total)
    return result, d_result
