import numpy as np
import pytest
import torch

from onetake.models.tokenizers.sliding import SlidingVAE
from onetake.models.tokenizers.warping import inverse, moved, steps_between_frames

INNER = (..., slice(12, -12), slice(12, -12))


def waves(places):
    """(1, 1, T, 64, 96): smooth waves of all directions, moved to each (across, down) in turn."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:64, :96]
    parts = [(*rng.normal(0, 0.15, 2), rng.uniform(0, 7)) for _ in range(40)]
    frames = [sum(np.cos(a * (x - dx) + b * (y - dy) + c) for a, b, c in parts) / 15 for dx, dy in places]
    return torch.tensor(np.stack(frames), dtype=torch.float32)[None, None]


def fitted():
    torch.manual_seed(0)
    tokenizer = SlidingVAE(1, 34, 4, 16, width=16, depth=1, fine_depth=1)
    tokenizer.fit_linear_code([waves([(3 * index, 5 * index)]) for index in range(40)])
    return tokenizer


@pytest.mark.parametrize("step", [(0.5, 0), (0, -0.5), (-0.3, 0.7)])
def test_the_steps_are_those_that_the_picture_took(step):
    found = steps_between_frames(waves([(0, 0), step])[0], (4, 6))
    assert found.mean((0, 2, 3, 4)).tolist() == pytest.approx(step, abs=0.08)


def test_a_blank_place_that_flashes_does_not_move():
    grey = torch.tensor([0.0, 1.0])[None, :, None, None].expand(1, 2, 32, 32)
    assert not steps_between_frames(grey, (2, 2)).any()


def test_moving_gives_the_picture_at_that_place():
    shifts = torch.tensor([2.5, -1.25]).view(1, 2, 1, 1, 1).expand(1, 2, 1, 4, 6)
    result = moved(waves([(0, 0)]), shifts)
    torch.testing.assert_close(result[INNER], waves([(2.5, -1.25)])[INNER], atol=0.01, rtol=0)


def test_the_inverse_of_a_zoom_is_the_opposite_zoom():
    """x - s(x) = 0.8 x is undone by x - r(x) = x / 0.8."""
    x = 16 * (torch.arange(12) - 5.5)
    shifts = torch.stack([0.2 * x.expand(12, 12), torch.zeros(12, 12)])[None, :, None]
    assert inverse(shifts, 16)[0, 0, 0, 0, 3:9].tolist() == pytest.approx((-0.25 * x[3:9]).tolist(), abs=0.25)


def test_a_slide_goes_into_the_shift_channels_and_comes_back():
    tokenizer, clip = fitted(), waves([(0.25 * frame, 0) for frame in range(9)])
    latents = tokenizer.encode(clip)
    assert (8 * latents[0, -2:].mean((2, 3))).flatten().tolist() == pytest.approx([0, 1, 2, 0, 0, 0], abs=0.4)
    jumped = tokenizer.encode(clip[:, :, -1:])[0, :-2, 0] - latents[0, :-2, 0]
    change = latents[0, :-2, -1] - latents[0, :-2, 0]
    assert change[..., :-1].norm() < 0.1 * jumped[..., :-1].norm()  # the last column loses what slides out
    assert (tokenizer.decode(latents) - clip)[INNER].std() < 0.2 * (clip[:, :, -1] - clip[:, :, 0]).std()


def test_the_speckle_slides_with_the_picture():
    tokenizer = fitted()
    tokenizer.streaks.strength.bias.data = torch.tensor([2.0, -30, -30])  # only the field that stays
    latents = tokenizer.encode(waves([(0, 0)] * 5))
    latents[:, -2, 1] = 4 / 8
    noise = torch.randn_like(latents)
    speckle = (tokenizer.render(latents, noise) - tokenizer.render(latents))[0, 0].detach()
    assert speckle.std() > 0.01
    torch.testing.assert_close(speckle[4, :, 4:], speckle[0, :, :-4], atol=1e-3, rtol=0)
