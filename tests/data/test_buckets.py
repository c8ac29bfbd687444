import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.data.buckets import BucketConfig, Shape, buckets_for_data

PRESETS = [f"BucketConfigHardCoded{n}" for n in (1, 2, 3)] + ["DefaultBucketConfig", "BucketConfig3AR"]
sides = st.integers(1, 4000)
shapes = st.builds(Shape, st.integers(1, 4), st.integers(1, 4), st.integers(1, 4))


def preset(name, **settings):
    return BucketConfig.from_class_name(name, settings)


def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("make_rng", [np.random.RandomState, np.random.default_rng])
@pytest.mark.parametrize(
    ("number", "source", "expected"),
    [
        (1, (900, 900), {(384, 384): 0.4, (512, 512): 0.6}),
        (1, (1920, 1080), {(720, 480): 1}),
        (2, (1080, 1920), {(240, 360): 0.2, (360, 540): 0.5, (480, 720): 0.3}),
        (2, (384, 384), {(256, 256): 2 / 7, (384, 384): 5 / 7}),
        (3, (1920, 1080), {(360, 240): 0.2, (540, 360): 0.5, (720, 480): 0.2, (1080, 720): 0.1}),
        (3, (800, 800), {(256, 256): 0.2, (384, 384): 0.5, (512, 512): 0.2, (768, 768): 0.1}),
        (3, (20, 30), {(240, 360): 1}),
    ],
)
def test_sizes_are_drawn_by_the_weights_of_those_that_fit(number, source, expected, make_rng):
    config, draws = preset(f"BucketConfigHardCoded{number}"), make_rng(0)
    counts = Counter(config.preprocess(9, *source, draws) for _ in range(1500))
    assert {size: count / 1500 for size, count in counts.items()} == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(("name", "ratios"), [("DefaultBucketConfig", 9), ("BucketConfig3AR", 3)])
def test_side_presets_hold_131_sizes(name, ratios):
    buckets = preset(name).buckets
    assert len(buckets) == ratios
    assert len({size for sizes, _ in buckets.values() for size in sizes}) == 131


def test_a_size_weighs_what_its_area_band_does():
    weight = dict(zip(*preset("DefaultBucketConfig").buckets[1.0], strict=True))
    relative = [weight[side, side] / weight[256, 256] for side in (144, 240, 384, 512, 576, 720, 768, 1440)]
    assert relative == pytest.approx([w / 0.4 for w in (0.05, 0.05, 0.4, 0.1, 0.1, 0.03, 0.02, 0.02)])


@pytest.mark.parametrize(
    ("size", "frames", "expected"),
    [
        ((480, 720), 200, (49, 480, 720)),
        ((360, 540), 16, (9, 352, 528)),
        ((360, 540), 17, (17, 352, 528)),
        ((720, 1080), 200, (17, 720, 1072)),
        ((256, 256), 1, (1, 256, 256)),
        ((8000, 8000), 30, (1, 8000, 8000)),
        ((8, 8), 9, (9, 16, 16)),
    ],
)
def test_a_call_fits_the_shape_to_the_limits(size, frames, expected):
    assert BucketConfig({1: ([size], [1])})(frames, 500, 500, rng()) == Shape(*expected)


def test_the_limits_are_settings():
    config = preset("BucketConfigHardCoded1", multiple=100, max_frames=20, frame_stride=4)
    assert config(99, 1000, 1500, rng()) == Shape(17, 400, 700)
    assert preset("BucketConfigHardCoded1", max_cost=480 * 720 * 10)(99, 1000, 1500, rng()).frames == 9


def test_building_changes_neither_its_input_nor_other_configs():
    weights = np.array([6.0, 2.0])
    first = BucketConfig({1: (np.array([[64, 64], [32, 32]]), weights)})
    BucketConfig({2: ([(64, 32)], [1])})
    assert weights.tolist() == [6, 2]
    assert first.buckets == {1: ([(32, 32), (64, 64)], [0.25, 0.75])}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: BucketConfig({1: ([(16, 16)], [1, 2])}), "1 sizes and 2 weights"),
        (lambda: BucketConfig({1: ([(16, 16)], [0])}), "positive weight"),
        (lambda: BucketConfig({1: ([(0, 16)], [1])}), "height"),
        (lambda: BucketConfig({}), "no buckets"),
        (lambda: preset("np"), ", ".join(PRESETS)),
        (lambda: preset(PRESETS[0], max_frame=3), "Did you mean 'max_frames'"),
        (lambda: preset(PRESETS[0])(9, 10, 0, rng()), "width"),
        (lambda: buckets_for_data([1], 0, 8), "size"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@given(st.sampled_from(PRESETS), st.integers(1, 500), sides, sides)
def test_any_clip_gets_a_shape_within_the_limits(name, frames, height, width):
    shape = preset(name)(frames, height, width, rng())
    assert shape.height % 16 == shape.width % 16 == 0
    assert shape.frames % 8 == 1 and shape.frames <= min(frames, 49)
    assert 0 < shape.cost <= 16_934_400
    assert shape.height * shape.width <= max(height * width, 480 * 720)


@given(shapes, shapes)
def test_shapes_are_totally_ordered_by_cost(a, b):
    assert (a < b) + (a == b) + (a > b) == 1
    assert min(a, b).cost <= max(a, b).cost
    assert len({a, b}) == 1 + (a != b)


@pytest.mark.parametrize(
    ("source", "expected"),
    [((112, 112), (96, 96)), ((1080, 1920), (72, 128)), ((1920, 1080), (128, 72)), ((20, 30), (80, 120))],
)
def test_data_buckets_keep_the_ratio_and_the_area(source, expected):
    config = buckets_for_data([1, 9 / 16, 16 / 9, 2 / 3], 96, 8)
    assert config.preprocess(1, *source, rng()) == expected
    assert config(1, *source, rng()) == Shape(1, *expected)


@given(st.integers(1, 300), st.sampled_from([1, 4, 16, 32]))
def test_a_square_stays_square_and_exact_where_it_can(size, multiple):
    height, width = buckets_for_data([1], size, multiple).preprocess(1, 50, 50, rng())
    assert height == width and height % multiple == 0 and abs(height - size) < multiple


@given(st.floats(1 / 3, 3), st.integers(64, 512), st.sampled_from([2, 4, 8]))
def test_data_buckets_are_near_what_was_asked(ratio, size, multiple):
    height, width = buckets_for_data([ratio], size, multiple).preprocess(1, 1, 1, rng())
    assert height % multiple == width % multiple == 0
    assert abs(math.log(height * width / size**2)) < 0.25
    assert abs(math.log(height / width / ratio)) < 0.25


@given(st.lists(st.tuples(sides, sides), min_size=1, max_size=8))
def test_other_clips_never_change_a_bucket(clips):
    together = buckets_for_data((height / width for height, width in clips), 64, 8)
    for height, width in clips:
        alone = buckets_for_data([height / width], 64, 8)
        assert together.preprocess(1, height, width, rng()) == alone.preprocess(1, height, width, rng())


def test_buckets_and_labels_load_no_heavy_library():
    code = "import sys, onetake.data.buckets, onetake.data.labels.matching; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "pandas", "openpyxl"} & set(loaded.split())
