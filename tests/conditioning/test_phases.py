import numpy as np
import torch

from onetake.conditioning.phases import Phases


def test_a_phase_follows_where_a_beat_starts_and_neither_its_strength_nor_the_anatomy():
    generator = torch.Generator().manual_seed(0)
    pattern = torch.randn(4, 1, 6, 10, generator=generator)

    def window(start, strength):
        beat = (2 * torch.pi * (torch.arange(5) / 4 + start)).cos()[:, None, None]
        anatomy, grain = (torch.randn(4, frames, 6, 10, generator=generator) for frames in (1, 5))
        return 3 * anatomy + strength * beat * pattern + 0.02 * grain

    starts = np.random.default_rng(0).random(200)
    phases = Phases.typical_of([window(start, 0.5 + index % 3) for index, start in enumerate(starts)], 8)
    weak, strong = (
        [phases.of_latents(window(start, each)) for start in np.sort(starts)] for each in (0.4, 3)
    )
    assert np.mean(np.equal(weak, strong)) > 0.97
    assert len(set(strong)) == 8
    assert np.count_nonzero(np.diff(strong)) <= 8  # each phase is one arc of the cycle


def test_clips_without_motion_have_one_phase():
    still = torch.ones(4, 5, 2, 2)
    phases = Phases.typical_of([still] * 10, 8)
    assert (len(phases.courses), phases.of_latents(still), phases.of_latents(still[:, :1])) == (1, 0, 0)
