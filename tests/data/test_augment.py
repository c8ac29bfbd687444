import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from onetake.data.augment import video_train_augmentations, video_val_augmentations
from onetake.errors import ConfigError, DataError

KEYS = ["video"]
RESIZE = "resize_smallest_side_aspect_ratio_preserving"


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def noise(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8, generator=seeded(0))


def run(steps, video, **more):
    sample = {"video": video, **more}
    for step in steps.values():
        sample = step(sample)
    return sample


def test_the_steps_and_their_order():
    end = ["normalize", "unsqueeze_padding"]
    training = ["crop_resize", "random_reverse", "reflection_padding", "horizontal_flip", *end]
    assert list(video_train_augmentations(KEYS)) == training
    assert list(video_val_augmentations(KEYS)) == [RESIZE, "center_crop", "reflection_padding", *end]


@pytest.mark.parametrize(
    ("resolution", "targets", "crops"),
    [
        ("1080", "1072x1072 1440x1072 1920x1072", "1072x1072 1424x1072 1904x1072"),
        ("720", "720x720 960x720 1280x720", "704x704 944x704 1264x704"),
        ("512", "512x512 672x512 896x512", "512x512 672x512 896x512"),
        ("480", "480x480 640x480 854x480", "464x464 624x464 848x464"),
        ("360", "320x320 416x320 544x320", "320x320 416x320 544x320"),
        ("256", "256x256 320x256 320x192", "256x256 320x256 320x192"),
        ("128", "128x128 171x128 228x128", "128x128 160x128 224x128"),
    ],
)
def test_validation_sizes(resolution, targets, crops):
    steps = video_val_augmentations(KEYS, resolution)
    for target, crop in zip(targets.split(), crops.split(), strict=True):
        (width, height), crop_size = map(int, target.split("x")), tuple(map(int, crop.split("x")))
        wide = torch.zeros(1, 1, height, width, dtype=torch.uint8)
        assert steps[RESIZE]({"video": wide})["video"] is wide
        assert run(steps, wide)["video"].shape[2:] == crop_size[::-1]
        assert run(steps, wide.transpose(2, 3))["video"].shape[2:] == crop_size


@pytest.mark.parametrize(
    ("crop_height", "expected"),
    [(256, [256, 192, 144]), (270, [256, 192, 144]), (48, [48, 32, 16]), (16, [16] * 3), (5, [16] * 3)],
)
def test_crop_height_is_the_long_side(crop_height, expected):
    steps = video_train_augmentations(KEYS, "64", crop_height)
    for width, short in zip((36, 48, 64), expected, strict=True):
        assert run(steps, noise(1, 2, 36, width))["video"].shape == (1, 2, short, expected[0])
        assert run(steps, noise(1, 2, width, 36))["video"].shape == (1, 2, expected[0], short)


@pytest.mark.parametrize("shape", [(1, 5, 90, 120), (3, 3, 90, 120), (3, 1, 24, 32)])
def test_resizing_equals_pillow_bicubic_on_every_plane(shape):
    video = noise(*shape)
    resized = video_val_augmentations(KEYS, "48")[RESIZE]({"video": video})["video"]
    for plane, found in zip(video.flatten(0, 1), resized.flatten(0, 1), strict=True):
        expected = np.array(Image.fromarray(plane.numpy()).resize((64, 48), Image.Resampling.BICUBIC), int)
        assert np.abs(found.numpy() - expected).max() <= 2


def test_validation_takes_the_centre_and_scales_it_to_plus_minus_one():
    video = noise(3, 2, 64, 64)
    sample = run(video_val_augmentations(KEYS, "64", 32), video, name="a")
    torch.testing.assert_close(sample["video"], video[:, :, 16:48, 16:48] / 255 * 2 - 1)
    assert sample["name"] == "a" and not sample["padding_mask"].any()


@pytest.mark.parametrize(
    ("height", "width", "modes"),
    [(13, 14, ("reflect", "reflect")), (4, 4, ("edge", "edge")), (5, 7, ("edge", "reflect"))],
)
def test_padding_equals_numpy(height, width, modes):
    video = noise(1, 2, height, width)
    sample = video_train_augmentations(KEYS, crop_height=16)["reflection_padding"]({"video": video})
    rows, columns = (((16 - side) // 2, (17 - side) // 2) for side in (height, width))
    expected = np.pad(video.numpy(), ((0, 0), (0, 0), rows, (0, 0)), modes[0])
    expected = np.pad(expected, ((0, 0), (0, 0), (0, 0), columns), modes[1])
    assert np.array_equal(sample["video"], expected)
    mask = np.pad(np.zeros((height, width)), (rows, columns), constant_values=1)
    assert np.array_equal(sample["padding_mask"][0], mask)


def test_the_mask_flips_with_the_picture():
    video = noise(1, 3, 13, 13)
    source, steps = video / 127.5 - 1, video_train_augmentations(KEYS, "13", 16)
    views = [source, source.flip(1), source.flip(3), source.flip(1, 3)]
    seen = []
    for seed in range(200):
        sample = run(steps, video, generator=seeded(seed))
        unpadded = sample["video"][:, :, ~sample["padding_mask"][0, 0]].view(video.shape)
        seen.append([torch.equal(unpadded, view) for view in views].index(True))
    assert np.bincount(seen) / 200 == pytest.approx([0.25] * 4, abs=0.08)


def test_a_tenth_of_crops_are_at_native_scale_and_reach_every_offset():
    video = torch.arange(18 * 18.0).view(1, 1, 18, 18)
    step = video_train_augmentations(KEYS, "40", 16, generator=seeded(0))["crop_resize"]
    crops = [step({"video": video})["video"][0, 0] for _ in range(800)]
    corners = [int(crop[0, 0]) for crop in crops if crop[-1, -1] - crop[0, 0] == 15 * 18 + 15]
    assert len(corners) / 800 == pytest.approx(0.1, abs=0.03)
    assert set(corners) == {18 * top + left for top in range(3) for left in range(3)}


def test_the_sample_generator_comes_before_the_factory_and_the_global_one():
    video = noise(1, 3, 64, 64)

    def draw(factory=None, **more):
        return run(video_train_augmentations(KEYS, "64", 16, generator=factory), video, **more)["video"]

    torch.manual_seed(1)
    expected, state = draw(), torch.get_rng_state()
    assert torch.equal(draw(seeded(1)), expected)
    assert torch.equal(draw(seeded(2), generator=seeded(1)), expected)
    assert not torch.equal(draw(seeded(2)), expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_steps_survive_the_trip_to_a_worker():
    steps, video = video_val_augmentations(KEYS, "32"), noise(1, 2, 40, 40)
    assert torch.equal(run(pickle.loads(pickle.dumps(steps)), video)["video"], run(steps, video)["video"])


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 70), st.integers(1, 70), st.integers(0, 99))
def test_any_clip_gives_a_whole_crop_with_one_draw_for_all_frames(height, width, short, crop, seed):
    video = noise(1, 1, height, width).repeat(3, 3, 1, 1)
    before = video.clone()
    sample = run(video_train_augmentations(KEYS, str(short), crop), video, generator=seeded(seed))
    result, mask = sample["video"], sample["padding_mask"]
    assert max(result.shape[2:]) == max(crop // 16 * 16, 16) and min(result.shape[2:]) % 16 == 0
    assert mask.shape == (1, 1, *result.shape[2:]) and mask.dtype == torch.bool and not mask.all()
    assert result.abs().max() <= 1 and (result == result[:1, :1]).all()
    assert torch.equal(video, before)


@pytest.mark.parametrize("arguments", [("video",), ([],), (KEYS, "720p"), (KEYS, "0"), (KEYS, "64", 0)])
def test_bad_settings_are_refused(arguments):
    with pytest.raises(ConfigError, match="Give"):
        video_train_augmentations(*arguments)


def test_a_clip_of_another_layout_is_refused():
    with pytest.raises(DataError, match=r"\(C, T, H, W\).*\(3, 8, 8\)"):
        run(video_train_augmentations(KEYS), noise(3, 8, 8))
