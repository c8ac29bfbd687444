"""Whether a label is ignored: the same noise, with the label at two far-apart values.

A change shows no more than that. A random column changes the clips too, since it acts as further noise.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from onetake.conditioning.label_column import LabelColumn
from onetake.data.labels import Label
from onetake.pipeline import VideoPipeline

LEAST_SHARE = 0.05
MOST_CATEGORIES = 4


class Effect(BaseModel):
    label: str
    observed: bool  # whether frames were given too
    change: float  # root mean square, in levels of 255
    share: float  # of the clips' own contrast, which is the standard deviation of their levels

    @property
    def is_none(self) -> bool:
        return self.share < LEAST_SHARE

    def sentence(self) -> str:
        """For one that `is_none`."""
        where = "When real frames are given, the" if self.observed else "The"
        return (
            f"{where} label '{self.label}' has almost no effect: changing it changes a clip by "
            f"{self.change:.1f} of 255 levels, or {self.share:.0%} of its contrast."
        )


def label_effects(
    pipe: VideoPipeline,
    seed: int,
    *,
    observed: Mapping[int, np.ndarray] | None = None,
    names: Collection[str] | None = None,
    noises: int = 4,
    **request: Any,
) -> list[Effect]:
    """For each label, or for those in `names`. A label that has one value is left out."""
    effects = []
    for column in pipe.spec.labels.conditions if pipe.tokenizer else []:
        if len(values := _far_apart(column)) < 2 or (names is not None and column.name not in names):
            continue
        made = pipe(
            conditions=[{column.name: value} for value in values] * noises,
            indices=np.repeat(range(noises), len(values)).tolist(),
            seed=seed,
            observed=observed,
            **request,
        ).frames
        assert made is not None
        clips = made.reshape(noises, len(values), -1).astype(np.float32)
        change = float(np.sqrt(np.square(clips[:, 1:] - clips[:, :1]).mean((0, 2))).max())
        share = change / max(float(clips.std(2).mean()), 1)
        effects.append(Effect(label=column.name, observed=bool(observed), change=change, share=share))
    return effects


def _far_apart(column: LabelColumn) -> Sequence[Label]:
    return column.categories[:MOST_CATEGORIES] or sorted({column.edges[0], column.edges[-1]})
