"""A transformer over patches of latents, which predicts the clean latent and adds grain."""

from collections.abc import Sequence
from functools import partial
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
    POSITION_FEATURES,
    ConditionEmbedding,
    StepEmbedding,
    position_features,
)
from onetake.models.generators.observed import ObservedLayout
from onetake.models.retired.grain import add_grain
from onetake.models.retired.observed import interpolate
from onetake.models.tangent import Linear, add_constant, attention, linear_map, multiply_add, normalise


class PatchBlock(nn.Module):
    """Attention and a feed-forward layer, each shifted, scaled and gated by the step and the labels.

    First, each patch gets a projection of the mean over time at its position. Frames must agree on
    the static background, and attention alone is slow to learn that.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # One projection serves all blocks, and each adds its own offset: scales start at 1.
        self.modulation_offset = nn.Parameter(
            torch.tensor([0.0, 1.0, 0.3]).repeat_interleave(width).repeat(2)
        )
        self.from_still = Linear(width, width, bias=False)
        self.qkv = Linear(width, 3 * width)
        self.attention_out = Linear(width, width)
        self.expand = Linear(width, 4 * width)
        self.contract = Linear(4 * width, width)

    def forward(self, x: Tensor, modulation: Tensor, frame_weights: Tensor, valid: Tensor | None) -> Tensor:
        """x: (B, T x patches, width). frame_weights: (B, 1, T), each frame's part in the mean over time."""
        frames = x.unflatten(1, (frame_weights.shape[-1], -1))
        x = (frames + self.from_still(mean_over_time(frames, frame_weights))).flatten(1, 2)

        modulation = add_constant(modulation, self.modulation_offset).to(x.dtype)
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = modulation[:, None].chunk(6, dim=-1)

        qkv = self.qkv(multiply_add(shift, normalise(x), scale))
        q, k, v = (part.transpose(1, 2) for part in qkv.unflatten(-1, (3, self.heads, -1)).unbind(2))
        attended = attention(q, k, v, valid).transpose(1, 2).flatten(2)
        x = multiply_add(x, self.attention_out(attended), gate)

        hidden = self.expand(multiply_add(mlp_shift, normalise(x), mlp_scale))
        return multiply_add(x, self.contract(F.gelu(hidden)), mlp_gate)


def mean_over_time(frames: Tensor, frame_weights: Tensor) -> Tensor:
    """(B, T, patches, width) to (B, 1, patches, width)."""
    return linear_map(lambda each: (frame_weights @ each.flatten(2)).view_as(each[:, :1]), frames)


def to_patches(x: Tensor, patch: int) -> Tensor:
    x = F.pad(x, (0, -x.shape[-1] % patch, 0, -x.shape[-2] % patch))
    return rearrange(x, "b c t (h p) (w q) -> b (t h w) (p q c)", p=patch, q=patch)


def from_patches(patches: Tensor, patch: int, height: int, width: int) -> Tensor:
    sides = {"h": -(-height // patch), "w": -(-width // patch), "p": patch, "q": patch}
    return rearrange(patches, "b (t h w) (p q c) -> b c t (h p) (w q)", **sides)[..., :height, :width]


@register_backbone
class VideoTransformer(Backbone):
    """Takes any frame count and aspect ratio. Padded frames are invisible to the others."""

    NAME = "transformer"
    HIDDEN = ("blocks", "patch_in", "observed_in", "position")
    ADAPTED = ("blocks",)
    RETIRED = REPLAYABLE = True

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
        self.position = nn.Sequential(Linear(POSITION_FEATURES, width), nn.SiLU(), Linear(width, width))
        self.condition = ConditionEmbedding(categories, width)
        self.step = StepEmbedding(width)
        self.modulation = Linear(width, 6 * width)
        self.blocks = nn.ModuleList(PatchBlock(width, heads) for _ in range(depth))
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
        has_grain = bool(settings.retired.get("grain")) and flow.output == "clean"
        return cls(*shape, width, depth, heads, settings.retired.get("patch", 4), has_grain)

    def settings(self) -> dict[str, Any]:
        sizes = {name: self.config[name] for name in ("width", "depth")}
        return sizes | {"retired": {name: int(self.config[name]) for name in ("grain", "patch")}}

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
            context = self.position(position_features(frames, rows, columns, z.device))[None]
            estimate, flags = (None, None) if observed is None else interpolate(self.layout, observed, valid)

        patched = partial(to_patches, patch=self.patch)
        x = self.patch_in(linear_map(patched, z))
        if estimate is not None and flags is not None:
            context = context + self.observed_in(patched(torch.cat([estimate, flags], dim=1)))
        x = add_constant(x, context.to(x.dtype))

        frame_weights = (z.new_ones(len(z), frames) if valid is None else valid.float())[:, None]
        frame_weights = frame_weights / frame_weights.sum(-1, keepdim=True)
        valid_tokens = None if valid is None else valid.repeat_interleave(rows * columns, dim=1)
        given = (self.modulation(step), frame_weights.to(x.dtype), valid_tokens)
        is_recomputed = self.recompute_activations and torch.is_grad_enabled()
        for block in self.blocks:
            x = checkpoint(block, x, *given, use_reentrant=False) if is_recomputed else block(x, *given)

        shift, scale = self.out_modulation(step)[:, None].chunk(2, dim=-1)
        x = multiply_add(shift, normalise(x), scale)
        patches = self.patch_out(x).float()
        if estimate is not None:
            is_shown = estimate.flatten(1).any(1)[:, None, None]
            trust = linear_map(lambda each: each.float() * is_shown, self.trust(x))
            patches = multiply_add(patches, add_constant(-patches, patched(estimate)), trust)
        out = from_patches(patches, self.patch, height, width)
        if self.grain_spread is None:
            return out
        # Not from z or t: the closed form needs a spread that is constant along the flow.
        logits = self.grain_spread(normalise(context[:, : rows * columns] + condition[:, None])).float()
        return add_grain(out, z, t, h, from_patches(logits, self.patch, height, width), frame_weights)
