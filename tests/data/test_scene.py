import pytest
import torch
import torch.nn.functional as F

from onetake.data.scene import MOST_GAIN, Scene


@pytest.fixture
def picture():
    return torch.randn(3, 1, 4, 6, generator=torch.Generator().manual_seed(0))


def test_the_picture_is_the_mean_of_the_clips_and_what_is_left_has_their_mean_square(picture):
    clips = [picture.expand(-1, 2, -1, -1) + 0.5, picture.expand(-1, 7, -1, -1) - 0.5]
    scene = Scene.fit(clips)
    torch.testing.assert_close(torch.tensor(scene.picture), picture[:, 0])
    size = (picture.square().mean() + 0.25).sqrt()
    torch.testing.assert_close(scene.remove(clips[0]), size.expand_as(clips[0]))


@pytest.mark.parametrize("shape", [(3, 1, 4, 6), (2, 3, 5, 4, 6), (3, 2, 7, 3), (3, 2, 1, 1)])
def test_it_is_undone_at_any_length_and_size(picture, shape):
    scene, latents = Scene.fit([picture, 2 * picture]), torch.randn(shape)
    torch.testing.assert_close(scene.add(scene.remove(latents)), latents)


def test_another_size_is_cut_or_extended_about_the_centre(picture):
    drawn = Scene.fit([picture]).add(torch.zeros(3, 1, 6, 2))
    torch.testing.assert_close(drawn, picture[:, :, [0, 0, 1, 2, 3, 3], 2:4])


def test_pooling_before_or_after_gives_the_same(picture):
    scene, latents = Scene.fit([picture, 2 * picture]), torch.randn(3, 5, 4, 6)
    after = F.adaptive_avg_pool2d(scene.remove(latents), 3)
    torch.testing.assert_close(scene.pooled(3).remove(F.adaptive_avg_pool2d(latents, 3)), after)


def test_clips_that_are_all_alike_or_blank_are_not_blown_up(picture):
    assert [Scene.fit([clip, clip]).gain for clip in (picture, 0 * picture)] == [MOST_GAIN] * 2
