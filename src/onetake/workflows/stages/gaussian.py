"""The stage that fits the Gaussian whose flow the generator corrects."""

import math

import torch
from torch import Tensor

from onetake.data.batches import spread_evenly
from onetake.data.caches.latents import LatentClip
from onetake.models.generators import Backbone
from onetake.models.generators.gaussian import Gaussian
from onetake.pipeline import ModelSpec
from onetake.pipeline.edits import window_of
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.training.checkpoints import is_intact, newest_first, open_state

FITTED_WINDOWS, FITTED_NUMBERS = 2048, 2**25
FITTED_MASK_NUMBERS = 2**22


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
            windows = _typical_windows(products, spec.gaussian_shape, FITTED_NUMBERS // spec.latent_channels)
            gaussian.fit(torch.cat([_filled(_latents(run, spec, *each), spec) for each in windows]))


def fit_mask_regression(run: Run, products: Products, network: Backbone) -> None:
    spec, masks, windows = products.spec, [], []
    assert spec and spec.masks and spec.gaussian_shape
    shape = (spec.gaussian_shape[0], *spec.cells[0])  # an inherited Gaussian may have another size
    for clip, window in _typical_windows(products, shape, FITTED_MASK_NUMBERS // spec.mask_channels):
        latents, classes = _latents(run, spec, clip, window), run.latents.classes(clip, 0, window)
        masks.append(_filled(spec.masks.packed(classes, latents, spec.time_factor), spec))
        windows.append(_filled(latents, spec))
    network.mask_regression.fit(network.gaussian, torch.cat(masks), torch.cat(windows))


def _typical_windows(
    products: Products, shape: tuple[int, ...], most_cells: int
) -> list[tuple[LatentClip, int]]:
    """Training clips of that size, each with a window's number. Stills count last."""
    usual = [clip for clip in products.latents if clip.split == "train" and tuple(clip.cells) == shape[1:]]
    usual = [clip for clip in usual if clip.frames > 1] or usual
    most = min(FITTED_WINDOWS, 1 + most_cells // math.prod(shape))
    return spread_evenly([(clip, window) for clip in usual for window in range(clip.windows)], most)


def _latents(run: Run, spec: ModelSpec, clip: LatentClip, window: int) -> Tensor:
    return spec.standardise(run.latents.window(clip, 0, window)[0])


def _filled(window: Tensor, spec: ModelSpec) -> Tensor:
    """(C, T, H, W) to a batch of one, of the Gaussian's length. A short clip runs back and forth."""
    assert spec.gaussian_shape
    return window_of(window[None], 0, spec.gaussian_shape[0])


GAUSSIAN = Stage("gaussian", fit_gaussian)
