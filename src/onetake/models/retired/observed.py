"""How the retired backbones take observed frames."""

import torch
from torch import Tensor

from onetake.models.generators.observed import ObservedLayout

SELF_DISTANCE = 1e-3  # squared; keeps the weight of an observed frame on itself finite


def interpolate(layout: ObservedLayout, observed: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
    """An estimate of the whole clip (B, C, T', H, W), and the flags. Both are zero with nothing shown.

    Each frame is the observed stills' mean, weighted by 1 / distance², and each latent its frames' mean.
    """
    if valid is not None:
        observed = observed.where(valid[:, None, :, None, None], 0)
    factor, frames = layout.time_factor, observed.shape[2]
    slots = torch.arange(frames * factor, device=observed.device)
    distances = slots.clamp(min=factor - 1)[:, None] - slots  # the first frame fills the first latent
    weights = layout.shown(observed).flatten(1)[:, None] / (distances.square() + SELF_DISTANCE)
    weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-12)
    weights = weights.unflatten(1, (frames, factor)).mean(2).unflatten(2, (frames, factor))
    return torch.einsum("btus,bscuhw->bcthw", weights, layout.stills(observed)), layout.flags(observed)
