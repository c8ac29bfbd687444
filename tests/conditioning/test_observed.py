import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from onetake.conditioning.observed import draw_observed
from onetake.config.schema import ObserveSettings
from onetake.models.generators.observed import ObservedLayout
from onetake.models.tokenizers.base import LatentGrid


def test_each_frame_has_its_own_slot_and_flags():
    grid = LatentGrid(1, 1, time_factor=4, space_factor=8)
    channels = (
        ObservedLayout(grid.latent_channels, grid.time_factor)
        .pack(7, [0, 2, 5], torch.tensor([10.0, 20, 30]).view(1, 3, 1, 1))[..., 0, 0]
        .T
    )
    assert channels.shape[1] == ObservedLayout(grid.latent_channels, grid.time_factor).channels
    assert channels.tolist() == [
        [0, 0, 0, 10, *(0, 0, 0, 1), *(0, 0, 0)],
        [0, 20, 0, 0, *(0, 1, 0, 0), *(0, 0, 0)],
        [30, 0, 0, 0, *(1, 0, 0, 0), *(0, 1, 1)],
    ]


@given(st.integers(1, 40), st.sampled_from(["mixed", "uniform", "geometric", "one"]), st.integers(0, 999))
def test_some_frame_always_stays_hidden(frames, kind, seed):
    shown = draw_observed(frames, ObserveSettings(share=1, frames=kind), np.random.default_rng(seed))
    assert shown == sorted(set(shown))
    assert set(shown) < set(range(frames))
    assert shown or frames == 1


@pytest.mark.parametrize(
    ("kind", "mean"), [("one", 1), ("uniform", 16), ("geometric", (1 - (1 - 3.7 / 32) ** 31) * 32 / 3.7)]
)
def test_echolvfm_maskings_show_their_expected_number_of_frames(kind, mean):
    rng, settings = np.random.default_rng(0), ObserveSettings(share=1, frames=kind)
    assert np.mean([len(draw_observed(32, settings, rng)) for _ in range(3000)]) == pytest.approx(
        mean, rel=0.05
    )
