import numpy as np
import pytest

from onetake.evaluation.realism.completion import score_completion


def test_only_hidden_frames_count_and_baselines_match_their_closed_forms():
    ramp = np.broadcast_to(10 * np.arange(9, dtype=np.uint8)[:, None, None, None], (9, 12, 12, 1))

    def five_levels_off(place, observed):
        made = ramp + 5
        made[list(observed)] = 255
        return made

    def decibels(*errors):
        return pytest.approx(10 * np.log10(255**2 / np.mean(np.square(errors))), abs=1e-3)

    first, every = score_completion([ramp, ramp[:1]], five_levels_off, "ab")
    assert (first.keep, first.clips, every.keep) == ("first", 1, "every:4")
    assert first.model.psnr == decibels(5) == every.model.psnr
    assert first.repeat.psnr == decibels(*range(10, 90, 10))
    assert every.repeat.psnr == decibels(10, 20, 10)
    assert (every.blend.psnr, every.blend.ssim) == pytest.approx((100, 1))
