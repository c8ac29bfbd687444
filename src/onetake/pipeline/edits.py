"""Edits: the flow starts part of the way from a clip to noise, and jumps from there in one pass.

With a Gaussian, the motion has reached pure noise at a strength of 0.5, and the clip's mean picture is kept
until then. From there to 1 that picture fades too. A stored model with a rest frame keeps that frame instead.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from onetake.errors import ConfigError
from onetake.media import fit_frames
from onetake.models.generators.gaussian import Coordinates
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline.regions import Region, checked_region

DEFAULT_STRENGTH = 0.5
TOLERANCE = 0.2  # of standardised latents: how far a kept cell may be from the source's


class Edit(NamedTuple):
    """What a caller asked for, at the model's size."""

    source: np.ndarray  # uint8 (T, H, W, C)
    strength: float
    region: Region | None


class EditStart(NamedTuple):
    """One window of an edit, as the sampler takes it."""

    latents: Tensor  # (1, C, T', H', W')
    stills: Tensor  # each frame encoded alone, (C, T, H', W')
    strength: float
    kept: Tensor | None  # with a region: how far each cell is outside it, from 0 to 1, (H', W')


def checked_source(source: np.ndarray, frames: int | None) -> np.ndarray:
    """The frames to edit, uint8 (T, H, W, C)."""
    source = np.asarray(source)
    clip = source[..., None] if source.ndim == 3 else source
    if clip.dtype != np.uint8 or clip.shape[3:] not in ((1,), (3,)) or not clip.size:
        raise ConfigError(f"The source must be uint8 (T, H, W, 1 or 3), not {source.dtype} {source.shape}.")
    if (frames or 0) > len(clip):
        raise ConfigError(
            f"The source has {len(clip)} frames, so its edit cannot have {frames}. Ask for fewer."
        )
    return clip[:frames]


def checked_edit(
    source: np.ndarray | None,
    strength: float | None,
    region: np.ndarray | None,
    size: tuple[int, int],
    tokenizer: Tokenizer | None,
) -> Edit | None:
    """None also if nothing of the source is to be kept."""
    if source is None and (strength is not None or region is not None):
        raise ConfigError("A strength or a region is that of an edit. Give the clip as --from or source=.")
    if strength is None:
        strength = DEFAULT_STRENGTH if region is None else 1
    if not 0 <= strength <= 1:
        raise ConfigError(f"The strength runs from 0, which keeps the clip, to 1. It cannot be {strength}.")
    if source is None or (strength == 1 and region is None):
        return None
    if not tokenizer:
        raise ConfigError("An edit needs a tokenizer to encode its clip. Give --tokenizer.")
    inside = None if region is None else checked_region(region, source.shape, size)
    return Edit(fit_frames(source, size, tokenizer.grid.channels), float(strength), inside)


def there_and_back(length: int, start: int, frames: int) -> np.ndarray:
    """Frame numbers from `start`. Past its end a clip runs backwards, so that its motion does not stop."""
    period = max(2 * length - 2, 1)
    places = np.arange(start, start + frames) % period
    return np.minimum(places, period - places)


def window_of(video: Tensor, start: int, frames: int) -> Tensor:
    """Of (B, C, T, H, W)."""
    return video[:, :, there_and_back(video.shape[2], start, frames)]


def start_time(strength: float, keeps_picture: bool) -> float:
    return 1 - max(1 - (2 if keeps_picture else 1) * strength, 0) ** 2


def picture_noise(strength: float) -> float:
    return max(2 * strength - 1, 0)


def with_picture_of(source: Tensor, prior: Coordinates, noise: Tensor, t: float, level: float) -> Tensor:
    """The flow at the time t, on its way from `noise` to `source`, with the noise of its mean picture chosen.

    That noise is the one which the Gaussian's flow would turn into the source's picture, mixed with fresh
    noise by `level`. So the picture comes back as far as the new labels allow.
    """
    whitened, times = prior.whiten(source), noise.new_full((len(noise),), t)
    own = (1 - level**2) ** 0.5 * prior.analyse(whitened) / prior.spread + level * prior.analyse(noise)
    picture, motion = prior.jump(times, times)[0] * own, prior.analyse(torch.lerp(whitened, noise, t))
    return prior.synthesise(torch.cat([picture[:, :1], motion[:, 1:]], dim=1))


class Layout:
    """Makes a clip's mean picture that of the source around a region, so that the two line up.

    The generator's Gaussian has mean pictures A u, of unit coefficients u. A picture that misses the source's
    by d, in cells of weight W, gets the likeliest change: A (A' W² A + TOLERANCE²)⁻¹ A' W² d.
    The motion is left free, since the motion around a region would bring the old labels back.
    """

    def __init__(self, prior: Coordinates, source: Tensor, kept: Tensor) -> None:
        self.prior, self.source = prior, source
        spread = (prior.spread / prior.gain)[0, 0, : prior.basis.shape[1]] / source.shape[2] ** 0.5
        self.pictures = prior.basis * spread
        self.weighted = self.pictures * kept.expand_as(source[0, :, 0]).reshape(-1, 1).square()
        self.normal = self.pictures.T @ self.weighted + TOLERANCE**2 * torch.eye(
            len(spread), device=spread.device
        )

    def change(self, latents: Tensor) -> Tensor:
        miss = (self.source - latents).mean(2).flatten(1) @ self.weighted
        change = torch.linalg.solve_ex(self.normal, miss.T).result.T @ self.pictures.T
        return change.view_as(latents[:, :, :1]).expand_as(latents)

    def start(self, z: Tensor, t: float) -> Tensor:
        """z, moved so that the Gaussian's own flow from the time t ends at such a clip."""
        prior, times = self.prior, z.new_full((len(z),), t)
        scale = prior.spread / prior.gain / prior.jump(times, times)[0]
        end = prior.synthesise(scale * prior.analyse(z)) + prior.mean + prior.interpolated
        return z + prior.synthesise(prior.analyse(self.change(end)) / scale)


def decode_with_detail(
    tokenizer: Tokenizer, latents: Tensor, noise: Tensor, source: Tensor, start: EditStart
) -> Tensor:
    """What the tokenizer loses of the source is added back as far as the edit keeps it.

    Drawn speckle makes up the rest of that detail's variance.
    """
    shape, kept = (source.shape[2], (source.shape[3], source.shape[4])), 1 - start.strength**2
    speckled = tokenizer.decode(latents, *shape, noise)
    if not kept:
        return speckled
    video, detail = tokenizer.decode(latents, *shape), source - tokenizer.decode(start.latents, *shape)
    # The detail holds the old motion too, which must fade as it does in the latents.
    detail = detail.mean(2, keepdim=True).lerp(detail, max(1 - 2 * start.strength, 0))
    return (video.lerp(speckled, (1 - kept**2) ** 0.5) + kept * detail).clamp(-1, 1)
