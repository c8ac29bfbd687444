"""`sample --no-copies`: make clips again until the copy screen passes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onetake.errors import RunError
from onetake.evaluation.copies.screen import CopyScreen
from onetake.pipeline.output import Make, VideoOutput

ATTEMPT_STRIDE = 2**40  # attempt k at clip i takes the noise of clip i + k * this, which no other clip has
FEWEST_TO_GIVE_UP, HOPELESS_SHARE, MOST_ATTEMPTS = 48, 0.9, 200
SOURCE = "(the observed clip)"


@dataclass
class CopyFilter:
    screen: CopyScreen
    make: Make
    tried: int = 0
    flagged: int = 0
    like_source: int = 0

    def __call__(self, conditions: Sequence[Mapping[str, Any]], indices: Sequence[int]) -> VideoOutput:
        """A replacement keeps its labels, so that screening does not shift their distribution.

        Clips that share their noise, as those of a sweep do, pass or fail as one.
        """
        made = self.make(conditions=conditions, indices=indices)
        assert made.frames is not None
        places = list(range(len(indices)))
        for _ in range(MOST_ATTEMPTS):
            matches = zip(places, self.screen.nearest(made.frames[places]), strict=True)
            copies = {place: match for place, match in matches if match.is_copy}
            self.tried, self.flagged = self.tried + len(places), self.flagged + len(copies)
            self.like_source += sum(match.name == SOURCE for match in copies.values())
            if not copies:
                return made
            if self.tried >= FEWEST_TO_GIVE_UP and self.flagged > HOPELESS_SHARE * self.tried:
                break
            failed = {indices[place] for place in copies}
            places = [place for place in places if indices[place] in failed]
            for place in places:
                made.indices[place] += ATTEMPT_STRIDE
            again = self.make(
                conditions=[made.conditions[place] for place in places],
                indices=[made.indices[place] for place in places],
            )
            made.frames[places] = again.frames
            if made.masks is not None:
                made.masks[places] = again.masks
        cause = (
            "They show the observed frames, and so that same subject. Leave --from or --no-copies out."
            if self.like_source
            else "The model has memorised its training clips, at least for these labels or observed frames. "
            "Train on more clips or for fewer steps. `onetake evaluate` shows the closest pairs."
        )
        raise RunError(
            f"Stopped, because {self.flagged:,} of {self.tried:,} clips looked like copies. {cause}"
        )
