"""The transformer without a Gaussian, which predicts the clean latent and adds grain."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.models.generators.backbone import Backbone, InputShape, register_backbone
from onetake.models.generators.embeddings import ConditionEmbedding, StepEmbedding
from onetake.models.generators.observed import ObservedLayout
from onetake.models.generators.transformer import (
    POSITION_FREQUENCIES,
    Block,
    from_patches,
    position_features,
    through_blocks,
    to_patches,
)
from onetake.models.retired.grain import add_grain
from onetake.models.retired.observed import interpolate
from onetake.models.tangent import Linear, add_constant, linear_map, multiply_add, normalise


@register_backbone
class VideoTransformer(Backbone):
    """Takes any frame count and aspect ratio. Padded frames are invisible to the others."""

    NAME = "plain_transformer"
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
        self.position = nn.Sequential(
            Linear(6 * POSITION_FREQUENCIES, width), nn.SiLU(), Linear(width, width)
        )
        self.condition = ConditionEmbedding(categories, width)
        self.step = StepEmbedding(width)
        self.modulation = Linear(width, 6 * width)
        self.blocks = nn.ModuleList(Block(width, heads, 4, F.gelu, 1e-6) for _ in range(depth))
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
        return cls(*shape, width, depth, heads, settings.patch, has_grain)

    def settings(self) -> dict[str, Any]:
        sizes = {name: self.config[name] for name in ("width", "depth", "patch")}
        return sizes | {"retired": {"grain": self.config.grain}}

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
        x = through_blocks(
            self.blocks, self.recompute_activations, x, self.modulation(step), frame_weights, valid
        )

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
