"""Attention and its forward-mode rule."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from onetake.models.tangent.rules import dual

SCORES_PER_BLOCK = {"cpu": 2**19}  # to stay in cache
SCORES_PER_BLOCK_ON_ACCELERATORS = 2**26  # to keep launches few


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
