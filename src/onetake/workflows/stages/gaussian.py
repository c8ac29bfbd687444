"""The stage that fits the Gaussian whose flow the generator corrects."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from onetake.data.batches import spread_evenly
from onetake.data.caches.latents import LatentClip
from onetake.models.generators.gaussian import Gaussian
from onetake.pipeline import ModelSpec
from onetake.pipeline.edits import window_of
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.training.checkpoints import is_intact, newest_first, open_state

FITTED_WINDOWS, FITTED_NUMBERS = 2048, 2**25


def fit_gaussian(run: Run, products: Products) -> None:
    spec = products.spec
    assert spec is not None
    if not spec.gaussian_shape:
        return
    gaussian = products.gaussian = Gaussian(spec.latent_channels, *spec.gaussian_shape)
    # Trained weights correct one Gaussian, so they keep it.
    if checkpoint := next(filter(is_intact, newest_first(run.folder / "checkpoints" / "generator")), None):
        with open_state(checkpoint) as state:
            stored = {name: state[f"weights/gaussian.{name}"] for name in gaussian.state_dict()}
            gaussian.load_state_dict(stored)
    elif (
        (initial := run.initial())
        and initial.spec.gaussian_shape
        and initial.spec.latent_mean == spec.latent_mean
    ):
        gaussian.load_state_dict(initial.generator.gaussian.state_dict())
    else:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(run.config.seed)
            gaussian.fit(_typical_windows(run, [c for c in products.latents if c.split == "train"], spec))


def _typical_windows(run: Run, clips: Sequence[LatentClip], spec: ModelSpec) -> Tensor:
    """(N, C, T, H, W) of the Gaussian's shape. Short clips run back and forth, and stills count last."""
    assert spec.gaussian_shape
    frames, *cells = spec.gaussian_shape
    usual = [clip for clip in clips if list(clip.cells) == cells]
    usual = [clip for clip in usual if clip.frames > 1] or usual
    most = min(FITTED_WINDOWS, 1 + FITTED_NUMBERS // (spec.latent_channels * math.prod(spec.gaussian_shape)))
    chosen = spread_evenly([(clip, window) for clip in usual for window in range(clip.windows)], most)
    windows = (spec.standardise(run.latents.window(clip, 0, window)[0]) for clip, window in chosen)
    return torch.cat([window_of(each[None], 0, frames) for each in windows])


GAUSSIAN = Stage("gaussian", fit_gaussian)
