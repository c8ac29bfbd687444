"""Attention and its forward-mode rule."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from onetake.models.kernels import long_attention
from onetake.models.tangent.rules import dual, tangents_need_gradients

SCORES_PER_THREAD = 2**18  # to stay in cache
SCORES_PER_BLOCK_ON_ACCELERATORS = 2**26  # to keep launches few
MOST_HEADS = 65_535  # that a CUDA kernel takes. Along time, the U-Net counts every position as a head
MAX_KEYS_UNFUSED = 128  # in bf16 on the CPU, the fused kernel is 2 to 5 times slower on sequences this short


def _plain_attention(q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None) -> Tensor:
    if q.shape[1] > MOST_HEADS:
        parts = [slice(first, first + MOST_HEADS) for first in range(0, q.shape[1], MOST_HEADS)]
        return torch.cat([_plain_attention(q[:, i], k[:, i], v[:, i], valid) for i in parts], dim=1)
    mask = None if valid is None else valid[:, None, None, :]
    if q.is_cpu and q.dtype == torch.bfloat16 and k.shape[2] <= MAX_KEYS_UNFUSED:
        scores = (q.contiguous() @ k.contiguous().mT) * q.shape[-1] ** -0.5
        return (scores if mask is None else scores.where(mask, -torch.inf)).softmax(dim=-1) @ v.contiguous()
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def _tangent(
    qkv: Sequence[Tensor], tangents: Sequence[Tensor], result: Tensor, valid: Tensor | None
) -> Tensor:
    """With P = softmax(S), S = q k' / sqrt(D) and O = P v: dO = (P * dS) v - rowsum(P * dS) O + P dv.

    It is computed for a block of queries at a time, so memory is linear in N.
    """
    (q, k, v), (dq, dk, dv) = qkv, tangents
    batch, heads, queries, depth = q.shape
    # Side by side, dS = [q dq] [dk k]' is one product.
    q_dq, dk_k = (torch.cat(pair, dim=-1).flatten(0, 1) for pair in ((q, dq), (dk, k)))
    q_dq = q_dq.mul_(depth**-0.5)
    v, dv, out = (each.flatten(0, 1) for each in (v, dv, result))
    hidden = q.new_zeros(batch, 1, 1)
    if valid is not None:
        hidden = hidden.where(valid[:, None], -torch.inf)
    hidden = hidden.repeat_interleave(heads, dim=0)

    # Each thread gets whole heads: products this narrow split badly between threads.
    workers, scores = (
        (torch.get_num_threads(), SCORES_PER_THREAD) if q.is_cpu else (1, SCORES_PER_BLOCK_ON_ACCELERATORS)
    )
    queries_per_block = max(1, scores // k.shape[2])
    heads_per_block = workers * max(1, queries_per_block // queries)
    d_out = out.new_empty(out.shape)
    for first_head in range(0, batch * heads, heads_per_block):
        group = slice(first_head, first_head + heads_per_block)
        keys = dk_k[group].mT
        for first_query in range(0, queries, queries_per_block):
            block = (group, slice(first_query, first_query + queries_per_block))
            weights = torch.bmm(q_dq[block][..., :depth], keys[:, depth:])
            weights = (weights if valid is None else weights.add_(hidden[group])).softmax(-1, q.dtype)
            change = torch.bmm(q_dq[block], keys).mul_(weights)
            through_both = torch.baddbmm(torch.bmm(weights, dv[group]), change, v[group])
            d_out[block] = through_both.addcmul_(change.sum(-1, keepdim=True), out[block], value=-1)
    return d_out.unflatten(0, (batch, heads))


def attention(q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None = None) -> Tensor:
    """Softmax attention over (B, heads, N, D). `valid` is (B, N), true for keys that count."""
    (q, dq), (k, dk), (v, dv) = unpack_dual(q), unpack_dual(k), unpack_dual(v)
    long = valid is None and long_attention.suits(q, k)
    if dq is None and dk is None and dv is None:
        return long_attention.Attention.apply(q, k, v)[0] if long else _plain_attention(q, k, v, valid)

    tangents = [torch.zeros_like(x) if dx is None else dx for x, dx in ((q, dq), (k, dk), (v, dv))]
    if long and not tangents_need_gradients():
        return dual(*long_attention.Attention.apply(q, k, v, *tangents))
    result = _plain_attention(q, k, v, valid)
    with torch.set_grad_enabled(tangents_need_gradients()):
        tangent = _tangent((q, k, v), tangents, result, valid)
    return dual(result, tangent)
