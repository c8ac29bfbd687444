"""Return observed frames as they were given, and carry their detail into the frames near them.

What the decoded clip misses of the true one is taken as a Gaussian process over time, with the kernel
exp(-distance / MEMORY). It is known at the observed frames. Elsewhere its posterior mean is added, and
drawn speckle stands in for the share that stays unknown.
"""

import logging
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from onetake.errors import ConfigError
from onetake.media import fit_frames
from onetake.models.pixels import from_pictures
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline.spec import ModelSpec

logger = logging.getLogger(__name__)

MEMORY = 24  # frames
UNSEEN = 0.1  # so small a share of the speckle's variance would not show, and would only add error


def checked_observed(
    observed: Mapping[int, np.ndarray],
    frames: int,
    size: tuple[int, int],
    spec: ModelSpec,
    tokenizer: Tokenizer,
) -> dict[int, Tensor]:
    """Each as (C, 1, H, W) at `size`."""
    if not observed and spec.observe.share == 1:
        logger.warning("This model always saw an observed frame in training. Give it one for good clips.")
    if observed and not spec.observe.share:
        raise ConfigError("This model was trained without observed frames (observe.share is 0).")
    pictures = {}
    for index, picture in observed.items():
        picture = np.atleast_3d(picture)
        if not 0 <= index < frames:
            raise ConfigError(f"Observed frame {index} is not among the frames 0 to {frames - 1}.")
        if picture.dtype != np.uint8 or picture.shape[2:] not in ((1,), (3,)) or not picture.size:
            found = f"{picture.dtype} {picture.shape}"
            raise ConfigError(f"Observed frame {index} must be uint8 (H, W, 1 or 3), not {found}.")
        fitted = fit_frames(picture[None], size, tokenizer.grid.channels)
        pictures[int(index)] = from_pictures(fitted).to(tokenizer.device)
    return pictures


def decode_with_observed(
    tokenizer: Tokenizer, latents: Tensor, noise: Tensor, frames: int, observed: Mapping[int, Tensor]
) -> Tensor:
    """Latents to (B, C, frames, H, W), given some true frames (B, C, 1, H, W) by their numbers."""
    shown, true = list(observed), torch.cat([*observed.values()], dim=2)
    size = (true.shape[3], true.shape[4])
    kernel = np.exp(-np.abs(np.arange(frames)[:, None] - shown) / MEMORY)  # (frames, shown)
    weights = np.linalg.solve(kernel[shown], kernel.T).T
    reach = weights.sum(1, keepdims=True)
    unknown = np.sqrt((1 - (weights * kernel).sum(1, keepdims=True) / (1 - UNSEEN)).clip(min=0))

    video = tokenizer.decode(latents, frames, size)
    speckle = tokenizer.decode(latents, frames, size, noise) - video
    if len(shown) > 1:
        # The process's prior mean: what the tokenizer loses of a blend, such as an even change over time.
        blend = _mix(weights / reach, true)
        video = video + _scale(reach, blend - tokenizer.decode(tokenizer.encode(blend), frames, size))
    return (video + _mix(weights, true - video[:, :, shown]) + _scale(unknown, speckle)).clamp(-1, 1)


def _mix(weights: np.ndarray, frames: Tensor) -> Tensor:
    return torch.einsum("ts,bcshw->bcthw", frames.new_tensor(weights.tolist()), frames)


def _scale(factors: np.ndarray, frames: Tensor) -> Tensor:
    return frames.new_tensor(factors.tolist())[:, :, None] * frames
