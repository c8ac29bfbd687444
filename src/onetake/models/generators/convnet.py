"""The default backbone: convolutions over the latent cells, which correct a fitted Gaussian's flow.

The network adds s / √V(t) times its output to the Gaussian's mean velocity (see `gaussian.py`). So an
untrained model already draws clips with the data's covariance in one step.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.errors import ConfigError
from onetake.models.generators.backbone import Backbone, InputShape, register_backbone
from onetake.models.generators.embeddings import (
    NORM_EPS,
    POSITION_FEATURES,
    TIME_SCALE,
    ConditionEmbedding,
    StepEmbedding,
    position_features,
)
from onetake.models.generators.gaussian import KNOWN, Coordinates, Gaussian
from onetake.models.generators.mask_regression import MaskRegression
from onetake.models.generators.observed import ObservedLayout
from onetake.models.generators.sketcher import Sketcher
from onetake.models.tangent import Linear, add_constant, convolve, linear_map, multiply_add, normalise, silu

DILATIONS = (1, 2, 4)  # frames between the taps of a convolution over time, block by block
SMALL_SPREAD = 0.2  # of standardised latents. Corrections to weaker coefficients are damped


class Block(nn.Module):
    """A convolution within each frame, then one over time, on (B, T, H, W, width).

    Between them each cell is told its mean over time and its frame's mean, which neither would reach.
    """

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.space = nn.Conv2d(width, width, 3, padding=1)
        self.time = nn.Parameter(torch.randn(width, width, 3, 1) / (6 * math.sqrt(width)))
        self.from_still, self.from_frame = Linear(width, width, bias=False), Linear(width, width, bias=False)

    def forward(self, x: Tensor, modulation: Tensor, weights: Tensor, valid: Tensor | None) -> Tensor:
        """`weights` (B, 1, T) are each frame's part in the mean over time."""
        shift, scale, gate = modulation.chunk(3, dim=-1)
        y = multiply_add(shift, normalise(x, NORM_EPS), scale)
        still = self.from_still(linear_map(lambda each: (weights @ each.flatten(2)).view_as(each[:, :1]), y))
        frame = self.from_frame(linear_map(lambda each: each.mean((2, 3), keepdim=True), y))
        y = self.space(y.flatten(0, 1).movedim(3, 1)).movedim(1, 3).unflatten(0, x.shape[:2])
        y = silu(y + still + frame)
        if valid is not None:
            y = linear_map(lambda each: each * valid[:, :, None, None, None], y)
        y = convolve(y.flatten(2, 3), self.time, None, dilation=self.dilation)
        return multiply_add(x, y.view_as(x), gate)


@register_backbone
class LatentConvNet(Backbone):
    """Takes any frame count and size. Padded frames are invisible to the others."""

    NAME = "convnet"
    HIDDEN = ("blocks", "cells_in")
    ADAPTED, ADAPTED_KINDS = ("blocks",), (nn.Linear, nn.Conv2d)
    TAKES_MASKS = HAS_GAUSSIAN = THREAD_SAFE = REPLAYABLE = True

    @register_to_config
    def __init__(
        self,
        latent_channels: int,
        observed_channels: int,
        categories: Sequence[int],
        width: int,
        depth: int,
        mask_channels: int = 0,
        gaussian_shape: Sequence[int] = (1, 1, 1),
        sketcher_width: int = 0,
    ) -> None:
        super().__init__()
        self.layout = ObservedLayout.of_channels(latent_channels, observed_channels)
        self.cells_in = Linear(2 * latent_channels, width)
        self.observed_in = Linear(latent_channels + 1, width, bias=False)
        self.sketch_in = Linear(2, width, bias=False)
        self.position = Linear(POSITION_FEATURES, 2 * width)
        self.condition = ConditionEmbedding(categories, width)
        self.step = StepEmbedding(width)
        self.modulation = Linear(width, (3 * depth + 2) * width)
        self.blocks = nn.ModuleList(Block(width, DILATIONS[i % len(DILATIONS)]) for i in range(depth))
        self.cells_out = Linear(width, 3 * latent_channels)
        for weight in (self.modulation.weight, *self.cells_out.parameters()):
            nn.init.zeros_(weight)
        # Each block's shift, scale and gate, and then the output's shift and scale.
        self.modulation.bias.data = torch.tensor([0, 1, 0.5] * depth + [0, 1]).repeat_interleave(width)
        self.add_gaussian(gaussian_shape)
        if mask_channels:
            self.add_mask_input(mask_channels)
        if sketcher_width:
            self.add_sketcher(Sketcher(latent_channels, gaussian_shape, categories, sketcher_width))

    @classmethod
    def build(cls, settings: ModelSettings, flow: FlowSettings, shape: InputShape) -> Self:
        if flow.output != "velocity" or flow.noise_std != 1:
            raise ConfigError(
                "The convnet gives a velocity for noise of spread 1. Leave flow.output and "
                "flow.noise_std out, or set model.type=unet."
            )
        return cls(*shape, settings.width, settings.depth or round(math.sqrt(settings.width) / 2))

    def settings(self) -> dict[str, Any]:
        return {name: self.config[name] for name in ("width", "depth")}

    def add_gaussian(self, shape: Sequence[int]) -> None:
        self.register_to_config(gaussian_shape=list(shape))
        self.gaussian = Gaussian(self.layout.latent_channels, *shape)

    def add_mask_input(self, channels: int) -> None:
        self.register_to_config(mask_channels=channels)
        self.mask_in = Linear(channels, self.cells_in.out_features, bias=False)
        nn.init.normal_(self.mask_in.weight, std=channels**-0.5)  # from zero, a short run would hardly use it
        self.mask_regression = MaskRegression(self.gaussian, channels, self.layout.time_factor)
        self.LABELS = (*self.LABELS, "mask_in")  # type: ignore[misc]

    def prior(
        self,
        like: Tensor,
        observed: Tensor | None,
        valid: Tensor | None,
        sketch: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Coordinates:
        batch, _, frames, *cells = like.shape
        if valid is None:
            valid = torch.ones(batch, frames, dtype=torch.bool, device=like.device)
        if observed is None:
            observed = torch.zeros(batch, self.layout.channels, frames, *cells, device=like.device)
        counts = self.layout.shown(observed).sum(2)
        stills = self.layout.stills(observed).sum(1) / counts.clamp(min=1)[:, None, :, None, None]
        # Where a latent spans several frames, a still is only an estimate of it.
        doubt = KNOWN if self.layout.time_factor == 1 else 0.2
        with torch.autocast(like.device.type, enabled=False):
            scores = None if sketch is None else self.gaussian.scores(sketch[:, :-1, 0])
            guess = None if mask is None else self.mask_regression(mask)
            return self.gaussian.coordinates(valid, stills, (counts > 0) & valid, doubt, scores, guess)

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
        sketch: Tensor | None = None,
    ) -> Tensor:
        with torch.autocast(z.device.type, enabled=False):
            prior = self.prior(z, observed, valid, sketch, mask)
            if valid is not None:
                z = linear_map(lambda each: each.where(valid[:, None, :, None, None], 0), z)
            spread, natural = prior.spread, prior.spread / prior.gain  # after whitening, and before
            now, then, exact = prior.jump(t, h)
            unit = linear_map(prior.analyse, z) / now
            # Whitening mixes frames. So the network also sees, and may correct, the plain frames that the
            # Gaussian expects: only those obey the rules of a picture.
            expected = unit * (1 - t + h)[:, None, None] / then
            whitened = linear_map(lambda each: prior.synthesise(each * spread), unit)
            plain = linear_map(lambda each: prior.synthesise(each * spread * natural), expected)

            condition = self.condition(labels, guidance)
            step = self.step(TIME_SCALE * t, TIME_SCALE * h, condition)
            # A label also acts at each place and time, since it may lie in the motion.
            frames, rows, columns = z.shape[2:]
            places = self.position(position_features(frames, rows, columns, z.device))
            position, label_gain = places.view(frames, rows, columns, -1).chunk(2, dim=-1)
            weights = (prior.valid / prior.valid.sum(1, keepdim=True))[:, None]

        flags = prior.shown[:, None, :, None, None].expand(-1, 1, *z.shape[2:])
        context = self.observed_in(torch.cat([prior.interpolated, flags], dim=1).movedim(1, -1))
        # The sketch's mean picture has come in with the prior. This is how much each cell changes.
        change = (
            torch.full_like(prior.interpolated[:, :1, :1], math.nan) if sketch is None else sketch[:, -1:]
        )
        context = context + self.sketch_in(
            torch.cat([change.nan_to_num(), ~change.isnan()], 1).movedim(1, -1)
        )
        if mask is not None:
            context = context + self.mask_in(mask.movedim(1, -1))
        given = (position, condition[:, None, None, None], label_gain)
        context = context + torch.addcmul(*(each.to(context.dtype) for each in given))
        x = add_constant(self.cells_in(torch.cat([whitened, plain], dim=1).movedim(1, -1)), context)
        *modulations, last = self.modulation(step)[:, None, None, None].split(3 * x.shape[-1], dim=-1)
        for block, modulation in zip(self.blocks, modulations, strict=True):
            inner = (x, modulation, weights.to(x.dtype), valid)
            is_recomputed = self.recompute_activations and torch.is_grad_enabled()
            x = checkpoint(block, *inner, use_reentrant=False) if is_recomputed else block(*inner)
        shift, scale = last.chunk(2, dim=-1)
        outputs = self.cells_out(multiply_add(shift, normalise(x, NORM_EPS), scale)).float().movedim(-1, 1)

        with torch.autocast(z.device.type, enabled=False):
            # The gate scales the Gaussian's own motion at each place, since much of a clip moves far less.
            out, correction, gate = outputs.chunk(3, dim=1)
            changes = linear_map(lambda each: prior.synthesise(F.pad(each[:, 1:], (0, 0, 1, 0))), unit)
            out = multiply_add(out, gate, changes)
            out, correction = (linear_map(prior.analyse, each) for each in (out, correction))
            out = multiply_add(out, correction, 0.5 * (natural.square() + SMALL_SPREAD**2).rsqrt())
            out = linear_map(lambda each: each * spread, out / now)
            return linear_map(prior.synthesise, multiply_add(out, exact, unit))
