"""The U-Net as a whole."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.utils.checkpoint import checkpoint

from onetake.config.schema import FlowSettings, ModelSettings, UNetSettings
from onetake.errors import ConfigError
from onetake.models.generators.backbone import Backbone, InputShape, register_backbone
from onetake.models.generators.embeddings import ConditionEmbedding, StepEmbedding
from onetake.models.generators.unet.design import Conditioning, Design
from onetake.models.generators.unet.layers import FrameConv, FrameNorm
from onetake.models.generators.unet.pieces import FRAMES, in_pieces
from onetake.models.generators.unet.stages import DownStage, Level, MiddleStage, UpStage
from onetake.models.tangent import linear_map, silu, with_constant_tangents
from onetake.models.tangent.rules import compute_dtype

LEVELS = ("widths", "heads", "transformer_layers", "down_attention", "up_attention", "layers_per_block")


class UNetBody(Backbone):
    """The stages of a spatio-temporal U-Net. A subclass embeds the conditions, and joins the inputs."""

    NAME = "unet"
    HIDDEN = ADAPTED = ("down_blocks", "mid_block", "up_blocks")

    def settings(self) -> dict[str, Any]:
        return {
            "unet": {name: self.config[name] for name in UNetSettings.model_fields if name in self.config}
        }

    def joint_pass(self, call: Callable[..., Tensor]) -> Callable[..., Tensor] | None:
        # Recomputed activations would lack their tangent.
        return None if self.recompute_activations else with_constant_tangents(call)

    def _add_stages(self, design: Design, in_channels: int, out_channels: int) -> None:
        widths, heads, layers, down_attention, up_attention, layers_per_block = map(self.config.get, LEVELS)
        _check_levels(widths, heads, layers, down_attention, up_attention, design.width_unit)
        self.conv_in = FrameConv(in_channels, widths[0], 3)
        levels = [Level(*sizes) for sizes in zip(widths, heads, layers, strict=True)]
        skips = [widths[0]]
        self.down_blocks = nn.ModuleList()
        for level, attends in zip(levels, down_attention, strict=True):
            halves = level is not levels[-1]
            in_widths = [skips[-1]] + [level.width] * (layers_per_block - 1)
            self.down_blocks.append(DownStage(design, level, in_widths, attends, halves))
            skips += [level.width] * (layers_per_block + halves)
        self.mid_block = MiddleStage(design, levels[-1])
        self.up_blocks = nn.ModuleList()
        below = widths[-1]
        for level, attends in zip(reversed(levels), up_attention, strict=True):
            in_widths = [width + skips.pop() for width in [below] + [level.width] * layers_per_block]
            self.up_blocks.append(UpStage(design, level, in_widths, attends, level is not levels[0]))
            below = level.width
        self.conv_norm_out = FrameNorm(design.groups(widths[0]), widths[0], eps=1e-5)
        self.conv_out = FrameConv(widths[0], out_channels, 3)

    def _run_stages(self, x: Tensor, given: Conditioning) -> Tensor:
        def run(block: nn.Module, *parts: Tensor) -> Tensor:
            # A tangent would be gone by the time of the second run.
            is_plain = unpack_dual(parts[0]).tangent is None
            if self.recompute_activations and torch.is_grad_enabled() and is_plain:
                return checkpoint(block, given, *parts, use_reentrant=False)
            return block(given, *parts)

        dtype = compute_dtype(self.conv_in.weight)
        with torch.autocast(x.device.type, enabled=False):
            x = linear_map(lambda x: x.permute(0, 2, 3, 4, 1).to(dtype).contiguous(), x)
            skips, sizes = [self.conv_in(x)], [x.shape[2:4]]
            for down in self.down_blocks:
                sizes.append(skips[-1].shape[2:4])
                skips += down(skips[-1], run)
            x = self.mid_block(skips[-1], run)
            for up, size in zip(self.up_blocks, reversed(sizes[:-1]), strict=True):
                x = up(x, skips.pop, size, run)
            out = in_pieces(lambda x: self.conv_out(silu(self.conv_norm_out(x))), FRAMES, x)
        return out.permute(0, 4, 1, 2, 3).to(given.step.dtype).contiguous()


@register_backbone
class VideoUNet(UNetBody):
    """Takes any frame count and aspect ratio. The arguments from `widths` on are those of `UNetSettings`."""

    @register_to_config
    def __init__(
        self,
        latent_channels: int,
        observed_channels: int,
        categories: Sequence[int],
        widths: Sequence[int],
        heads: Sequence[int],
        transformer_layers: Sequence[int],
        down_attention: Sequence[bool],
        up_attention: Sequence[bool],
        layers_per_block: int,
    ) -> None:
        super().__init__()
        design = Design(step_width=4 * widths[0] if widths else 4)
        self.condition = ConditionEmbedding(categories, design.step_width)
        self.step = StepEmbedding(design.step_width)
        self._add_stages(design, latent_channels + observed_channels, latent_channels)
        for parameter in self.conv_out.parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def build(cls, settings: ModelSettings, flow: FlowSettings, shape: InputShape) -> Self:
        return cls(*shape, **(settings.unet or _unet_levels(settings.width)).model_dump(include=set(LEVELS)))

    def forward(
        self,
        z: Tensor,
        t: Tensor,
        h: Tensor,
        *,
        labels: Tensor,
        observed: Tensor | None = None,
        valid: Tensor | None = None,
        guidance: Tensor | None = None,
    ) -> Tensor:
        if observed is None:
            observed = z.new_zeros(len(z), self.config.observed_channels, *z.shape[2:])
        x = torch.cat([z, observed], dim=1)
        with torch.autocast(z.device.type, enabled=False):
            step = self.step(t, h, self.condition(labels, guidance))
        if valid is not None:
            # Masks multiply, and zero times a NaN in the padding would not be zero.
            x = linear_map(lambda x: x.where(valid[:, None, :, None, None], 0), x)
        return self._run_stages(x, Conditioning(step, None, valid))


def _unet_levels(width: int) -> UNetSettings:
    """Two levels up to a width of 256 and four above, with about as many weights as the transformer."""
    if width <= 256:
        widths, layers, down = [width // 2, width], [1, 1], [True, False]
    else:
        fine = round(width / 160) * 32
        widths, layers, down = [fine, fine, 2 * fine, 2 * fine], [1, 1, 2, 2], [True] * 4
    return UNetSettings(
        widths=widths,
        heads=[each // 32 if each % 32 == 0 else 1 for each in widths],
        transformer_layers=layers,
        down_attention=down,
        up_attention=[False] * (len(widths) - 1) + [True],
        layers_per_block=1 if width < 128 else 2,
    )


def _check_levels(
    widths: Sequence[int],
    heads: Sequence[int],
    transformer_layers: Sequence[int],
    down_attention: Sequence[bool],
    up_attention: Sequence[bool],
    unit: int,
) -> None:
    counts = [len(values) for values in (widths, heads, transformer_layers, down_attention, up_attention)]
    if len(set(counts)) != 1 or not widths:
        raise ConfigError(
            "The U-Net's widths, heads, transformer_layers, down_attention and up_attention need one entry "
            f"for each level, but have {counts} entries."
        )
    for width, count in zip(widths, heads, strict=True):
        if min(width, count) < 1 or width % unit or width % count:
            raise ConfigError(
                f"A U-Net width of {width} does not fit. Choose a multiple of {unit} and of {count} heads."
            )
