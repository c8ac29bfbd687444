"""`sample --no-copies`: make clips again until the copy screen passes them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from onetake.errors import ConfigError, RunError
from onetake.evaluation.copies import CopyScreen
from onetake.evaluation.summary import screen_caveats
from onetake.pipeline import VideoOutput, VideoPipeline
from onetake.workflows.evaluate_clips import clips_of_run, read_run_config

logger = logging.getLogger(__name__)

Make = Callable[..., VideoOutput]
"""make(conditions=..., indices=...)"""

ATTEMPT_STRIDE = 2**40  # attempt k at clip i takes the noise of clip i + k * this, which no other clip has
FEWEST_TO_GIVE_UP, HOPELESS_SHARE, MOST_ATTEMPTS = 48, 0.9, 200


@dataclass
class CopyFilter:
    screen: CopyScreen
    make: Make
    together: bool  # the clips of a sweep share their noise, so they pass or fail as one
    tried: int = 0
    flagged: int = 0

    @classmethod
    def of_run(cls, run: Path, pipe: VideoPipeline, make: Make, *, together: bool) -> Self:
        cure = "Give the run, or leave --no-copies out."
        run = run.expanduser()
        if (real := clips_of_run(run, read_run_config(run, cure), pipe)) is None:
            raise ConfigError(f"{run} was trained on latents, so it has no clips for --no-copies to search.")
        if (screen := real.screen(real.split("train"), real.split("val", "test"))) is None:
            raise ConfigError(f"{run} has one clip, and --no-copies needs others to set its threshold.")
        caveats = screen_caveats(screen.calibration_clips, screen.calibrated_on_held_out, screen.threshold)
        for caveat in (*real.doubts(), *caveats):
            logger.warning("%s", caveat)
        return cls(screen, make, together)

    def __call__(self, conditions: Sequence[Mapping[str, Any]], indices: Sequence[int]) -> VideoOutput:
        """A replacement keeps its labels, so that screening does not shift their distribution."""
        made = self.make(conditions=conditions, indices=indices)
        assert made.frames is not None
        places = list(range(len(indices)))
        for attempt in range(1, MOST_ATTEMPTS + 1):
            matches = self.screen.nearest(made.frames[places])
            failed = [place for place, match in zip(places, matches, strict=True) if self.screen.flags(match)]
            self.tried, self.flagged = self.tried + len(places), self.flagged + len(failed)
            if not failed:
                return made
            if self.tried >= FEWEST_TO_GIVE_UP and self.flagged > HOPELESS_SHARE * self.tried:
                break
            places = places if self.together else failed
            made.frames[places] = self.make(
                conditions=[made.conditions[place] for place in places],
                indices=[indices[place] + attempt * ATTEMPT_STRIDE for place in places],
            ).frames
        raise RunError(
            f"Stopped, because {self.flagged:,} of {self.tried:,} clips looked like copies. The model has "
            "memorised its training clips, at least for these labels or observed frames. Train on more "
            "clips or for fewer steps. `onetake evaluate` shows the closest pairs."
        )
