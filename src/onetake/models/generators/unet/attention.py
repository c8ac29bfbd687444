"""The attention block: transformer layers within frames, each followed by one along time.

Norms, projections and feed-forward layers treat every token alike, so the temporal layers run in
the same layout as the spatial ones. Only attention itself takes another view of it.
"""

from functools import partial

import torch
from torch import Tensor, nn

from onetake.models.generators.unet.design import Conditioning, Design
from onetake.models.generators.unet.feed_forward import FeedForward
from onetake.models.generators.unet.layers import FrameNorm, LayerNorm, SinusoidEmbedding, TimeMixer, add_into
from onetake.models.generators.unet.pieces import FRAMES, ROWS, in_pieces
from onetake.models.tangent import Linear, add_constant, attention, multiply_add


class Projections(nn.Module):
    def __init__(self, width: int, source_width: int) -> None:
        super().__init__()
        self.to_q = Linear(width, width, bias=False)
        self.to_k = Linear(source_width, width, bias=False)
        self.to_v = Linear(source_width, width, bias=False)
        self.to_out = nn.Sequential(Linear(width, width))


class SelfAttention(Projections):
    def __init__(self, width: int, heads: int, along_time: bool) -> None:
        super().__init__(width, width)
        self.depth, self.along_time = width // heads, along_time

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        batch, frames, rows, columns, _ = x.shape
        # Along time, every position's heads count as heads of one sequence, so nothing is copied.
        sequences = (batch, frames) if self.along_time else (batch * frames, rows * columns)
        q, k, v = (
            project(x).view(*sequences, -1, self.depth).transpose(1, 2)
            for project in (self.to_q, self.to_k, self.to_v)
        )
        attended = attention(q, k, v, valid if self.along_time else None)
        return self.to_out(attended.transpose(1, 2).reshape(x.shape))


class TransformerLayer(nn.Module):
    def __init__(self, design: Design, width: int, heads: int, along_time: bool) -> None:
        super().__init__()
        self.along_time = along_time
        if along_time:
            self.norm_in, self.ff_in = LayerNorm(width), FeedForward(width)
        self.norm1, self.attn1 = LayerNorm(width), SelfAttention(width, heads, along_time)
        for name, module in design.cross_attention(width).items():
            self.add_module(name, module)
        self.norm3, self.ff = LayerNorm(width), FeedForward(width)

    def forward(self, x: Tensor, given: Conditioning) -> Tensor:
        if self.along_time:
            x = add_into(self.ff_in(self.norm_in(x)), x)
        x = add_into(self.attn1(self.norm1(x), given.valid), x)
        if given.context is not None:
            x = add_into(x, self.get_submodule("attn2")(given.context).to(x.dtype))
        return add_into(self.ff(self.norm3(x)), x)


class AttentionBlock(nn.Module):
    def __init__(self, design: Design, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.norm = FrameNorm(design.groups(width), width, eps=1e-6)
        self.proj_in = Linear(width, width)
        self.transformer_blocks = nn.ModuleList(
            TransformerLayer(design, width, heads, along_time=False) for _ in range(layers)
        )
        self.temporal_transformer_blocks = nn.ModuleList(
            TransformerLayer(design, width, heads, along_time=True) for _ in range(layers)
        )
        self.time_pos_embed = SinusoidEmbedding(width, width)
        self.time_mixer = TimeMixer()
        self.proj_out = Linear(width, width)

    def forward(self, given: Conditioning, x: Tensor) -> Tensor:
        frame_numbers = torch.arange(x.shape[1], device=x.device, dtype=given.step.dtype)
        position = self.time_pos_embed(frame_numbers).to(x.dtype)[:, None, None]
        share = self.time_mixer(x)

        def along_time(layer: nn.Module, hidden: Tensor) -> Tensor:
            change = layer(add_constant(hidden, position), given) - hidden
            return multiply_add(hidden, change, share)

        hidden = in_pieces(lambda x: self.proj_in(self.norm(x)), FRAMES, x)
        for spatial, temporal in zip(self.transformer_blocks, self.temporal_transformer_blocks, strict=True):
            hidden = in_pieces(partial(spatial, given=given), FRAMES, hidden, overwrite=True)
            hidden = in_pieces(partial(along_time, temporal), ROWS, hidden, overwrite=True)
        return add_into(in_pieces(self.proj_out, FRAMES, hidden, overwrite=True), x)
