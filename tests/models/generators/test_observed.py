import pytest
import torch

from onetake.models.generators.observed import ObservedLayout
from onetake.models.retired.observed import interpolate


def interpolated(factor, frames, stills):
    values = torch.tensor([*stills.values()], dtype=torch.float32).expand(2, -1)[..., None, None]
    observed = ObservedLayout(2, factor).pack(frames, list(stills), values)
    return interpolate(ObservedLayout(2, factor), observed[None], None)[0][0, 0].flatten().tolist()


@pytest.mark.parametrize("factor", [1, 4, 8])
def test_one_frame_is_held_and_none_gives_zero(factor):
    assert interpolated(factor, 9, {3: 7}) == pytest.approx([7] * (8 // factor + 1))
    assert not any(interpolated(factor, 9, {}))


def test_frames_between_observed_ones_follow_the_nearer():
    assert interpolated(1, 5, {0: 0, 4: 10}) == pytest.approx([0, 1, 5, 9, 10], abs=0.01)
    assert interpolated(4, 5, {0: 0, 4: 10}) == pytest.approx([0, (1 + 5 + 9 + 10) / 4], abs=0.01)
