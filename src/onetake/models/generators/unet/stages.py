"""The U-Net's stages: the blocks at one resolution, on the way down, at the bottom and on the way up."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from onetake.models.generators.unet.attention import AttentionBlock
from onetake.models.generators.unet.design import Design
from onetake.models.generators.unet.layers import FrameConv
from onetake.models.generators.unet.residual import ResidualBlock
from onetake.models.tangent import linear_map

RunBlock = Callable[..., Tensor]
"""run(block, *activations) applies a block with the pass's conditioning."""


@dataclass(frozen=True)
class Level:
    width: int
    heads: int
    transformer_layers: int


class UNetStage(nn.Module):
    """A residual block for each of `in_widths`. The first `attentions` are followed by an attention block."""

    def __init__(
        self, design: Design, level: Level, in_widths: Sequence[int], attentions: int, eps: float
    ) -> None:
        super().__init__()
        self.resnets = nn.ModuleList(ResidualBlock(design, width, level.width, eps) for width in in_widths)
        self.attentions = nn.ModuleList(
            AttentionBlock(design, level.width, level.heads, level.transformer_layers)
            for _ in range(attentions)
        )

    def layer(self, index: int, run: RunBlock, *parts: Tensor) -> Tensor:
        x = run(self.resnets[index], *parts)
        return run(self.attentions[index], x) if index < len(self.attentions) else x


# The norms' eps differs from stage to stage as it does in diffusers, whose weights depend on it.


class DownStage(UNetStage):
    def __init__(
        self, design: Design, level: Level, in_widths: Sequence[int], attends: bool, halves: bool
    ) -> None:
        super().__init__(design, level, in_widths, attends * len(in_widths), eps=1e-6 if attends else 1e-5)
        halving = [FrameConv(level.width, level.width, 3, stride=2)] if halves else []
        self.downsamplers = nn.ModuleList(nn.Sequential(OrderedDict(conv=each)) for each in halving)

    def forward(self, x: Tensor, run: RunBlock) -> list[Tensor]:
        """Every layer's output, for the way up."""
        outputs = []
        for index in range(len(self.resnets)):
            x = self.layer(index, run, x)
            outputs.append(x)
        return outputs + [downsample(x) for downsample in self.downsamplers]


class MiddleStage(UNetStage):
    def __init__(self, design: Design, level: Level) -> None:
        super().__init__(design, level, [level.width] * 2, attentions=1, eps=1e-5)

    def forward(self, x: Tensor, run: RunBlock) -> Tensor:
        return self.layer(1, run, self.layer(0, run, x))


class UpStage(UNetStage):
    def __init__(
        self, design: Design, level: Level, in_widths: Sequence[int], attends: bool, doubles: bool
    ) -> None:
        super().__init__(design, level, in_widths, attends * len(in_widths), eps=1e-6)
        self.upsamplers = nn.ModuleList([Upsample(level.width)] if doubles else [])

    def forward(
        self, x: Tensor, take_skip: Callable[[], Tensor], size: Sequence[int], run: RunBlock
    ) -> Tensor:
        """`size` is the next stage's (H, W)."""
        for index in range(len(self.resnets)):
            x = self.layer(index, run, x, take_skip())
        for upsample in self.upsamplers:
            x = upsample(x, size)
        return x


class Upsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = FrameConv(width, width, 3)

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        def doubled(x: Tensor) -> Tensor:
            repeated = x[:, :, :, None, :, None].expand(-1, -1, -1, 2, -1, 2, -1).flatten(4, 5).flatten(2, 3)
            # Halving rounds an odd side up. Cutting the excess off here means that no input needs padding.
            return repeated[:, :, : size[0], : size[1]].contiguous()

        return self.conv(linear_map(doubled, x))
