"""The default backbone: a transformer over patches of latent frames, which corrects a Gaussian's flow.

A coefficient of spread s has the variance V(t) = (1 - t)² s² + t² at the time t. Its mean velocity from t
to r is z ((t + r)(1 + s²) - 2 s²) / (√V(t) (√V(t) + √V(r))), and the network adds s / √V(t) times its output.
So an untrained model already draws clips with the data's covariance in one step.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from einops import rearrange
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.errors import ConfigError
from onetake.models.generators.backbone import Backbone, InputShape, register_backbone
from onetake.models.generators.embeddings import (
    ConditionEmbedding,
    StepEmbedding,
    log_spaced,
    sinusoidal_embedding,
)
from onetake.models.generators.gaussian import MOST_COMPONENTS, Coordinates, Gaussian
from onetake.models.generators.observed import ObservedLayout
from onetake.models.tangent import Linear, add_constant, attention, linear_map, multiply_add, normalise, silu

POSITION_FREQUENCIES, GATE_FREQUENCIES = 16, 8
TIME_SCALE = 0.15  # on t and h. An embedding that changes faster makes MeanFlow's target diverge
NORM_EPS = 1e-2  # large, since the norm of a nearly blank token would have a huge derivative


class Block(nn.Module):
    """Attention and a feed-forward layer, each shifted, scaled and gated by the step and the labels.

    First, each patch gets a projection of the mean over time at its position. Frames must agree on
    the static background, and attention alone is slow to learn that.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        expansion: int = 2,
        activation: Callable[[Tensor], Tensor] = silu,
        eps: float = NORM_EPS,
    ) -> None:
        super().__init__()
        self.heads, self.activation, self.eps = heads, activation, eps
        # One projection serves all blocks, and each adds its own offset: scales start at 1.
        self.modulation_offset = nn.Parameter(
            torch.tensor([0.0, 1.0, 0.3]).repeat_interleave(width).repeat(2)
        )
        self.from_still = Linear(width, width, bias=False)
        self.qkv = Linear(width, 3 * width)
        self.attention_out = Linear(width, width)
        self.expand = Linear(width, expansion * width)
        self.contract = Linear(expansion * width, width)

    def forward(self, x: Tensor, modulation: Tensor, frame_weights: Tensor, valid: Tensor | None) -> Tensor:
        """x: (B, T x patches, width). frame_weights: (B, 1, T), each frame's part in the mean over time."""
        frames = x.unflatten(1, (frame_weights.shape[-1], -1))
        x = (frames + self.from_still(mean_over_time(frames, frame_weights))).flatten(1, 2)

        modulation = add_constant(modulation, self.modulation_offset).to(x.dtype)
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = modulation[:, None].chunk(6, dim=-1)

        qkv = self.qkv(multiply_add(shift, normalise(x, self.eps), scale))
        q, k, v = (part.transpose(1, 2) for part in qkv.unflatten(-1, (3, self.heads, -1)).unbind(2))
        attended = attention(q, k, v, valid).transpose(1, 2).flatten(2)
        x = multiply_add(x, self.attention_out(attended), gate)

        hidden = self.expand(multiply_add(mlp_shift, normalise(x, self.eps), mlp_scale))
        return multiply_add(x, self.contract(self.activation(hidden)), mlp_gate)


def mean_over_time(frames: Tensor, frame_weights: Tensor) -> Tensor:
    """(B, T, patches, width) to (B, 1, patches, width)."""
    return linear_map(lambda each: (frame_weights @ each.flatten(2)).view_as(each[:, :1]), frames)


def through_blocks(
    blocks: nn.ModuleList,
    recompute: bool,
    x: Tensor,
    modulation: Tensor,
    weights: Tensor,
    valid: Tensor | None,
) -> Tensor:
    valid = None if valid is None else valid.repeat_interleave(x.shape[1] // valid.shape[1], dim=1)
    given = (modulation, weights.to(x.dtype), valid)
    for block in blocks:
        is_recomputed = recompute and torch.is_grad_enabled()
        x = checkpoint(block, x, *given, use_reentrant=False) if is_recomputed else block(x, *given)
    return x


def to_patches(x: Tensor, patch: int) -> Tensor:
    x = F.pad(x, (0, -x.shape[-1] % patch, 0, -x.shape[-2] % patch))
    return rearrange(x, "b c t (h p) (w q) -> b (t h w) (p q c)", p=patch, q=patch)


def from_patches(patches: Tensor, patch: int, height: int, width: int) -> Tensor:
    sides = {"h": -(-height // patch), "w": -(-width // patch), "p": patch, "q": patch}
    return rearrange(patches, "b (t h w) (p q c) -> b c t (h p) (w q)", **sides)[..., :height, :width]


def position_features(frames: int, rows: int, columns: int, device: torch.device) -> Tensor:
    """(tokens, 6 F). Space counts from the centre, and time from the start, so padding moves nothing."""
    axes = [
        torch.arange(frames, device=device, dtype=torch.float32),
        torch.arange(rows, device=device) - (rows - 1) / 2,
        torch.arange(columns, device=device) - (columns - 1) / 2,
    ]
    return sinusoidal_embedding(
        torch.cartesian_prod(*axes), log_spaced(0.05, 3, POSITION_FREQUENCIES, device)
    ).flatten(1)


@register_backbone
class LatentTransformer(Backbone):
    """Takes any frame count and size. Padded frames are invisible to the others."""

    NAME = "transformer"
    HIDDEN = ("blocks", "patch_in")
    ADAPTED = ("blocks",)
    TAKES_MASKS = HAS_GAUSSIAN = THREAD_SAFE = REPLAYABLE = True

    @register_to_config
    def __init__(
        self,
        latent_channels: int,
        observed_channels: int,
        categories: Sequence[int],
        width: int,
        depth: int,
        patch: int,
        mask_channels: int = 0,
        gaussian_shape: Sequence[int] = (1, 1, 1),
    ) -> None:
        super().__init__()
        self.patch, numbers = patch, latent_channels * patch**2
        self.layout = ObservedLayout.of_channels(latent_channels, observed_channels)
        self.patch_in = Linear(2 * numbers, width)
        self.observed_in = Linear(numbers + patch**2, width, bias=False)
        self.position = Linear(6 * POSITION_FREQUENCIES, 2 * width)
        self.condition = ConditionEmbedding(categories, width)
        self.step = StepEmbedding(width)
        self.modulation = Linear(width, 8 * width)
        heads = width // (32 if width % 64 else 64)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.patch_out = Linear(width, 3 * numbers)
        self.gate = Linear(width, GATE_FREQUENCIES + 2 * (MOST_COMPONENTS + 1))
        for layer in (self.modulation, self.patch_out, self.gate):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        nn.init.ones_(self.modulation.bias[7 * width :])
        self.add_gaussian(gaussian_shape)
        if mask_channels:
            self.add_mask_input(mask_channels)

    @classmethod
    def build(cls, settings: ModelSettings, flow: FlowSettings, shape: InputShape) -> Self:
        if flow.output != "velocity" or flow.noise_std != 1:
            raise ConfigError(
                "The transformer gives a velocity for noise of spread 1. Leave flow.output and "
                "flow.noise_std out, or set model.type=unet."
            )
        depth = settings.depth or max(2, round(math.sqrt(settings.width / 8)))
        return cls(*shape, settings.width, depth, settings.patch)

    def settings(self) -> dict[str, Any]:
        return {name: self.config[name] for name in ("width", "depth", "patch")}

    def add_gaussian(self, shape: Sequence[int]) -> None:
        self.register_to_config(gaussian_shape=list(shape))
        self.gaussian = Gaussian(self.layout.latent_channels, *shape)

    def add_mask_input(self, channels: int) -> None:
        self.register_to_config(mask_channels=channels)
        self.mask_in = Linear(channels * self.patch**2, self.patch_in.out_features, bias=False)
        nn.init.zeros_(self.mask_in.weight)  # so that masks added in fine-tuning leave the model as it was
        self.LABELS = (*self.LABELS, "mask_in")  # type: ignore[misc]

    def whiten(self, latents: Tensor, observed: Tensor | None, valid: Tensor | None) -> Tensor:
        with torch.autocast(latents.device.type, enabled=False):
            return self._coordinates(latents, observed, valid)[0].whiten(latents)

    def unwhiten(self, x: Tensor, observed: Tensor | None, valid: Tensor | None) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self._coordinates(x, observed, valid)[0].unwhiten(x)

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
        mask: Tensor | None = None,
    ) -> Tensor:
        patch, (frames, height, width) = self.patch, z.shape[2:]
        with torch.autocast(z.device.type, enabled=False):
            gaussian, present, shown = self._coordinates(z, observed, valid)
            spread, t, r = gaussian.spread, t[:, None, None], (t - h)[:, None, None]
            variance = spread.square()
            now, then = (multiply_add(each.square(), variance, (1 - each).square()).sqrt() for each in (t, r))
            z = (
                z
                if valid is None
                else linear_map(lambda each: each.where(valid[:, None, :, None, None], 0), z)
            )
            unit, scale = linear_map(gaussian.analyse, z) / now, spread / now
            exact = multiply_add(-2 * variance, 1 + variance, t + r) / (now + then)
            # Whitening mixes frames. So the network also sees, and may correct, the plain frames that the
            # Gaussian expects: only those obey the rules of a picture.
            natural = spread / gaussian.gain  # the spreads before whitening
            expected = unit * multiply_add(torch.zeros_like(spread), natural * spread, 1 - r) / then
            parts = (unit * spread, expected, linear_map(lambda each: F.pad(each[:, 1:], (0, 0, 1, 0)), unit))
            *inputs, changes = (
                linear_map(lambda each: to_patches(gaussian.synthesise(each), patch), part) for part in parts
            )
            condition = self.condition(labels, guidance)
            step = self.step(TIME_SCALE * t.flatten(), TIME_SCALE * h, condition)
            places = position_features(frames, -(-height // patch), -(-width // patch), z.device)
            # A label also acts at each place and time, since it may lie in the motion.
            position, label_gain = self.position(places).chunk(2, dim=1)
            context = torch.addcmul(position, condition[:, None], label_gain)
            flags = shown[:, None, :, None, None].expand(-1, 1, -1, height, width)
            weights = (present / present.sum(1, keepdim=True))[:, None]

        context = context + self.observed_in(to_patches(torch.cat([gaussian.interpolated, flags], 1), patch))
        if mask is not None:
            context = context + self.mask_in(to_patches(mask, patch))
        x = self.patch_in(torch.cat(inputs, dim=2))
        modulation, out_shift, out_scale = self.modulation(step).split([n * x.shape[2] for n in (6, 1, 1)], 1)
        x = add_constant(x, context.to(x.dtype))
        x = through_blocks(self.blocks, self.recompute_activations, x, modulation, weights, valid)
        x = multiply_add(out_shift[:, None], normalise(x, NORM_EPS), out_scale[:, None])
        patches, correction, local_gate = self.patch_out(x).float().chunk(3, dim=2)
        pooled = mean_over_time(x.unflatten(1, (frames, -1)), weights.to(x.dtype))
        gates = self.gate(linear_map(lambda each: each.mean(2), pooled)).float()

        # The gates scale the Gaussian's own noise, by place and by coefficient. A clip may move far less
        # than the average one, and a narrow network cannot carry that noise through itself to cancel it.
        with torch.autocast(z.device.type, enabled=False):
            patches = multiply_add(patches, local_gate, changes)
            out, correction = (
                linear_map(lambda each: gaussian.analyse(from_patches(each, patch, height, width)), part)
                for part in (patches, correction)
            )
            out = multiply_add(out, correction, 0.5 * (natural.square() + 0.2**2).rsqrt())
            gate = linear_map(lambda each: _gate_of_coefficients(each, gaussian, present), gates)
            u = multiply_add(scale * multiply_add(out, gate, unit), exact, unit)
            return linear_map(gaussian.synthesise, u)

    def _coordinates(
        self, like: Tensor, observed: Tensor | None, valid: Tensor | None
    ) -> tuple[Coordinates, Tensor, Tensor]:
        """The batch's Gaussian, and its valid and its observed latent frames, each (B, T)."""
        batch, _, frames, *cells = like.shape
        if valid is None:
            valid = torch.ones(batch, frames, dtype=torch.bool, device=like.device)
        if observed is None:
            observed = torch.zeros(batch, self.layout.channels, frames, *cells, device=like.device)
        counts = self.layout.shown(observed).sum(2)
        stills = self.layout.stills(observed).sum(1) / counts.clamp(min=1)[:, None, :, None, None]
        shown = (counts > 0) & valid
        # Where a latent spans several frames, a still is only an estimate of it.
        doubt = 1e-4 if self.layout.time_factor == 1 else 0.2
        return self.gaussian.coordinates(valid, stills, shown, doubt), valid, shown


def _gate_of_coefficients(gates: Tensor, gaussian: Coordinates, valid: Tensor) -> Tensor:
    """(B, 1, numbers) to a smooth function of the mode, plus a value for each still or moving component."""
    modes = torch.arange(valid.shape[1], device=valid.device)[:, None]
    frequencies = (modes / valid.sum(1)[:, None, None]).sqrt()
    waves = (math.pi * frequencies * torch.arange(GATE_FREQUENCIES, device=valid.device)).cos()
    of_mode, *of_component = gates.split([GATE_FREQUENCIES, *[MOST_COMPONENTS + 1] * 2], dim=2)
    still, moving = map(gaussian.for_each_component, of_component)
    return waves @ of_mode.mT / 2 + torch.where(modes == 0, still, moving)
