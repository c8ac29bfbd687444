"""A first guess at the whole clip from its observed frames.

A token is narrower than its patch, so their fine detail can only reach the output around the blocks.
"""

import torch
from torch import Tensor

NEAREST = 1e-3  # stands in for the distance of an observed frame from itself


def guess_clip(observed: Tensor, channels: int, valid: Tensor | None) -> tuple[Tensor, Tensor]:
    """From the channels of `data.observation` to the guess (B, C, T, H, W), and the flags among them.

    Each frame is the observed stills' mean, weighted by 1 / distance², and each latent its frames' mean.
    With nothing observed the guess is zero.
    """
    if valid is not None:
        observed = observed.where(valid[:, None, :, None, None], 0)
    factor, frames = (observed.shape[1] + 1) // (channels + 2), observed.shape[2]
    stills, flags = observed[:, : factor * channels], observed[:, factor * channels :]
    slots = torch.arange(frames * factor, device=observed.device)
    distances = slots.clamp(min=factor - 1)[:, None] - slots  # the first frame fills the first latent
    shown = flags[:, :factor, :, 0, 0].mT.flatten(1) > 0.5
    weights = shown[:, None] / (distances.square() + NEAREST)
    weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-12)
    weights = weights.unflatten(1, (frames, factor)).mean(2).unflatten(2, (frames, factor))
    return torch.einsum("btus,bscuhw->bcthw", weights, stills.unflatten(1, (factor, channels))), flags
