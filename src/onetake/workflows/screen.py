"""The verb `screen`: look for copies of a run's training clips among any clips."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from onetake.data.catalog.in_memory import as_clips
from onetake.evaluation.copies.screen import Match
from onetake.run.evidence.screening import RunScreen
from onetake.workflows.load import load


def screen(run: str | Path, clips: Iterable[np.ndarray]) -> list[Match]:
    """For each uint8 (T, H, W, C) clip, its nearest training clip: `is_copy`, `name`, `similarity`, `how`."""
    clips = as_clips(clips)
    return RunScreen(Path(run).expanduser(), load(run, device="cpu")).screen.nearest(clips)
