import pytest
import torch

from onetake.data.whitening import Whitening


@pytest.fixture
def clips():
    """Three correlated channels, and a still part far stronger than the change."""
    torch.manual_seed(0)
    still, change = (
        torch.einsum("cd,ndthw->ncthw", torch.randn(3, 3), torch.randn(50, 3, frames, 4, 4))
        for frames in (1, 5)
    )
    return still + 0.2 * change


def variances(clips):
    still = clips.mean(2, keepdim=True).expand_as(clips)
    rows = (part.transpose(0, 1).flatten(1).double() for part in (still, clips - still))
    return torch.cat([torch.linalg.eigvalsh(each @ each.T / each.shape[1]) for each in rows])


@pytest.mark.parametrize("power", [0.5, 1])
def test_each_variance_is_raised_to_one_less_the_power_and_their_sum_is_kept(clips, power):
    before, after = variances(clips), variances(Whitening.fit(clips, power).apply(clips))
    expected = before ** (1 - power)
    torch.testing.assert_close(after, expected * before.sum() / expected.sum(), rtol=1e-3, atol=0)


@pytest.mark.parametrize("frames", [1, 2, 5])
def test_it_is_undone_at_any_length(clips, frames):
    whitening, some = Whitening.fit(clips, 0.5), clips[:, :, :frames]
    torch.testing.assert_close(whitening.undo(whitening.apply(some)), some, atol=1e-4, rtol=0)


def test_stills_and_blank_clips_are_not_blown_up(clips):
    for data in (clips[:, :, :1], 0 * clips):
        assert Whitening.fit(data, 0.5).apply(clips).abs().max() < 1e3
