import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.data.phantom import EF_RANGE, draw_clip, measure


@given(st.floats(*EF_RANGE), st.integers(0, 999))
def test_the_measured_ejection_fraction_is_the_drawn_one(ef, seed):
    assert measure(draw_clip(np.random.default_rng(seed), ef, 14)).ef == pytest.approx(ef, abs=2.5)


def test_the_measure_agrees_with_discs_of_known_area():
    y, x = np.mgrid[:64, :64] + 0.5
    discs = np.stack([np.clip(np.hypot(y - 36, x - 32) - radius + 0.4, 0, 1) for radius in (15, 12)])
    found = measure((discs[..., None] * 255).astype(np.uint8))
    assert (found.ef, found.area) == pytest.approx((100 * (1 - 0.8**3), np.pi * 15**2), rel=0.02)
