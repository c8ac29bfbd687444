import numpy as np
import pytest
import torch

import onetake
from onetake.data.latent_cache import LatentCache, LatentClip
from onetake.flows.objectives import build_flow
from onetake.training.examples import Examples


@pytest.mark.parametrize("fade", [False, True])
def test_fading_views_leave_the_noisiest_times_to_the_clip_itself(tiny_run, tmp_path, fade):
    spec, cache = onetake.load(tiny_run).spec.without_observed(), LatentCache(tmp_path)
    keys, rng = ("clip", "a", "b", "c"), np.random.default_rng(0)
    latents = torch.randn(4, 1, 8, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    for key, each in zip(keys, latents, strict=True):
        cache.write(key, {"starts": torch.tensor([0]), "stills": torch.zeros(8, 9, 4, 4), "latents": each})
    spec = spec.model_copy(update={"clusters": None, "phases": None})
    clip = LatentClip("clip", "digest", {}, "train", keys, windows=1, frames=9, cells=(4, 4))

    examples = Examples(spec, cache, sample_posterior=False, fade_views=fade)
    data, draws = examples.on_device(examples.load([(clip, rng)] * 1500), build_flow(spec.flow), "cpu")
    is_itself = (data.x == spec.standardise(latents[0, 0])).flatten(1).all(1).float()
    odds = (draws.t / (1 - draws.t) / 5) ** 3 * fade
    expected = (odds + 1 / 4) / (odds + 1)
    for rows in (draws.t < 0.7, (draws.t > 0.7) & (draws.t < 0.9), draws.t > 0.9):
        assert is_itself[rows].mean().item() == pytest.approx(expected[rows].mean().item(), abs=0.07)
