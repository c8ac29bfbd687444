"""Attention and its forward-mode rule."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from onetake.models.tangent import long_attention
from onetake.models.tangent.rules import dual

SCORES_PER_BLOCK = {"cpu": 2**19}  # to stay in cache
SCORES_PER_BLOCK_ON_ACCELERATORS = 2**26  # to keep launches few
MAX_KEYS_UNFUSED = 128  # in bf16 on the CPU, the fused kernel is 2 to 5 times slower on sequences this short


def _plain_attention(q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None) -> Tensor:
    mask = None if valid is None else valid[:, None, None, :]
    if q.is_cpu and q.dtype == torch.bfloat16 and k.shape[2] <= MAX_KEYS_UNFUSED:
        scores = (q.contiguous() @ k.contiguous().mT) * q.shape[-1] ** -0.5
        return (scores if mask is None else scores.where(mask, -torch.inf)).softmax(dim=-1) @ v.contiguous()
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def attention(q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None = None) -> Tensor:
    """Softmax attention over (B, heads, N, D). `valid` is (B, N), true for keys that count.

    With P = softmax(S), S = q k' / sqrt(D) and O = P v:
        dO = (P * dS) v - rowsum(P * dS) O + P dv
    It is computed for a block of queries at a time, so memory is linear in N.
    """
    (q, dq), (k, dk), (v, dv) = unpack_dual(q), unpack_dual(k), unpack_dual(v)
    long = valid is None and long_attention.suits(q, k)
    if dq is None and dk is None and dv is None:
        return long_attention.Attention.apply(q, k, v) if long else _plain_attention(q, k, v, valid)

    dq, dk, dv = (torch.zeros_like(x) if dx is None else dx for x, dx in ((q, dq), (k, dk), (v, dv)))
    if long and not torch.is_grad_enabled():
        return dual(*long_attention.attention_with_tangent((q, k, v), (dq, dk, dv)))

    batch, heads, queries, depth = q.shape
    scale = depth**-0.5

    # Side by side, dS = [q dq] [dk k]' and P [v dv] are one product each.
    q_dq, dk_k, v_dv = (torch.cat(pair, dim=-1).flatten(0, 1) for pair in ((q, dq), (dk, k), (v, dv)))
    q_dq = q_dq * scale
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
