"""`sample --no-copies`: make clips again until the copy screen passes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onetake.errors import RunError
from onetake.evaluation.copies import CopyScreen
from onetake.pipeline import VideoOutput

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
