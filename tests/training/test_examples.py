import numpy as np
import pytest
import torch

import onetake
from onetake.data.caches.latents import LatentCache, LatentClip
from onetake.flows.objectives import build_flow
from onetake.models.generators import Backbone
from onetake.training.examples import Examples


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_augmented_copies_are_rare_at_high_noise(tiny_run, tmp_path, share):
    spec, cache = onetake.load(tiny_run).spec.without_observed(), LatentCache(tmp_path)
    keys, rng = ("clip", "a", "b", "c"), np.random.default_rng(0)
    latents = torch.randn(4, 8, 9, 4, 4, generator=torch.Generator().manual_seed(0))
    for key, each in zip(keys, latents, strict=True):
        cache.write(key, {"starts": torch.tensor([0]), "stills": each})
    clip = LatentClip("clip", "digest", {}, "train", keys, windows=1, frames=9, cells=(4, 4))

    examples = Examples(spec, cache, sample_posterior=False)
    data, draws = examples.on_device(
        examples.load([(clip, rng)] * 5000, augmented=share), build_flow(spec.flow), Backbone(), "cpu"
    )
    is_itself = (data.x == spec.standardise(latents[0])).flatten(1).all(1).float()
    odds = (draws.t / (1 - draws.t) / 2) ** 3
    expected = 1 - share * 3 / 4 / (odds + 1)
    for rows in (draws.t < 0.5, (draws.t > 0.5) & (draws.t < 0.75), draws.t > 0.75):
        assert is_itself[rows].mean().item() == pytest.approx(expected[rows].mean().item(), abs=0.07)
