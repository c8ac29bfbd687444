"""How far generated latents have strayed from the clips that a fixed denoiser knows.

A loss on a label is met most cheaply by clips that no patient has, such as a smudged or broken wall. The
denoiser would remove those changes, but keep one of size or of motion. It also removes fine detail, so only
what it removes beyond that of a trusted clip counts, as in delta denoising (Hertz et al. 2023).
"""

import torch
from torch import Tensor

from onetake.flows.batch import FlowBatch, Network, per_row
from onetake.flows.objectives import LinearFlow, masked_mean

EARLIEST, LATEST = 0.35, 0.7  # times at which a layout is still plain, and its flaws are not


def straying(
    flow: LinearFlow, denoiser: Network, made: Tensor, trusted: FlowBatch, noise: Tensor, uniforms: Tensor
) -> Tensor:
    """(B,): a mean square, whose gradient does not pass through the denoiser. `uniforms` choose the times."""
    t = EARLIEST + (LATEST - EARLIEST) * uniforms

    @torch.no_grad()
    def denoised(x: Tensor) -> Tensor:
        z = torch.lerp(x, noise, per_row(t, x))
        return z - per_row(t, x) * flow.velocity(denoiser, z, t, torch.zeros_like(t), trusted.conditions)

    removed = (made - denoised(made)) - (trusted.x - denoised(trusted.x))
    return masked_mean(removed.square(), trusted.loss_mask)
