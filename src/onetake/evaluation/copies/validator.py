"""The share of copies among the samples of a model in training. Quick, and without a download."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onetake.data.batches import spread_evenly
from onetake.evaluation.copies.findings import TOO_MANY_COPIES
from onetake.evaluation.copies.screen import CopyScreen
from onetake.evaluation.generating import generate_like
from onetake.evaluation.real_clips import RealClips
from onetake.evaluation.report import Alarm, Curve
from onetake.pipeline import VideoPipeline

logger = logging.getLogger(__name__)

MOST_HELD_OUT = 128
COPIES_BY_CHANCE = 0.05  # the screen flags this share of unseen real clips
TOO_FEW_CLIPS = (
    "The clips are too few for so much training, which has begun to copy them. Add clips, or start a run "
    "with fewer --minutes."
)

COPY_CURVES = [
    Curve(
        "share of copies",
        {"val_copies": "flagged by the screen"},
        caption="The share of generated clips that look like a training clip. Chance gives about "
        f"{COPIES_BY_CHANCE}, and over {TOO_MANY_COPIES} is too many.",
    ),
]


class SampleValidator:
    def __init__(self, real: RealClips, count: int, seed: int) -> None:
        self.real, self.count, self.seed, self.has_warned = real, count, seed, False
        self.held_out = spread_evenly(real.split("val"), MOST_HELD_OUT)

    def __call__(self, pipe: VideoPipeline) -> dict[str, float]:
        made = generate_like(pipe, self.held_out, self.count, self.seed).pictures
        copies = float(np.mean([match.is_copy for match in self.screen.nearest(made)]))
        if copies > TOO_MANY_COPIES and not self.has_warned:
            logger.warning("%.0f%% of the samples look like copies. %s", 100 * copies, TOO_FEW_CLIPS)
            self.has_warned = True
        return {"val_copies": copies, "val_score": max(copies - COPIES_BY_CHANCE, 0)}

    @cached_property
    def screen(self) -> CopyScreen:
        searched = self.real.split("train")
        known, unseen = self.real.pictures(searched, whole=True), self.real.pictures(self.held_out)
        return CopyScreen(known, unseen, warps=bool(self.real.data.views))  # only views teach moved copies


def copy_summary(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """For the report, from the validations up to that of the model's own weights."""
    if not (screened := [row for row in rows if "val_copies" in row]):
        return []
    last = screened[-1]
    sentences = [f"{last['val_copies']:.0%} of its samples were flagged as copies. Chance gives about 5%."]
    if last["val_copies"] > TOO_MANY_COPIES:
        sentences.append(Alarm(TOO_FEW_CLIPS))
    return sentences
