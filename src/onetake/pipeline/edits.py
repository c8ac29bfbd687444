"""Edits: the flow starts part of the way from a clip to noise, and jumps from there in one pass.

A model with a rest frame has reached pure noise at a strength of 0.5, and is shown that frame instead.
From there to 1 the frame turns into noise too.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from onetake.errors import ConfigError
from onetake.models.tokenizers.base import Tokenizer

DEFAULT_STRENGTH = 0.5


class Edit(NamedTuple):
    source: Tensor  # (B or 1, C, T, H, W): pixels in an order, and latents for the sampler
    strength: float
    stills: Tensor | None = None  # for the sampler: each frame encoded alone, (C, T, H, W)


def checked_source(
    source: np.ndarray | None, strength: float | None, frames: int | None
) -> np.ndarray | None:
    """The frames to edit, uint8 (T, H, W, C)."""
    if source is None:
        if strength is not None:
            raise ConfigError(
                "A strength is that of an edit. Give the clip to edit as --from, or as source=."
            )
        return None
    if strength is not None and not 0 <= strength <= 1:
        raise ConfigError(f"The strength runs from 0, which keeps the clip, to 1. It cannot be {strength}.")
    source = np.asarray(source)
    clip = source[..., None] if source.ndim == 3 else source
    if clip.dtype != np.uint8 or clip.shape[3:] not in ((1,), (3,)) or not clip.size:
        raise ConfigError(f"The source must be uint8 (T, H, W, 1 or 3), not {source.dtype} {source.shape}.")
    if frames is not None and frames > len(clip):
        raise ConfigError(
            f"The clip to edit has {len(clip)} frames, not {frames}. Leave the frame count out."
        )
    return clip[:frames]


def window_of(video: Tensor, start: int, frames: int) -> Tensor:
    """Of (B, C, T, H, W). Past its end a clip runs backwards, so that its motion does not stop."""
    there_and_back = max(2 * video.shape[2] - 2, 1)
    places = torch.arange(start, start + frames, device=video.device) % there_and_back
    return video[:, :, places.minimum(there_and_back - places)]


def starting_point(latents: Tensor, noise: Tensor, strength: float, has_rest: bool) -> tuple[Tensor, float]:
    """z and t, from standardised latents."""
    t = 1 - max(1 - (2 if has_rest else 1) * strength, 0) ** 2
    return torch.lerp(latents, noise, t), t


def rest_noise(strength: float) -> float:
    return max(2 * strength - 1, 0)


def decode_with_detail(
    tokenizer: Tokenizer, latents: Tensor, noise: Tensor, source: Tensor, coded: Tensor, strength: float
) -> Tensor:
    """What the tokenizer loses of the source is added back as far as the edit keeps it.

    Drawn speckle makes up the rest of that detail's variance. `coded` are the source's latents.
    """
    shape, kept = (source.shape[2], (source.shape[3], source.shape[4])), 1 - strength**2
    video = tokenizer.decode(latents, *shape)
    speckle = tokenizer.decode(latents, *shape, noise) - video
    detail = source - tokenizer.decode(coded, *shape)
    # The detail holds the old motion too, which must fade as it does in the latents.
    detail = detail.mean(2, keepdim=True).lerp(detail, max(1 - 2 * strength, 0))
    return (video + kept * detail + (1 - kept**2) ** 0.5 * speckle).clamp(-1, 1)
