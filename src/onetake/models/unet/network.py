"""The U-Net as a whole: its inputs, and the quirks of EchoLVFM's."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.utils.checkpoint import checkpoint

from onetake.errors import ConfigError
from onetake.models.embeddings import ConditionEmbedding, StepEmbedding
from onetake.models.tangent import linear_map
from onetake.models.tangent.products import compute_dtype
from onetake.models.unet.design import GROUPS, MIN_GROUP_WIDTH, Conditioning, Design
from onetake.models.unet.layers import FrameConv, FrameNorm, SinusoidEmbedding, silu
from onetake.models.unet.pieces import FRAMES, in_pieces
from onetake.models.unet.stages import DownStage, Level, MiddleStage, UpStage


class VideoUNet(ModelMixin, ConfigMixin):
    """Takes any frame count and aspect ratio. Padded frames are invisible to the others.

    `widths`, `heads`, `transformer_layers` and `down_attention` run from the finest level to the
    coarsest, and `up_attention` from the coarsest back.

    `echolvfm` builds EchoLVFM's network for its flow of that type. It sees padded frames, pads the
    picture circularly, and reads one label, EF / 100. It is shown the observed latents without
    their mask and, with `valid_channel`, which frames are valid.
    """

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
        echolvfm: Literal["mean", "linear"] | None = None,
        valid_channel: bool = False,
    ) -> None:
        super().__init__()
        _check_levels(widths, heads, transformer_layers, down_attention, up_attention, bool(echolvfm))
        self.recompute_activations = False
        self.echolvfm, self.valid_channel = echolvfm, valid_channel
        self.shown_channels = observed_channels - 1 if echolvfm else observed_channels
        first = widths[0]
        design = Design(step_width=4 * first, imported=bool(echolvfm))

        if echolvfm:
            if list(categories) != [0]:
                raise ConfigError(
                    "EchoLVFM's network takes exactly one condition, a number. "
                    "Name one numeric column, or train a new U-Net."
                )
            self.null_ehs = nn.Parameter(torch.zeros(1, 1))
            self.time_embedding = SinusoidEmbedding(first, design.step_width)
            self.cond_t_embedding = SinusoidEmbedding(first, design.step_width)
            self.cond_t_embedding.requires_grad_(echolvfm == "mean")
        else:
            self.condition = ConditionEmbedding(categories, design.step_width)
            self.step = StepEmbedding(design.step_width)

        self.conv_in = FrameConv(latent_channels + self.shown_channels + valid_channel, first, 3)
        levels = [Level(*sizes) for sizes in zip(widths, heads, transformer_layers, strict=True)]
        skips = [first]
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
        self.conv_norm_out = FrameNorm(design.groups(first), first, eps=1e-5)
        self.conv_out = FrameConv(first, latent_channels, 3)
        if not echolvfm:
            for parameter in self.conv_out.parameters():
                nn.init.zeros_(parameter)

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
        """z: (B, C, T, H, W), as is the fp32 result. t, h, guidance: (B,). labels: (B, L), NaN if unknown.

        observed: (B, observed_channels, T, H, W), zero where nothing is observed. valid: (B, T).
        """
        x = self._join(z, observed, valid)
        if not self.echolvfm:
            with torch.autocast(z.device.type, enabled=False):
                step = self.step(t, h, self.condition(labels, guidance))
            if valid is not None:
                # Masks multiply, and zero times a NaN in the padding would not be zero.
                x = linear_map(lambda x: x.where(valid[:, None, :, None, None], 0), x)
            return self._run_stages(x, Conditioning(step, None, valid))

        if guidance is not None:
            raise ConfigError("EchoLVFM's network has no input for a guidance weight. Leave guidance at 1.")
        context = torch.where(labels.isnan(), self.null_ehs, labels)
        if self.echolvfm == "linear":  # its time runs from noise to data
            return -self.run_imported(x, 1 - t, None, context)
        return self.run_imported(x, t, h, context)

    def run_imported(self, x: Tensor, t: Tensor, h: Tensor | None, context: Tensor) -> Tensor:
        """EchoLVFM's network in its own terms. x holds all input channels, and context is (B, 1)."""
        with torch.autocast(x.device.type, enabled=False):
            step = self.time_embedding(t)
            if h is not None:
                step = step + self.cond_t_embedding(h)
        height, width = x.shape[-2:]
        rows, columns = ((1 << (side - 1).bit_length()) - side for side in (height, width))
        top, left = rows // 2, columns // 2
        margins = (left, columns - left, top, rows - top, 0, 0)
        x = linear_map(lambda x: F.pad(x, margins, mode="circular"), x)
        out = self._run_stages(x, Conditioning(silu(step), context.to(step.dtype), None))
        return out[..., top : top + height, left : left + width].contiguous()

    def _join(self, z: Tensor, observed: Tensor | None, valid: Tensor | None) -> Tensor:
        batch, _, *extent = z.shape
        if observed is None:
            observed = z.new_zeros(batch, self.shown_channels, *extent)
        parts = [z, observed[:, : self.shown_channels]]
        if self.valid_channel:
            real = z.new_ones(()) if valid is None else valid[:, None, :, None, None].to(z.dtype)
            parts.append(real.expand(batch, 1, *extent))
        return torch.cat(parts, dim=1)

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


def _check_levels(
    widths: Sequence[int],
    heads: Sequence[int],
    transformer_layers: Sequence[int],
    down_attention: Sequence[bool],
    up_attention: Sequence[bool],
    imported: bool,
) -> None:
    counts = [len(values) for values in (widths, heads, transformer_layers, down_attention, up_attention)]
    if len(set(counts)) != 1 or not widths:
        raise ConfigError(
            "The U-Net's widths, heads, transformer_layers, down_attention and up_attention need one entry "
            f"for each level, but have {counts} entries."
        )
    unit = GROUPS if imported else MIN_GROUP_WIDTH
    for width, count in zip(widths, heads, strict=True):
        if min(width, count) < 1 or width % unit or width % count:
            raise ConfigError(
                f"A U-Net width of {width} does not fit. Choose a multiple of {unit} and of {count} heads."
            )
