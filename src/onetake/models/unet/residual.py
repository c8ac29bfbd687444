"""The convolutional block: a residual branch within frames, then one along time."""

from torch import Tensor, nn

from onetake.models.tangent import Linear, multiply_add
from onetake.models.unet.design import Conditioning, Design
from onetake.models.unet.layers import ClipNorm, FrameConv, FrameNorm, TimeConv, TimeMixer, add_into, silu
from onetake.models.unet.pieces import FRAMES, in_pieces


class SpatialResidual(nn.Module):
    def __init__(self, design: Design, in_width: int, width: int, eps: float) -> None:
        super().__init__()
        self.norm1 = FrameNorm(design.groups(in_width), in_width, eps)
        self.conv1 = FrameConv(in_width, width, 3)
        self.time_emb_proj = Linear(design.step_width, width)
        self.norm2 = FrameNorm(design.groups(width), width, eps)
        self.conv2 = FrameConv(width, width, 3)
        self.conv_shortcut = FrameConv(in_width, width, 1) if in_width != width else nn.Identity()

    def forward(self, x: Tensor, given: Conditioning) -> Tensor:
        step = self.time_emb_proj(given.step).to(x.dtype)[:, None, None, None]

        def layers(x: Tensor) -> Tensor:
            hidden = add_into(self.conv1(silu(self.norm1(x))), step)
            return add_into(self.conv2(silu(self.norm2(hidden))), self.conv_shortcut(x))

        return in_pieces(layers, x, FRAMES)


class TemporalBranch(nn.Module):
    def __init__(self, design: Design, width: int, eps: float) -> None:
        super().__init__()
        self.norm1 = ClipNorm(design.groups(width), width, eps)
        self.conv1 = TimeConv(width)
        self.time_emb_proj = Linear(design.step_width, width)
        self.norm2 = ClipNorm(design.groups(width), width, eps)
        self.conv2 = TimeConv(width)

    def forward(self, x: Tensor, given: Conditioning) -> Tensor:
        step = self.time_emb_proj(given.step).to(x.dtype)[:, None, None, None]
        hidden = add_into(self.conv1(silu(self.norm1(x, given.valid))), step)
        return self.conv2(silu(self.norm2(hidden, given.valid)))


class ResidualBlock(nn.Module):
    def __init__(self, design: Design, in_width: int, width: int, eps: float) -> None:
        super().__init__()
        self.spatial_res_block = SpatialResidual(design, in_width, width, eps)
        self.temporal_res_block = TemporalBranch(design, width, eps)
        self.time_mixer = TimeMixer()

    def forward(self, x: Tensor, given: Conditioning) -> Tensor:
        x = self.spatial_res_block(x, given)
        # Blending x with x + branch is adding a share of the branch.
        return multiply_add(x, self.temporal_res_block(x, given), self.time_mixer(x))
