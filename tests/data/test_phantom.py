import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.data.catalog import build_catalog
from onetake.data.phantom import EF_RANGE, draw_clip, draw_with_masks, measure, write_phantom


@given(st.floats(*EF_RANGE), st.integers(0, 999))
def test_the_measured_ejection_fraction_is_the_drawn_one(ef, seed):
    assert measure(draw_clip(np.random.default_rng(seed), ef, 14)).ef == pytest.approx(ef, abs=2.5)


def test_the_measure_agrees_with_discs_of_known_area():
    y, x = np.mgrid[:64, :64] + 0.5
    discs = np.stack([np.clip(np.hypot(y - 36, x - 32) - radius + 0.4, 0, 1) for radius in (15, 12)])
    found = measure((discs[..., None] * 255).astype(np.uint8))
    assert (found.ef, found.area) == pytest.approx((100 * (1 - 0.8**3), np.pi * 15**2), rel=0.02)


def test_the_masks_outline_the_dark_chamber_and_its_bright_wall():
    frames, masks = draw_with_masks(np.random.default_rng(0), 60, 14)
    areas = (masks == 1).sum((1, 2))
    assert 100 * (1 - (areas.min() / areas.max()) ** 1.5) == pytest.approx(60, abs=2.5)
    assert np.median(frames[masks == 1]) < 30 and np.median(frames[masks == 2]) > 180


def test_each_clip_is_written_with_its_masks_and_a_true_caption(tmp_path):
    write_phantom(tmp_path, 12)
    entries = build_catalog(tmp_path, columns=["ef", "caption"]).entries
    assert [entry.mask for entry in entries] == [f"masks/{index:04}.npz" for index in range(12)]
    assert len({entry.labels["caption"] for entry in entries}) == 12
    for entry in entries:
        is_weak = re.search("weak|poor|faint|sluggish", entry.labels["caption"])
        assert bool(is_weak) == (entry.labels["ef"] < 38)
