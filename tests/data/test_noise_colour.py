import pytest
import torch

from onetake.conditioning.observed import pad_in_time
from onetake.data.noise_colour import NoiseColour

SHAPE = (2, 4, 6, 8)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def directions():
    """At unit length: a picture that stays, and one that fades into its negative."""
    pictures, courses = normal(2, 2, 1, 6, 8, seed=1), torch.tensor([[1.0, 1, 1, 1], [3, 1, -1, -3]])
    both = (pictures * courses[:, None, :, None, None]).flatten(1)
    return both / both.norm(dim=1, keepdim=True)


@pytest.fixture(scope="module")
def windows(directions):
    strong = (normal(2000, 2, seed=2) * torch.tensor([9, 6])) @ directions
    return list(5 + strong.view(-1, *SHAPE) + 0.3 * normal(2000, *SHAPE, seed=3))


@pytest.mark.parametrize("power", [0.5, 1])
def test_the_noise_spreads_as_the_clips_do_where_they_are_strong_and_stays_white_elsewhere(
    directions, windows, power
):
    colour, white = NoiseColour.fit(windows, len(windows), power), normal(4000, *SHAPE)
    noise = colour.apply(white).flatten(1)
    # The change has one of the three courses about the mean, and its noise has all of them.
    expected = torch.tensor([9, 6 / 3**0.5]) ** power
    torch.testing.assert_close((noise @ directions.T).std(0), expected, atol=0, rtol=0.06)
    assert torch.linalg.matrix_rank(noise - white.flatten(1), rtol=1e-3) == 1 + 3


def test_padding_changes_nothing(windows):
    colour, white = NoiseColour.fit(windows, len(windows), 1), normal(1, *SHAPE)
    padded = colour.apply(pad_in_time(white, 6), torch.arange(6)[None] < 4)
    torch.testing.assert_close(padded, pad_in_time(colour.apply(white), 6))


@pytest.mark.parametrize("shape", [(2, 1, 6, 8), (2, 7, 12, 20), (2, 2, 1, 1)])
def test_any_length_and_size_is_coloured(windows, shape):
    white = normal(500, *shape)
    assert NoiseColour.fit(windows, len(windows), 1).apply(white).var() > white.var()


def test_the_patterns_are_too_few_to_hold_the_clips():
    windows = list(10 * normal(12, *SHAPE))
    colour = NoiseColour.fit(windows, 12, 1)
    assert len(colour.still.gains) == len(colour.change.gains) == 3
    white = normal(1, *SHAPE)
    assert NoiseColour.fit(windows[:1], 1, 1).apply(white).equal(white)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-8], lambda text: "?" + text, lambda text: "/" * len(text)]
)
def test_damaged_patterns_are_noticed(windows, damage):
    colour = NoiseColour.fit(windows, len(windows), 1)
    damaged = colour.change.model_copy(update={"packed": damage(colour.change.packed)})
    assert colour.fits(2)
    assert not colour.fits(3)
    assert not colour.model_copy(update={"change": damaged}).fits(2)
