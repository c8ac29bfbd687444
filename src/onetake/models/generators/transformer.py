"""A transformer over all patches of a latent clip."""

from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from einops import rearrange
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.models.generators.backbone import Backbone, InputShape, register_backbone
from onetake.models.generators.embeddings import (
    ConditionEmbedding,
    StepEmbedding,
    log_spaced,
    sinusoidal_embedding,
)
from onetake.models.generators.grain import add_grain
from onetake.models.generators.observed import ObservedLayout
from onetake.models.tangent import Linear, add_constant, attention, linear_map, multiply_add, normalise

POSITION_FREQUENCIES = 16


class Block(nn.Module):
    """Attention and a feed-forward layer, each shifted, scaled and gated by the step and the labels.

    First, each patch gets a projection of the mean over time at its position. Frames must agree on
    the static background, and attention alone is slow to learn that.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # One projection serves all blocks, and each adds its own offset: scales start at 1.
        self.modulation_offset = nn.Parameter(
            torch.tensor([0.0, 1.0, 0.1]).repeat_interleave(width).repeat(2)
        )
        self.from_still = Linear(width, width, bias=False)
        self.qkv = Linear(width, 3 * width)
        self.attention_out = Linear(width, width)
        self.expand = Linear(width, 4 * width)
        self.contract = Linear(4 * width, width)

    def forward(self, x: Tensor, modulation: Tensor, frame_weights: Tensor, valid: Tensor | None) -> Tensor:
        """x: (B, T x patches, width). frame_weights: (B, 1, T), each frame's part in the mean over time."""
        frames = x.unflatten(1, (frame_weights.shape[-1], -1))
        still = linear_map(lambda each: (frame_weights @ each.flatten(2)).view_as(each[:, :1]), frames)
        x = (frames + self.from_still(still)).flatten(1, 2)

        modulation = add_constant(modulation, self.modulation_offset).to(x.dtype)
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = modulation[:, None].chunk(6, dim=-1)

        qkv = self.qkv(multiply_add(shift, normalise(x), scale))
        q, k, v = (part.transpose(1, 2) for part in qkv.unflatten(-1, (3, self.heads, -1)).unbind(2))
        attended = attention(q, k, v, valid).transpose(1, 2).flatten(2)
        x = multiply_add(x, self.attention_out(attended), gate)

        hidden = self.expand(multiply_add(mlp_shift, normalise(x), mlp_scale))
        return multiply_add(x, self.contract(F.gelu(hidden)), mlp_gate)


@register_backbone
class VideoTransformer(Backbone):
    """Takes any frame count and aspect ratio. Padded frames are invisible to the others."""

    NAME = "transformer"
    HIDDEN = ("blocks", "patch_in", "observed_in", "position")
    ADAPTED = ("blocks",)
    REPLAYABLE = True

    @register_to_config
    def __init__(
        self,
        latent_channels: int,
        observed_channels: int,
        categories: Sequence[int],
        width: int,
        depth: int,
        heads: int,
        patch: int,
        grain: bool,
    ) -> None:
        super().__init__()
        self.patch = patch
        self.layout = ObservedLayout.of_channels(latent_channels, observed_channels)
        self.patch_in = Linear(latent_channels * patch**2, width)
        self.observed_in = Linear((latent_channels + self.layout.flag_channels) * patch**2, width, bias=False)
        self.position = nn.Sequential(
            Linear(6 * POSITION_FREQUENCIES, width), nn.SiLU(), Linear(width, width)
        )
        self.condition = ConditionEmbedding(categories, width)
        self.step = StepEmbedding(width)
        self.modulation = Linear(width, 6 * width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.out_modulation = Linear(width, 2 * width)
        self.patch_out = Linear(width, latent_channels * patch**2)
        self.trust = Linear(width, latent_channels * patch**2)  # weight of the interpolated observed frames
        self.grain_spread = Linear(width, 2 * latent_channels * patch**2) if grain else None
        for layer in (self.modulation, self.out_modulation, self.patch_out, self.trust):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        nn.init.constant_(self.trust.bias, 0.5)
        nn.init.ones_(self.out_modulation.bias[width:])
        nn.init.normal_(self.position.get_parameter("0.weight"), std=0.3)

    @classmethod
    def build(cls, settings: ModelSettings, flow: FlowSettings, shape: InputShape) -> Self:
        width = settings.width
        heads = width // (64 if width >= 256 and width % 64 == 0 else 32)
        depth = settings.depth or max(2, round(width / 46))
        return cls(*shape, width, depth, heads, settings.patch, settings.grain and flow.output == "clean")

    def settings(self) -> dict[str, Any]:
        return {name: self.config[name] for name in ("width", "depth", "patch", "grain")}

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
        frames, height, width = z.shape[2:]
        rows, columns = -(-height // self.patch), -(-width // self.patch)
        with torch.autocast(z.device.type, enabled=False):
            condition = self.condition(labels, guidance)
            step = self.step(t, h, condition)
            context = self.position(_position_features(frames, rows, columns, z.device))[None]
            estimate, flags = (None, None) if observed is None else self.layout.interpolate(observed, valid)

        x = self.patch_in(linear_map(self._to_patches, z))
        if estimate is not None and flags is not None:
            context = context + self.observed_in(self._to_patches(torch.cat([estimate, flags], dim=1)))
        x = add_constant(x, context.to(x.dtype))
        valid_tokens = None if valid is None else valid.repeat_interleave(rows * columns, dim=1)

        frame_weights = (z.new_ones(len(z), frames) if valid is None else valid.float())[:, None]
        frame_weights = frame_weights / frame_weights.sum(-1, keepdim=True)
        modulation = self.modulation(step)
        for block in self.blocks:
            if self.recompute_activations and torch.is_grad_enabled():
                x = checkpoint(
                    block, x, modulation, frame_weights.to(x.dtype), valid_tokens, use_reentrant=False
                )
            else:
                x = block(x, modulation, frame_weights.to(x.dtype), valid_tokens)

        shift, scale = self.out_modulation(step)[:, None].chunk(2, dim=-1)
        x = multiply_add(shift, normalise(x), scale)
        patches = self.patch_out(x).float()
        if estimate is not None:
            is_shown = estimate.flatten(1).any(1)[:, None, None]
            trust = linear_map(lambda each: each.float() * is_shown, self.trust(x))
            patches = multiply_add(patches, add_constant(-patches, self._to_patches(estimate)), trust)
        out = self._from_patches(patches, height, width)
        if self.grain_spread is None:
            return out
        # Not from z or t: the closed form needs a spread that is constant along the flow.
        logits = self.grain_spread(normalise(context[:, : rows * columns] + condition[:, None])).float()
        return add_grain(out, z, t, h, self._from_patches(logits, height, width), frame_weights)

    def _from_patches(self, patches: Tensor, height: int, width: int) -> Tensor:
        sides = {
            "h": -(-height // self.patch),
            "w": -(-width // self.patch),
            "p": self.patch,
            "q": self.patch,
        }
        return rearrange(patches, "b (t h w) (p q c) -> b c t (h p) (w q)", **sides)[..., :height, :width]

    def _to_patches(self, x: Tensor) -> Tensor:
        x = F.pad(x, (0, -x.shape[-1] % self.patch, 0, -x.shape[-2] % self.patch))
        return rearrange(x, "b c t (h p) (w q) -> b (t h w) (p q c)", p=self.patch, q=self.patch)


def _position_features(frames: int, rows: int, columns: int, device: torch.device) -> Tensor:
    """(tokens, 6 F). Space counts from the centre, and time from the start, so padding moves nothing."""
    axes = [
        torch.arange(frames, device=device, dtype=torch.float32),
        torch.arange(rows, device=device) - (rows - 1) / 2,
        torch.arange(columns, device=device) - (columns - 1) / 2,
    ]
    return sinusoidal_embedding(
        torch.cartesian_prod(*axes), log_spaced(0.05, 3, POSITION_FREQUENCIES, device)
    ).flatten(1)
