"""The convolutional block: a residual branch within frames, then one along time."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from onetake.models.generators.unet.design import Conditioning, Design
from onetake.models.generators.unet.layers import (
    ClipNorm,
    FrameConv,
    FrameNorm,
    TimeConv,
    TimeMixer,
    add_into,
)
from onetake.models.generators.unet.pieces import FRAMES, ROWS, in_pieces, is_split
from onetake.models.tangent import Linear, multiply_add, silu

Norm = Callable[[Tensor], Tensor]


class SpatialResidual(nn.Module):
    def __init__(self, design: Design, in_width: int, width: int, eps: float) -> None:
        super().__init__()
        self.norm1 = FrameNorm(design.groups(in_width), in_width, eps)
        self.conv1 = FrameConv(in_width, width, 3)
        self.time_emb_proj = Linear(design.step_width, width)
        self.norm2 = FrameNorm(design.groups(width), width, eps)
        self.conv2 = FrameConv(width, width, 3)
        self.conv_shortcut = FrameConv(in_width, width, 1) if in_width != width else nn.Identity()

    def forward(self, given: Conditioning, *parts: Tensor) -> Tensor:
        """The input is `parts`, joined on channels."""
        step = self.time_emb_proj(given.step).to(parts[0].dtype)[:, None, None, None]

        def layers(*parts: Tensor) -> Tensor:
            x = torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]
            hidden = add_into(self.conv1(silu(self.norm1(x))), step)
            return add_into(self.conv2(silu(self.norm2(hidden))), self.conv_shortcut(x))

        return in_pieces(layers, FRAMES, *parts)


class TemporalResidual(nn.Module):
    def __init__(self, design: Design, width: int, eps: float) -> None:
        super().__init__()
        self.norm1 = ClipNorm(design.groups(width), width, eps)
        self.conv1 = TimeConv(width)
        self.time_emb_proj = Linear(design.step_width, width)
        self.norm2 = ClipNorm(design.groups(width), width, eps)
        self.conv2 = TimeConv(width)

    def forward(self, given: Conditioning, fresh: Tensor, share: Tensor) -> Tensor:
        """`fresh` plus a share of the branch. Nothing else may read it."""
        step = self.time_emb_proj(given.step).to(fresh.dtype)[:, None, None, None]

        def first(norm: Norm, x: Tensor) -> Tensor:
            return add_into(self.conv1(silu(norm(x))), step)

        def second(norm: Norm, x: Tensor, hidden: Tensor) -> Tensor:
            return multiply_add(x, self.conv2(silu(norm(hidden))), share)

        is_plain = given.valid is None and all(unpack_dual(x).tangent is None for x in (fresh, step))
        if is_plain and fresh.dtype == torch.float32 and is_split(fresh):
            hidden = in_pieces(partial(first, self.norm1.fixed_to(fresh)), ROWS, fresh)
            return in_pieces(
                partial(second, self.norm2.fixed_to(hidden)), ROWS, fresh, hidden, overwrite=True
            )
        hidden = first(partial(self.norm1, valid=given.valid), fresh)
        return second(partial(self.norm2, valid=given.valid), fresh, hidden)


class ResidualBlock(nn.Module):
    def __init__(self, design: Design, in_width: int, width: int, eps: float) -> None:
        super().__init__()
        self.spatial_res_block = SpatialResidual(design, in_width, width, eps)
        self.temporal_res_block = TemporalResidual(design, width, eps)
        self.time_mixer = TimeMixer()

    def forward(self, given: Conditioning, *parts: Tensor) -> Tensor:
        x = self.spatial_res_block(given, *parts)
        # Blending x with x + branch is adding a share of the branch.
        return self.temporal_res_block(given, x, self.time_mixer(x))
