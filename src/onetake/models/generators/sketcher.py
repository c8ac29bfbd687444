"""A clip's sketch, and the small network that draws one.

A sketch (B, C + 1, 1, H, W) is a clip's mean latent frame, and how much each cell changes over time. It
holds most of what tells one clip from another in very few numbers. So its flow can be trained on hundreds
of rows in the time that a few whole clips take, and the convnet has the motion and the finer shapes left.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.models.generators.embeddings import NORM_EPS, TIME_SCALE, ConditionEmbedding, StepEmbedding
from onetake.models.generators.gaussian import Coordinates, Gaussian
from onetake.models.network import Network
from onetake.models.tangent import Linear, linear_map, multiply_add, normalise

DEPTH, CONDITION_WIDTH = 3, 64
FRAMING_NUMBERS = 7  # the warp's four, then the logarithms of the clip's frames, rows and columns
STILL_VARIANCE = 1e-3  # of standardised latents. A cell that changes less counts as still


def sketch_of(latents: Tensor, valid: Tensor | None = None) -> Tensor:
    """Of (B, C, T, H, W). `valid` (B, T) is false for padded frames."""
    weights = torch.ones_like(latents[:, :1, :, :1, :1]) if valid is None else valid[:, None, :, None, None]
    weights = weights / weights.sum(2, keepdim=True)
    mean = (latents * weights).sum(2, keepdim=True)
    variance = ((latents - mean).square() * weights).sum(2, keepdim=True).mean(1, keepdim=True)
    return torch.cat([mean, (variance / STILL_VARIANCE).log1p() / 2 - 2], dim=1)


def with_change_of(sketch: Tensor, latents: Tensor, frame: int | None = None) -> Tensor:
    """The latents, with each cell's motion scaled to the sketch's. One jump leaves its size to chance.

    With a `frame` that must stay, the sketch is of another picture. So all cells are scaled alike, about it.
    """
    fixed = latents.mean(2, keepdim=True)
    variance = (latents - fixed).square().mean((1, 2), keepdim=True) + STILL_VARIANCE
    wanted = STILL_VARIANCE * (2 * (sketch[:, -1:] + 2)).exp()
    if frame is not None:
        fixed = latents[:, :, frame : frame + 1]
        variance, wanted = (each.mean((3, 4), keepdim=True) for each in (variance, wanted))
    return fixed + (latents - fixed) * (wanted / variance).sqrt()


class Sketcher(Network):
    """A perceptron on the principal components of a sketch, which corrects a fitted Gaussian's flow.

    It also learns from warped clips, and is told each warp, so that none leaks into samples (Karras et al.
    2022). `framing` (B, FRAMING_NUMBERS) says how a row differs from a plain clip of the fitted shape.
    """

    HIDDEN = ("blocks", "first")
    LABELS = ("condition",)
    REPLAYABLE = True

    def __init__(self, channels: int, shape: Sequence[int], categories: Sequence[int], width: int) -> None:
        super().__init__()
        self.shape, self.width = tuple(shape), width
        self.gaussian = Gaussian(channels + 1, 1, *shape[1:])
        components = self.gaussian.basis.shape[1]
        self.condition, self.step = (
            ConditionEmbedding(categories, CONDITION_WIDTH),
            StepEmbedding(CONDITION_WIDTH),
        )
        self.framing_in = Linear(FRAMING_NUMBERS, CONDITION_WIDTH, bias=False)
        self.modulation = Linear(CONDITION_WIDTH, (2 * DEPTH + 1) * width + components)
        self.first, self.out = Linear(components, width), Linear(width, components)
        self.blocks = nn.ModuleList(
            nn.Sequential(Linear(width, 2 * width), nn.SiLU(), Linear(2 * width, width)) for _ in range(DEPTH)
        )
        for weight in (self.modulation.weight, *self.out.parameters()):
            nn.init.zeros_(weight)
        # Each block's shift and scale, the output's scale, and a gain on each component of the input.
        scales = torch.tensor([0.0, 1] * DEPTH + [1]).repeat_interleave(width)
        self.modulation.bias.data = F.pad(scales, (0, components))

    def framing(self, shape: Sequence[int], warps: Tensor) -> Tensor:
        """For clips of this many latent frames, rows and columns."""
        ratios = [torch.full_like(warps[:, :1], a / b) for a, b in zip(shape, self.shape, strict=True)]
        return torch.cat([2 * warps, torch.cat(ratios, dim=1).log()], dim=1)

    def prior(self, like: Tensor) -> Coordinates:
        one = torch.ones(1, 1, dtype=torch.bool, device=like.device)
        with torch.autocast(like.device.type, enabled=False):
            return self.gaussian.coordinates(one, torch.zeros_like(like[:1]), ~one, 0)

    def forward(
        self,
        z: Tensor,
        t: Tensor,
        h: Tensor,
        *,
        labels: Tensor,
        framing: Tensor,
        guidance: Tensor | None = None,
    ) -> Tensor:
        with torch.autocast(z.device.type, enabled=False):
            prior, components = self.prior(z), self.first.in_features
            now, _, exact = prior.jump(t, h)
            unit = linear_map(prior.analyse, z) / now
            condition = self.condition(labels, guidance) + self.framing_in(framing)
        step = self.step(TIME_SCALE * t, TIME_SCALE * h, condition)
        *modulations, scale, gain = self.modulation(step)[:, None].split(
            [self.width] * (2 * DEPTH + 1) + [components], dim=-1
        )
        spare = unit.shape[2] - components  # a small picture has fewer components, and a large one has more
        x = self.first(linear_map(lambda each: F.pad(2 * each * prior.spread, (0, -spare)), unit))
        for index, block in enumerate(self.blocks):
            x = x + block(
                multiply_add(modulations[2 * index], normalise(x, NORM_EPS), modulations[2 * index + 1])
            )
        outputs = (self.out(normalise(x, NORM_EPS) * scale), gain)

        with torch.autocast(z.device.type, enabled=False):
            out, gain = (linear_map(lambda each: F.pad(each.float(), (0, spare)), each) for each in outputs)
            out = linear_map(lambda each: each * prior.spread, multiply_add(out, unit, gain) / now)
            return linear_map(prior.synthesise, multiply_add(out, exact, unit))
