"""Rows that teach edits: a real clip, with the labels and the caption of another.

In all other rows the labels agree with the clip, so the generator learns to trust the clip over them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from onetake.conditioning.builder import LABELS
from onetake.conditioning.clusters import are_shown
from onetake.data.latent_cache import LatentClip
from onetake.pipeline import ModelSpec
from onetake.pipeline.edits import starting_point
from onetake.training.examples import PREFIX
from onetake.training.task import Batch

START, TIME = "start", "time"  # in a batch: z and t of each row's one jump
STRENGTHS = (0.45, 0.6)
EDIT_ANCHOR = 4.0  # times the weight with which a plain row keeps its layout


@dataclass(frozen=True)
class EditRows:
    spec: ModelSpec
    clips: Sequence[LatentClip]
    share: float

    def turn_into(self, batch: Batch, rngs: Sequence[np.random.Generator]) -> None:
        """In place, for `share` of the rows that are shown no frame and no mask."""
        spec, values = self.spec, {name.removeprefix(PREFIX): each for name, each in batch.items()}
        z, t = batch["noise"] * spec.flow.noise_std, torch.ones(len(rngs))
        for row, (rng, is_shown) in enumerate(zip(rngs, are_shown(spec.layout, values), strict=True)):
            if is_shown or rng.random() >= self.share:
                continue
            other = self.clips[int(rng.integers(len(self.clips)))]
            if not values[LABELS][row].isnan().all():
                values[LABELS][row] = torch.tensor(spec.labels.encode(other.labels))
            if spec.text and spec.text.tells_labels(values[spec.text.NAME][row]):
                values[spec.text.NAME][row] = torch.nan if other.text is None else other.text
            own = (row, slice(None), slice(spec.grid.latent_frames(int(batch["lengths"][row]))))
            z[own], t[row] = starting_point(batch["x"][own], z[own], rng.uniform(*STRENGTHS))
        batch[START], batch[TIME] = z, t
