"""Guiding a network away from a weaker one that learned the same task (Karras et al. 2024).

Both make the same mistakes, such as smearing a line into a haze, and the weaker one makes them more.
So going on from the weaker's output past the stronger's takes some of the rest away.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.flows.batch import Network, per_row

MOTION_SHARE = 0.3  # of the push, for what changes over time. With all of it, clips move too much


def autoguided(
    network: Network,
    guide: Network,
    weight: float,
    shown: Callable[[Tensor], Tensor],
    coarse_share: float = 1,
) -> Network:
    """guide + weight (network - guide), for the mean over time of (B, C, T, H, W). A weight of 1 is off.

    The mean over each 3x3 cells gets `coarse_share` of the push (after Sadat et al. 2025). A push there
    clears no line, and draws the layout towards the commonest ones.
    Rows with observed frames are left alone, since a push would take them past those frames.
    `shown` gives each row's flags from its `observed` condition.
    """

    def call(z: Tensor, t: Tensor, h: Tensor, **conditions: Tensor) -> Tensor:
        out = network(z, t, h, **conditions)
        gap = out - guide(z, t, h, **conditions)
        valid = conditions.get("valid", torch.ones_like(z[:, 0, :, 0, 0], dtype=torch.bool))
        valid = valid[:, None, :, None, None]
        still = gap.where(valid, 0).sum(2, keepdim=True) / valid.sum(2, keepdim=True)
        push = (weight - 1) * torch.lerp(still, gap.to(still.dtype), MOTION_SHARE)
        if coarse_share != 1:
            around = F.avg_pool2d(push.flatten(1, 2), 3, stride=1, padding=1, count_include_pad=False)
            push = push - (1 - coarse_share) * around.view_as(push)
        if (observed := conditions.get("observed")) is not None:
            push = push * per_row(~shown(observed).flatten(1).any(1), push)
        return out + push

    return call
