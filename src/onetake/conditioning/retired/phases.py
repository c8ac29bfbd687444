"""The phase of a window's motion, such as where in a heartbeat it starts, as one more label.

Beats of one strength and every phase lie on a ring, and one smooth pass from noise would fill that ring in:
clips would beat less than they should. Choosing the phase first avoids that. It says nothing of who
the patient is, so unlike a cluster it does not invite copying.

A window's time course is how far each frame shows the data's two strongest patterns of change. Its
phase is the nearest of a few typical courses, whatever its strength.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from onetake.conditioning.condition import Example, Values
from onetake.conditioning.observed import ObservedFrames
from onetake.conditioning.retired.clusters import Clusters
from onetake.conditioning.retired.patterns import changes

MOMENTS = 9  # courses are resampled to this length, so that any window has one


class Phases(Clusters):
    NAME: ClassVar[str] = "phase"
    COLUMN: ClassVar[str] = "(phase)"
    FIRST_DIGITS: ClassVar[int] = 4099
    patterns: list[list[float]]
    courses: list[list[float]]

    def of_latents(self, latents: Tensor) -> int:
        return int(np.square(_course(latents, np.array(self.patterns)) - self.courses).sum(1).argmin())

    def of_example(self, example: Example, earlier: Values, rng: np.random.Generator) -> Tensor:
        if example.layout.shows_rest(earlier[ObservedFrames.NAME]):  # an edit keeps its clip's timing
            return torch.tensor([float(self._number(example))])
        return super().of_example(example, earlier, rng)

    def _number(self, example: Example) -> float:
        return self.of_latents(example.latents)


def _course(latents: Tensor, patterns: np.ndarray) -> np.ndarray:
    frames = np.arange(latents.shape[1])
    moments = np.linspace(0, frames[-1], MOMENTS)
    course = np.ravel([np.interp(moments, frames, each) for each in patterns @ changes(latents).numpy().T])
    return course / max(np.linalg.norm(course), 1e-6)
