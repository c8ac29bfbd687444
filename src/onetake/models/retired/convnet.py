"""A backbone of convolutions on the latent grid itself, so that there are no tiles.

Most of a cine clip is one picture and a few slow changes to it. So the frames are folded into their
first cosine modes over time, and the wide layers work on that single grid, with attention at half its
resolution. The result is unfolded again, and narrow layers add what differs from frame to frame.
"""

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
from onetake.models.generators.gaussian import cosine_modes
from onetake.models.generators.observed import ObservedLayout
from onetake.models.retired.observed import interpolate
from onetake.models.tangent import (
    Linear,
    add_constant,
    attention,
    convolve,
    linear_map,
    multiply_add,
    normalise,
    silu,
)

POSITION_FREQUENCIES = 12
HEAD_WIDTH = 32
LAYOUT_SPREAD = 4  # of the clips' coarse patterns over the noise's, so they fade at about t = 0.8
NORM_EPS = 1e-2  # large, since the norm of a nearly blank position would have a huge derivative


class StepNorm(nn.Module):
    """Layer norm of (B, ..., width), shifted and scaled by the step and the labels."""

    def __init__(self, width: int, step_width: int) -> None:
        super().__init__()
        self.modulation = Linear(step_width, 2 * width)
        nn.init.zeros_(self.modulation.weight)
        self.modulation.bias.data.copy_(torch.tensor([0.0, 1.0]).repeat_interleave(width))

    def forward(self, x: Tensor, step: Tensor) -> Tensor:
        shift, scale = self.modulation(step).view(len(x), *[1] * (x.ndim - 2), -1).chunk(2, dim=-1)
        return multiply_add(shift, normalise(x, NORM_EPS), scale)


class Conv(nn.Conv2d):
    """3x3, on (..., H, W, width)."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3)

    def forward(self, input: Tensor) -> Tensor:
        return convolve(input.flatten(0, -4), self.weight, self.bias).unflatten(0, input.shape[:-3])


class ConvBlock(nn.Module):
    def __init__(self, width: int, step_width: int) -> None:
        super().__init__()
        self.norm, self.first, self.second = StepNorm(width, step_width), Conv(width), Conv(width)

    def forward(self, x: Tensor, step: Tensor) -> Tensor:
        return x + self.second(silu(self.first(silu(self.norm(x, step)))))


class TokenBlock(nn.Module):
    """On (B, tokens, width). Normalised queries and keys bound the scores and their derivative."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.mlp_norm = StepNorm(width, width), StepNorm(width, width)
        self.qkv, self.attention_out = Linear(width, 3 * width), Linear(width, width)
        self.expand, self.contract = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, x: Tensor, step: Tensor) -> Tensor:
        qkv = self.qkv(self.norm(x, step)).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        q, k = normalise(qkv[:2].contiguous(), NORM_EPS)
        x = x + self.attention_out(attention(q, k, qkv[2]).transpose(1, 2).flatten(2))
        return x + self.contract(silu(self.expand(self.mlp_norm(x, step))))


class FrameBlock(nn.Module):
    """A convolution within each frame of (B, T, H, W, width), then one over a frame and its neighbours."""

    def __init__(self, width: int, step_width: int) -> None:
        super().__init__()
        self.norm, self.space, self.time = StepNorm(width, step_width), Conv(width), Linear(3 * width, width)

    def forward(self, x: Tensor, step: Tensor, valid: Tensor | None) -> Tensor:
        def with_neighbours(y: Tensor) -> Tensor:
            y = y if valid is None else y * valid[:, :, None, None, None]
            padded = F.pad(y, (0, 0, 0, 0, 0, 0, 1, 1))
            return torch.cat([padded[:, :-2], y, padded[:, 2:]], dim=-1)

        return x + self.time(linear_map(with_neighbours, silu(self.space(self.norm(x, step)))))


def input_gain(r: Tensor) -> Tensor:
    """The factor on z, for a jump that ends at the time r. It is near 1, and falls to 0 at r = 1.

    There the best estimate of the clip is the mean for its labels. A network would hardly learn to shut
    the noise out at just those times, and what leaks through grows along the path.
    """
    return (1 - r) * ((1 - r).square() + (r / LAYOUT_SPREAD).square()).rsqrt()


@register_backbone
class VideoConvNet(Backbone):
    """Takes any frame count and size. Padded frames are invisible to the others."""

    NAME = "folded_convnet"
    HIDDEN = ("blocks", "fold", "unfold", "down", "up", "position")
    ADAPTED = ("blocks", "fold", "unfold", "down", "up")
    RETIRED = TAKES_MASKS = THREAD_SAFE = REPLAYABLE = True

    @register_to_config
    def __init__(
        self,
        latent_channels: int,
        observed_channels: int,
        categories: Sequence[int],
        width: int,
        depth: int,
        modes: int,
        mask_channels: int = 0,
        gated: bool = False,
        predicts_clean: bool = False,
    ) -> None:
        super().__init__()
        self.fades = gated and predicts_clean  # a velocity holds the noise itself
        self.layout = ObservedLayout.of_channels(latent_channels, observed_channels)
        narrow, wide, self.modes = max(3 * width // 8, latent_channels), 3 * width // 4, modes
        self.condition = ConditionEmbedding(categories, width)
        self.length = nn.Parameter(torch.zeros(width))
        self.step = StepEmbedding(width)
        self.frame_in = Linear(latent_channels, narrow)
        self.observed_in = Linear(latent_channels + self.layout.flag_channels, narrow, bias=False)
        self.position = Linear(4 * POSITION_FREQUENCIES, wide)
        self.fold, self.unfold = Linear(modes * narrow, wide), Linear(wide, modes * narrow)
        self.down, self.up = Linear(4 * wide, width), Linear(width, wide)
        half = -(-depth // 2)
        kinds: list[list[nn.Module]] = [
            [ConvBlock(wide, width) for _ in range(half)],
            [TokenBlock(width) for _ in range(depth)],
            [ConvBlock(wide, width) for _ in range(half + 1)],
            [FrameBlock(narrow, width) for _ in range(half)],
        ]
        self.blocks = nn.ModuleList(block for kind in kinds for block in kind)
        self._counts = [len(kind) for kind in kinds]
        self.frame_out = Linear(narrow, latent_channels)
        self.skip = Linear(width, 2 * latent_channels)  # weights of z and of its mean over time
        self.gate = Linear(narrow, 2 * latent_channels) if gated else None  # added to those, by place
        self.trust = Linear(narrow, latent_channels)  # weight of the interpolated observed frames
        for layer in filter(None, (self.frame_out, self.skip, self.gate, self.trust)):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        nn.init.constant_(self.trust.bias, 0.8)
        if mask_channels:
            self.add_mask_input(mask_channels)

    def add_mask_input(self, channels: int) -> None:
        self.register_to_config(mask_channels=channels)
        self.mask_in = Linear(channels, self.frame_in.out_features, bias=False)
        nn.init.zeros_(self.mask_in.weight)  # so that masks added in fine-tuning leave the model as it was
        self.LABELS = (*self.LABELS, "mask_in")  # type: ignore[misc]

    @classmethod
    def build(cls, settings: ModelSettings, flow: FlowSettings, shape: InputShape) -> Self:
        width, depth = settings.width, settings.depth or max(1, settings.width // 64)
        modes, is_clean = 4 if width < 256 else 8, flow.output != "velocity"
        return cls(*shape, width, depth, modes, 0, bool(settings.retired.get("gated")), is_clean)

    def settings(self) -> dict[str, Any]:
        config = self.config
        return {"width": config.width, "depth": config.depth, "retired": {"gated": config.gated}}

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
        batch, _, length, height, width = z.shape
        present = z.new_ones(batch, length, dtype=torch.bool) if valid is None else valid
        with torch.autocast(z.device.type, enabled=False):
            # The modes stretch with the clip, so the network is told how long that is.
            duration = present.sum(1, keepdim=True).log() * self.length
            step = self.step(t, h, self.condition(labels, guidance) + duration)
            skips = self.skip(step)[:, None, None, None]
            basis = cosine_modes(present, self.modes)
            z = linear_map(lambda each: each.movedim(1, -1).where(present[:, :, None, None, None], 0), z)
            if self.fades:
                z = z * input_gain(t - h)[:, None, None, None, None]
            still = linear_map(lambda each: _along_time(basis[:, :1].square(), each), z)

        frames = self.frame_in(z)
        if observed is not None:
            with torch.autocast(z.device.type, enabled=False):
                estimate, flags = (each.movedim(1, -1) for each in interpolate(self.layout, observed, valid))
            frames = add_constant(frames, self.observed_in(torch.cat([estimate, flags], dim=-1)))
        if mask is not None:
            frames = add_constant(frames, self.mask_in(mask.movedim(1, -1)))
        basis = basis.to(frames.dtype)
        blocks = iter(self.blocks)
        before, coarse, after, per_frame = ([next(blocks) for _ in range(count)] for count in self._counts)

        x = self.fold(linear_map(lambda each: _along_time(basis, each).movedim(1, 3).flatten(3), frames))
        x = self._through(before, add_constant(x, self.position(_positions(height, width, z.device))), step)
        tokens = self._through(coarse, self.down(linear_map(_to_tokens, x)), step)
        x = self._through(
            after, x + linear_map(lambda each: _to_grid(each, height, width), self.up(tokens)), step
        )
        modes = self.unfold(x).unflatten(3, (self.modes, -1)).movedim(3, 1)
        frames = frames + linear_map(lambda each: _along_time(basis.mT, each), modes)
        frames = self._through(per_frame, frames, step, valid)

        of_z, of_still = (self.gate(frames).float() + skips if self.gate else skips).chunk(2, dim=-1)
        out = multiply_add(self.frame_out(frames).float() + still * of_still, z, of_z)
        if observed is not None:
            is_shown = estimate.flatten(1).any(1)[:, None, None, None, None]
            trust = linear_map(lambda each: each.float() * is_shown, self.trust(frames))
            out = multiply_add(out, add_constant(-out, estimate), trust)
        return out.movedim(-1, 1)

    def _through(self, blocks: Sequence[nn.Module], x: Tensor, *given: Tensor | None) -> Tensor:
        for block in blocks:
            if self.recompute_activations and torch.is_grad_enabled():
                x = checkpoint(block, x, *given, use_reentrant=False)
            else:
                x = block(x, *given)
        return x


def _along_time(matrices: Tensor, x: Tensor) -> Tensor:
    """(B, K, T) times (B, T, ...) to (B, K, ...)."""
    return (matrices @ x.flatten(2)).unflatten(2, x.shape[2:])


def _to_tokens(x: Tensor) -> Tensor:
    even = F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))
    return rearrange(even, "b (h p) (w q) c -> b (h w) (p q c)", p=2, q=2)


def _to_grid(tokens: Tensor, height: int, width: int) -> Tensor:
    """Bilinear, so that the tokens' borders do not show."""
    coarse = tokens.unflatten(1, (-(-height // 2), -1)).permute(0, 3, 1, 2)
    return F.interpolate(coarse, scale_factor=2, mode="bilinear").permute(0, 2, 3, 1)[:, :height, :width]


def _positions(height: int, width: int, device: torch.device) -> Tensor:
    """(H, W, 4 F), counted from the centre."""
    axes = (torch.arange(side, device=device) - (side - 1) / 2 for side in (height, width))
    places = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
    return sinusoidal_embedding(places, log_spaced(0.1, 3, POSITION_FREQUENCIES, device)).flatten(2)
