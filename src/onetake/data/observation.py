"""Observed frames: which ones a training row is shown, and how they reach the generator.

Each observed frame is encoded alone, as a still. A tokenizer that compresses time would otherwise
mix in its hidden neighbours, and the answer would leak in training and be missing in sampling.
"""

import numpy as np
from torch import Tensor

from onetake.config import ObserveSettings
from onetake.models.tokenizer import LatentGrid

GEOMETRIC_MEAN_OBSERVED = 3.7  # EchoLVFM's p is this over the frame count


def draw_observed(frames: int, settings: ObserveSettings, rng: np.random.Generator) -> list[int]:
    """Indices of the frames shown. At least one frame stays hidden."""
    if frames == 1 or rng.random() >= settings.share:
        return []
    kind = settings.frames
    if kind == "mixed":
        pattern = rng.choice(["first", "one", "every", "prefix", "uniform"], p=[0.25, 0.1, 0.25, 0.25, 0.15])
        if pattern == "first":
            return [0]
        if pattern == "every":
            return list(range(0, frames, int(rng.integers(2, 9))))
        if pattern == "prefix":
            return list(range(int(rng.integers(1, frames // 2 + 1))))
        kind = pattern
    count = 1
    if kind == "uniform":
        count = int(rng.integers(1, frames))
    elif kind == "geometric":
        count = min(int(rng.geometric(min(GEOMETRIC_MEAN_OBSERVED / frames, 1))), frames - 1)
    return sorted(rng.choice(frames, count, replace=False).tolist())


def observed_channels(grid: LatentGrid) -> int:
    return grid.time_factor * (grid.latent_channels + 2) - 1


def observation(grid: LatentGrid, frames: int, shown: list[int], stills: Tensor) -> Tensor:
    """The generator's extra channels (observed_channels, T', H, W), from stills (C, len(shown), H, W).

    A latent frame spans `time_factor` frames, and each has a slot: its still or zeros, then a flag
    for being observed, then one for being padding. A latent's first frame is never padding.
    """
    factor, (channels, _, height, width) = grid.time_factor, stills.shape
    out = stills.new_zeros(observed_channels(grid), grid.latent_frames(frames), height, width)
    flags = factor * channels
    if shown:
        latents, slots = np.divmod(np.add(shown, factor - 1), factor)  # the first frame ends the first latent
        out[:flags].unflatten(0, (factor, channels))[slots, :, latents] = stills.transpose(0, 1)
        out[flags + slots, latents] = 1
    if padding := grid.padded_frames(frames) - frames:
        out[-padding:, -1] = 1
    return out


def known_latents(grid: LatentGrid, shown: list[int]) -> list[int]:
    """The observed frames that fill a latent frame alone. Each has the same index as that latent."""
    return shown if grid.time_factor == 1 else [frame for frame in shown if frame == 0]
