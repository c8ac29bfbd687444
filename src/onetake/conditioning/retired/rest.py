"""The rest frame: the end of a motion that shows the subject and hides the labels, such as end-diastole.

A label such as the ejection fraction shows in the mean picture and in every other frame, so a generator
that is given those returns the old clip. An edit is given the rest frame alone, with the motion's phase.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from onetake.conditioning.condition import Example
from onetake.conditioning.retired.patterns import changes
from onetake.config.schema import Settings, Share
from onetake.data.randomness import normal
from onetake.models.generators.observed import ObservedLayout

NOISY_SHARE = 0.25  # of the training rows. They teach the strengths above 0.5

StillsOf = Callable[[list[int]], Tensor]  # as `Example.stills`


class RestFrame(Settings):
    pattern: list[float]
    """A pattern of change. The rest frame is the one that shows it most."""
    share: Share
    """Of the training rows, those that are shown this frame alone."""

    def number(self, stills: Tensor) -> int:
        """Among a window's standardised stills (C, T, H, W)."""
        return int((changes(stills.cpu()) @ torch.tensor(self.pattern)).argmax())

    def shown(
        self, layout: ObservedLayout, frames: int, stills: StillsOf, noise: Tensor, level: float
    ) -> Tensor:
        """The observed input. A `level` from 0 to 1 turns the frame into the noise (C, 1, H, W)."""
        number = self.number(stills([*range(frames)]))
        # Standardised alone, since whitening would mix the other frames in.
        frame = (1 - level**2) ** 0.5 * stills([number]) + level * noise
        return layout.pack(frames, [number], frame, layout.REST_FLAG + level)

    def of_example(self, example: Example, rng: np.random.Generator) -> Tensor:
        noise = torch.from_numpy(normal(rng, *example.latents[:, :1].shape))
        level = rng.random() * (rng.random() < NOISY_SHARE)
        return self.shown(example.layout, example.clip.frames, example.stills, noise, level)
