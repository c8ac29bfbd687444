"""Convolutions, norms and sums on (B, T, H, W, C), each with its forward-mode rule.

Weights are cast to the activations' type where they are used, so none of this needs autocast.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from onetake.models.generators.embeddings import sinusoidal_embedding
from onetake.models.tangent import Linear, convolve, dual, linear, multiply_add, silu
from onetake.models.tangent.rules import normalise, tangents_need_gradients

# On fewer positions, and in its backward pass, the CPU's group norm is five times slower in bf16.
MIN_POSITIONS_IN_BF16 = 1024


def add_into(fresh: Tensor, other: Tensor) -> Tensor:
    """fresh + other. Nothing else may read `fresh`: without gradients its memory is reused."""
    (fresh, tangent), (other, d_other) = unpack_dual(fresh), unpack_dual(other)
    if d_other is not None:
        add = Tensor.add if tangents_need_gradients() else Tensor.add_
        tangent = d_other.expand_as(fresh).clone() if tangent is None else add(tangent, d_other)
    return dual(fresh + other if torch.is_grad_enabled() else fresh.add_(other), tangent)


class FrameConv(nn.Conv2d):
    """A convolution within each frame."""

    def forward(self, input: Tensor) -> Tensor:
        if self.kernel_size == (1, 1):
            return linear(input, self.weight.flatten(1), self.bias)
        frames = convolve(input.flatten(0, 1), self.weight, self.bias, self.stride[0])
        return frames.unflatten(0, input.shape[:2])


class TimeConv(nn.Conv3d):
    """A convolution over three frames, run as a 2-D one on (T, H W) images, which is faster."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, (3, 1, 1))

    def forward(self, input: Tensor) -> Tensor:
        return convolve(input.flatten(2, 3), self.weight.squeeze(-1), self.bias).unflatten(
            2, input.shape[2:4]
        )


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
        return normalise(input, self.eps, weight, bias)


class FrameNorm(nn.GroupNorm):
    """Group norm within each frame."""

    def forward(self, input: Tensor) -> Tensor:
        return _group_norm(self, input.flatten(0, 1)).unflatten(0, input.shape[:2])


class ClipNorm(nn.GroupNorm):
    """Group norm over a clip's valid frames. `valid` is (B, T), or None if all are."""

    def forward(self, input: Tensor, valid: Tensor | None = None) -> Tensor:
        if valid is None:
            return _group_norm(self, input.flatten(2, 3)).unflatten(2, input.shape[2:4])
        exact = torch.promote_types(input.dtype, torch.float32)
        present = valid[:, :, None, None].to(exact)
        share = present / present.sum(1, keepdim=True).clamp(min=1)

        def group_mean(values: Tensor) -> Tensor:
            """(B, 1, 1, 1, C), equal within each group."""
            grouped = values.mean((2, 3), dtype=exact).unflatten(-1, (self.num_groups, -1))
            mean = (grouped.mean(-1, keepdim=True) * share).sum(1)
            return mean.expand(-1, -1, grouped.shape[-1]).flatten(1)[:, None, None, None]

        centred = input - group_mean(input).to(input.dtype)
        scale = (group_mean(centred * centred) + self.eps).rsqrt() * self.weight
        # Padded frames become zero, as the frames beyond a clip's end are to a convolution.
        kept = present[..., None]
        return multiply_add((self.bias * kept).to(input.dtype), centred, (scale * kept).to(input.dtype))

    def fixed_to(self, clips: Tensor) -> Callable[[Tensor], Tensor]:
        """This norm with the statistics of whole clips, for any part of them. It passes on no derivative."""
        moments = [torch.batch_norm_update_stats(clip.flatten(0, -2), None, None, 0.0) for clip in clips]
        means, variances = (
            torch.stack(each).unflatten(1, (self.num_groups, -1)) for each in zip(*moments, strict=True)
        )
        mean = means.mean(-1, keepdim=True)
        variance = (variances + (means - mean).square()).mean(-1, keepdim=True)
        scale = (variance + self.eps).rsqrt() * self.weight.view(self.num_groups, -1)
        shift = self.bias.view(self.num_groups, -1) - mean * scale
        scale, shift = (each.view(len(clips), 1, 1, 1, -1) for each in (scale, shift))
        return lambda part: torch.addcmul(shift, part, scale)


def _group_norm(norm: nn.GroupNorm, x: Tensor) -> Tensor:
    """Over (N, rows, columns, C). The Jacobian is symmetric, so the backward kernel gives the tangent."""
    x, dx = unpack_dual(x)
    positions = x.shape[1] * x.shape[2]
    sizes = (len(x), x.shape[3], positions, norm.num_groups)
    layout, dtype, weight_dtype = torch.contiguous_format, x.dtype, x.dtype
    if x.is_cpu:  # only its kernels read channels-last, and take fp32 weights with bf16 input
        layout, weight_dtype = torch.channels_last, torch.promote_types(x.dtype, torch.float32)
        if torch.is_grad_enabled() or dx is not None or positions < MIN_POSITIONS_IN_BF16:
            dtype = weight_dtype
    weight, bias = norm.weight.to(weight_dtype), norm.bias.to(weight_dtype)

    images = x.to(dtype).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    y, mean, inverse_std = torch.native_group_norm(images, weight, bias, *sizes, norm.eps)
    y = y.permute(0, 2, 3, 1).contiguous().to(x.dtype)
    if dx is None:
        return y
    change = dx.to(dtype).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    change = torch.ops.aten.native_group_norm_backward(
        change, images, mean, inverse_std, torch.ones_like(weight), *sizes, [True, False, False]
    )[0]
    return dual(y, change.permute(0, 2, 3, 1).mul_(weight))


class TimeMixer(nn.Module):
    """The learned share of the temporal branch in a block's output."""

    def __init__(self) -> None:
        super().__init__()
        self.mix_factor = nn.Parameter(torch.tensor([0.5]))

    def forward(self, like: Tensor) -> Tensor:
        return torch.sigmoid(-self.mix_factor).to(like.dtype)


class SinusoidEmbedding(nn.Module):
    """(N,) times or frame numbers to (N, out_width), by a sinusoidal embedding and two layers."""

    SLOWEST = 1e-4

    def __init__(self, width: int, out_width: int) -> None:
        super().__init__()
        self.count = width // 2
        self.linear_1 = Linear(width, 4 * width)
        self.linear_2 = Linear(4 * width, out_width)

    def forward(self, values: Tensor) -> Tensor:
        steps = torch.arange(self.count, device=values.device, dtype=values.dtype)
        frequencies = torch.exp(steps * (math.log(self.SLOWEST) / self.count))
        return self.linear_2(silu(self.linear_1(sinusoidal_embedding(values, frequencies))))
