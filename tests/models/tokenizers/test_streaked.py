import math

import pytest
import torch
import torch.nn.functional as F

from onetake.models.tokenizers.speckle import band_mismatch
from onetake.models.tokenizers.streaked import DIRECTIONS, WEDGE_REACH, StreakedVAE, leaning, wedge_filters


def waves(angle, period, side=64):
    y, x = torch.meshgrid(torch.arange(side), torch.arange(side), indexing="ij")
    return (2 * math.pi / period * (x * math.cos(angle) + y * math.sin(angle))).cos()[None, None]


def taught(clips, truth, grain=0):
    """A tokenizer that codes `clips`, and whose speckle alone has learned what `truth()` has besides."""
    torch.manual_seed(0)
    tokenizer = StreakedVAE(1, 12, 1, 8, width=16, depth=1, fine_depth=1)
    tokenizer.fit_linear_code([clips + grain + 0.01 * torch.randn(len(clips), 1, 1, 64, 64)])
    optimizer = torch.optim.Adam(tokenizer.streaks.parameters(), 0.1)
    for _ in range(60):
        real = truth()
        plain, _, speckle, error = tokenizer(real, torch.randn(len(clips), 12, 2, 8, 8))
        optimizer.zero_grad()
        (band_mismatch(plain.detach() + speckle, real, torch.ones_like(real)) + error).mean().backward()
        optimizer.step()
    return tokenizer


def test_the_wedges_add_up_to_the_picture():
    picture = torch.randn(1, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    parts = F.conv2d(picture, wedge_filters(), padding=WEDGE_REACH)
    torch.testing.assert_close(parts.sum(1, keepdim=True), picture, atol=1e-5, rtol=0)


@pytest.mark.parametrize("direction", range(DIRECTIONS))
def test_a_wedge_takes_the_waves_of_its_direction_and_leaning_reads_it(direction):
    angle = math.pi * direction / DIRECTIONS
    energies = F.conv2d(waves(angle, 4), wedge_filters()).square().mean((0, 2, 3))
    assert energies[direction] > 0.6 * energies.sum()
    wanted = torch.tensor([math.cos(2 * angle), math.sin(2 * angle)])
    torch.testing.assert_close(leaning(waves(angle, 12))[0, 8, 8], wanted, atol=0.05, rtol=0)


def test_streaks_learn_to_run_along_the_pictures_lines():
    layouts = 0.3 * torch.cat([waves(0, 20), waves(math.pi / 2, 20)])[:, :, None].expand(-1, -1, 2, -1, -1)

    def with_fibres():
        upright = F.avg_pool2d(torch.randn(1, 1, 72, 64), (9, 1), stride=1)
        return layouts + 0.1 * torch.cat([upright, upright.mT])[:, :, None]

    tokenizer = taught(layouts, with_fibres)
    latents = tokenizer.encode(layouts)
    first, second = (tokenizer.decode(latents, noise=torch.randn_like(latents)) for _ in range(2))
    across, down = ((first - second).diff(dim=axis).flatten(1).std(1) for axis in (4, 3))
    assert across[0] > 1.5 * down[0]
    assert down[1] > 1.5 * across[1]


def test_clips_without_grain_get_none():
    clips = 0.3 * torch.cat([waves(0, 20), waves(1, 20)])[:, :, None].expand(-1, -1, 2, -1, -1)
    tokenizer = taught(clips, lambda: clips)
    latents = tokenizer.encode(clips)
    drawn = tokenizer.decode(latents, noise=torch.randn_like(latents))
    assert (drawn - clips).std() < 1 / 255


def test_fresh_grain_is_drawn_as_strong_as_the_clips_own():
    clips = 0.3 * torch.cat([waves(0, 20), waves(1, 20)])[:, :, None].expand(-1, -1, 2, -1, -1)
    tokenizer = taught(clips, lambda: clips + 0.06 * torch.randn_like(clips), 0.06 * torch.randn_like(clips))
    latents = tokenizer.encode(clips + 0.06 * torch.randn_like(clips))
    drawn = tokenizer.decode(latents, noise=torch.randn_like(latents))
    assert drawn.diff(dim=2).std().item() == pytest.approx(0.06 * 2**0.5, rel=0.2)
