"""Layers with their own forward-mode rules.

MeanFlow needs the network's derivative along one direction. Torch's generic rules multiply by
the weights' zero tangent, and fused attention has no rule at all. Each function here is the
ordinary fused call on a plain tensor, and a short closed form on a dual one, so a network is
written once for both.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.forward_ad import make_dual, unpack_dual

SCORES_PER_BLOCK = {"cpu": 2**19}  # to stay in cache
SCORES_PER_BLOCK_ON_ACCELERATORS = 2**26  # to keep launches few


def dual(value: Tensor, tangent: Tensor | None) -> Tensor:
    return value if tangent is None else make_dual(value, tangent.to(value.dtype))


def linear_map(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function that is linear in `x`: its derivative is itself."""
    x, dx = unpack_dual(x)
    return dual(function(x), None if dx is None else function(dx))


def add_constant(x: Tensor, constant: Tensor) -> Tensor:
    x, dx = unpack_dual(x)
    return dual(x + constant, dx)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, dx = unpack_dual(x)
    return dual(F.linear(x, weight, bias), None if dx is None else F.linear(dx, weight))


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def normalise(x: Tensor, eps: float = 1e-6) -> Tensor:
    """Layer norm over the last axis, without weights. Statistics are accumulated in fp32.

    Its Jacobian is symmetric, so the fused backward kernel also gives the forward derivative.
    """
    x, dx = unpack_dual(x)
    shape = x.shape[-1:]
    y, mean, inverse_std = torch.native_layer_norm(x, shape, None, None, eps)
    if dx is None:
        return y
    backward = torch.ops.aten.native_layer_norm_backward
    return dual(y, backward(dx, x, shape, mean, inverse_std, None, None, [True, False, False])[0])


def multiply_add(base: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """base + a b, where `a` has the result's shape."""
    (base, tangent), (a, da), (b, db) = unpack_dual(base), unpack_dual(a), unpack_dual(b)
    for change, other in ((da, b), (db, a)):
        if change is not None:
            tangent = change * other if tangent is None else torch.addcmul(tangent, change, other)
    value = torch.addcmul(base, a, b)
    return dual(value, None if tangent is None else tangent.expand_as(value))


def attention(q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None = None) -> Tensor:
    """Softmax attention over (B, heads, N, D). `valid` is (B, N), true for keys that count.

    With P = softmax(S), S = q k' / sqrt(D) and O = P v:
        dO = (P * dS) v - rowsum(P * dS) O + P dv
    It is computed for a block of queries at a time, so memory is linear in N.
    """
    (q, dq), (k, dk), (v, dv) = unpack_dual(q), unpack_dual(k), unpack_dual(v)
    if dq is None and dk is None and dv is None:
        mask = None if valid is None else valid[:, None, None, :]
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)

    batch, heads, queries, depth = q.shape
    scale = depth**-0.5

    def joined(first: Tensor | None, second: Tensor | None, like: Tensor) -> Tensor:
        parts = [torch.zeros_like(like) if part is None else part for part in (first, second)]
        return torch.cat(parts, dim=-1).flatten(0, 1)

    # Side by side, dS = [q dq] [dk k]' and P [v dv] are one product each.
    q_dq, dk_k, v_dv = joined(q, dq, q) * scale, joined(dk, k, k), joined(v, dv, v)
    ignored = None if valid is None else ~valid.repeat_interleave(heads, dim=0)[:, None, :]
    scores_per_block = SCORES_PER_BLOCK.get(q.device.type, SCORES_PER_BLOCK_ON_ACCELERATORS)
    queries_per_block = max(1, scores_per_block // k.shape[2])
    heads_per_block = max(1, queries_per_block // queries)

    out = q_dq.new_empty(batch * heads, queries, v.shape[-1])
    d_out = torch.empty_like(out)
    for first_head in range(0, batch * heads, heads_per_block):
        group = slice(first_head, first_head + heads_per_block)
        keys, values = dk_k[group].mT, v_dv[group]
        for first_query in range(0, queries, queries_per_block):
            block = (group, slice(first_query, first_query + queries_per_block))
            scores = q_dq[block][..., :depth] @ keys[:, depth:]
            if ignored is not None:
                scores = scores.masked_fill_(ignored[group], -torch.inf)
            weights = scores.softmax(dim=-1)
            weighted_change = weights * (q_dq[block] @ keys)
            result, through_values = (weights @ values).chunk(2, dim=-1)
            through_weights = weighted_change @ values[..., : v.shape[-1]]
            out[block] = result
            d_out[block] = through_values + through_weights - weighted_change.sum(-1, keepdim=True) * result
    return dual(out.unflatten(0, (batch, heads)), d_out.unflatten(0, (batch, heads)))
