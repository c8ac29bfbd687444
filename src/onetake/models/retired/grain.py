"""Speckle and sensor noise, as Gaussian grain on top of a predicted clean latent.

A token is narrower than its patch, so a transformer cannot carry grain through. But the flow onto
N(m, s²) is known: z - (1 - t) m only changes in scale, as a(t) = sqrt((1 - t)² s² + t²). So s is
learned wherever the velocity shows it, and is then right for every jump, the single step included.
"""

import torch
from torch import Tensor

from onetake.models.tangent import add_constant, linear_map, multiply_add

# The spreads start small, move slowly and stay bounded, or they would cover for shapes not learned yet.
FIRST_LOGITS, PACE, MIN_SPREAD, MAX_SPREAD = (-2.8, -2.1), 0.25, 1e-3, 0.3


def kept_share(spread: Tensor, t: Tensor, h: Tensor) -> Tensor:
    """1 - t (a(t) - a(t - h)) / (h a(t)), in a form that holds at h = 0. It is `spread` at t = h = 1."""
    variance, r = spread.square(), t - h
    now, then = (multiply_add(time.square(), variance, (1 - time).square()).sqrt() for time in (t, r))
    lost = multiply_add(t * (t + r), variance, t * (t + r - 2)) / (now * (now + then))
    return add_constant(-lost, variance.new_ones(()))


def add_grain(
    clean: Tensor, z: Tensor, t: Tensor, h: Tensor, logits: Tensor, frame_weights: Tensor
) -> Tensor:
    """clean, z: (B, C, T, H, W). frame_weights: (B, 1, T), each frame's part in the mean over time.

    logits: (B, 2 C, 1, H, W), for the spread of grain that changes with each frame, then of that which stays.
    """
    t, h, frame_weights = t.view(-1, 1, 1, 1, 1), h.view(-1, 1, 1, 1, 1), frame_weights[..., None, None]
    changing, staying = (
        MIN_SPREAD + MAX_SPREAD * (first + PACE * part).sigmoid()
        for first, part in zip(FIRST_LOGITS, logits.chunk(2, dim=1), strict=True)
    )
    # In a mean over T frames the noise shrinks by sqrt(T), and grain that stays does not.
    staying = staying * frame_weights.square().sum(2, keepdim=True).rsqrt()
    changing, staying = kept_share(torch.cat([changing, staying], dim=1), t, h).chunk(2, dim=1)
    rest = multiply_add(z, clean, t - 1)
    still = linear_map(lambda each: (each * frame_weights).sum(2, keepdim=True), rest)
    return multiply_add(clean + still * (staying - changing), rest, changing)
