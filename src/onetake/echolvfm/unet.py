"""EchoLVFM's U-Net as a backbone: Onetake's stages with its embeddings, padding and time direction."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.errors import ConfigError
from onetake.models.generators import InputShape, register_backbone
from onetake.models.generators.unet.attention import Projections
from onetake.models.generators.unet.design import MAX_GROUPS, Conditioning, Design
from onetake.models.generators.unet.layers import LayerNorm, SinusoidEmbedding
from onetake.models.generators.unet.network import UNetBody
from onetake.models.tangent import linear_map, silu


class ContextAttention(Projections):
    """Attention to a single token gives that token's value, whatever the query and the key."""

    def __init__(self, width: int) -> None:
        super().__init__(width, source_width=1)
        self.to_q.requires_grad_(False)
        self.to_k.requires_grad_(False)

    def forward(self, context: Tensor) -> Tensor:
        return self.to_out(self.to_v(context))[:, None, None, None]


class _Design(Design):
    def groups(self, width: int) -> int:
        return MAX_GROUPS

    def cross_attention(self, width: int) -> dict[str, nn.Module]:
        # norm2 fed only the queries. It is kept so that the weights load and save whole.
        return {"norm2": LayerNorm(width).requires_grad_(False), "attn2": ContextAttention(width)}


def from_noise_at_zero(network: Callable[[Tensor], Tensor], t: Tensor) -> Tensor:
    """The velocity at our t. EchoLVFM's linear flow has noise at t = 0, and predicts x - e."""
    return -network(1 - t)


@register_backbone
class EchoLVFMUNet(UNetBody):
    """`echolvfm` is the type of its flow. It sees padded frames, and reads one label, EF / 100.

    It is shown the observed latents without their flag and, with `valid_channel`, which frames are valid.
    """

    LABELS = ()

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
        echolvfm: Literal["mean", "linear"],
        valid_channel: bool = False,
    ) -> None:
        super().__init__()
        if list(categories) != [0]:
            raise ConfigError(
                "EchoLVFM's network takes exactly one condition, a number. "
                "Name one numeric column, or train a new U-Net."
            )
        self.shown_channels = observed_channels - 1
        design = _Design(step_width=4 * widths[0], width_unit=MAX_GROUPS)
        self.null_ehs = nn.Parameter(torch.zeros(1, 1))
        self.time_embedding = SinusoidEmbedding(widths[0], design.step_width)
        self.cond_t_embedding = SinusoidEmbedding(widths[0], design.step_width)
        self.cond_t_embedding.requires_grad_(echolvfm == "mean")
        self._add_stages(design, latent_channels + self.shown_channels + valid_channel, latent_channels)

    @classmethod
    def build(cls, settings: ModelSettings, flow: FlowSettings, shape: InputShape) -> Self:
        assert settings.unet is not None
        return cls(*shape, **settings.unet.model_dump())

    @classmethod
    def matches_settings(cls, settings: ModelSettings) -> bool:
        return bool(settings.unet and settings.unet.echolvfm)

    @classmethod
    def matches_stored(cls, config: Mapping[str, Any]) -> bool:
        return bool(config.get("echolvfm"))  # format 1 stored it under the class name VideoUNet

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
        if guidance is not None:
            raise ConfigError("EchoLVFM's network has no input for a guidance weight. Leave guidance at 1.")
        batch, _, *extent = z.shape
        if observed is None:
            observed = z.new_zeros(batch, self.shown_channels, *extent)
        parts = [z, observed[:, : self.shown_channels]]
        if self.config.valid_channel:
            real = z.new_ones(()) if valid is None else valid[:, None, :, None, None].to(z.dtype)
            parts.append(real.expand(batch, 1, *extent))
        x, context = torch.cat(parts, dim=1), torch.where(labels.isnan(), self.null_ehs, labels)
        if self.config.echolvfm == "linear":
            return from_noise_at_zero(lambda t: self.run(x, t, None, context), t)
        return self.run(x, t, h, context)

    def run(self, x: Tensor, t: Tensor, h: Tensor | None, context: Tensor) -> Tensor:
        """In EchoLVFM's own terms: x holds all input channels, and context is (B, 1)."""
        with torch.autocast(x.device.type, enabled=False):
            step = self.time_embedding(t)
            if h is not None:
                step = step + self.cond_t_embedding(h)
        height, width = x.shape[-2:]  # padded circularly to powers of two
        rows, columns = ((1 << (side - 1).bit_length()) - side for side in (height, width))
        top, left = rows // 2, columns // 2
        margins = (left, columns - left, top, rows - top, 0, 0)
        x = linear_map(lambda x: F.pad(x, margins, mode="circular"), x)
        out = self._run_stages(x, Conditioning(silu(step), context.to(step.dtype), None))
        return out[..., top : top + height, left : left + width].contiguous()
