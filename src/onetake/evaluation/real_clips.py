"""The real clips that an evaluation or the copy screen compares with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onetake.config.schema import DataSettings
from onetake.data.batches import spread_evenly
from onetake.data.frame_cache import FrameCache
from onetake.data.windows import WindowedClip
from onetake.evaluation.copies import MOST_CALIBRATION_CLIPS, CopyScreen
from onetake.evaluation.copy_findings import Copies, Pair

CLOSEST_PAIRS = 6


@dataclass(frozen=True)
class RealClips:
    clips: list[WindowedClip]
    cache: FrameCache
    data: DataSettings
    changed: int = 0  # clips that are not as the run's record has them

    def split(self, *names: str) -> list[WindowedClip]:
        return [clip for clip in self.clips if clip.entry.split in names]

    def pictures(self, clips: Sequence[WindowedClip], *, whole: bool = False) -> Iterator[np.ndarray]:
        """Each one's first window, or all its stored frames, as uint8 (T, H, W, C)."""
        self.cache.fill(clips, self.data)
        for clip in clips:
            yield (self.cache.read(clip) if whole else self.cache.window(clip)).movedim(0, -1).numpy()

    def doubts(self) -> Iterator[str]:
        """Why these clips may not be all that the model has seen."""
        if self.changed:
            yield f"{self.changed:,} clips were added, removed or changed since the training."
        if self.data.views:
            yield "The model also trained on zoomed and shifted views, whose copies the screen can miss."

    def screen(self, training: Sequence[WindowedClip], held_out: Sequence[WindowedClip]) -> CopyScreen | None:
        """None if there is nothing to calibrate it on."""
        if not training or (not held_out and len(training) < 2):
            return None
        own = None if held_out else spread_evenly(range(len(training)), MOST_CALIBRATION_CLIPS)
        unseen = (
            [training[index] for index in own] if own else spread_evenly(held_out, MOST_CALIBRATION_CLIPS)
        )
        return CopyScreen(self.pictures(training, whole=True), self.pictures(unseen), own)

    def find_copies(self, made: Sequence[np.ndarray]) -> Copies | None:
        screen = self.screen(training := self.split("train"), self.split("val", "test"))
        return screen and find_copies(screen, training, made, range(len(made)))


def find_copies(
    screen: CopyScreen,
    searched: Sequence[WindowedClip],
    made: Sequence[np.ndarray],
    names: Sequence[int | str],
) -> Copies:
    matches = screen.nearest(made)
    ranked = sorted(enumerate(matches), key=lambda item: -item[1].similarity)
    closest = [
        Pair(
            generated=names[place],
            frames=len(made[place]),
            size=made[place].shape[1:3],
            real=searched[match.index].entry.name,
            similarity=match.similarity,
            shift=match.shift,
            mirrored=match.mirrored,
        )
        for place, match in ranked[:CLOSEST_PAIRS]
    ]
    return Copies(
        share=sum(map(screen.flags, matches)) / len(matches),
        threshold=screen.threshold,
        calibration_clips=screen.calibration_clips,
        calibrated_on_held_out=screen.calibrated_on_held_out,
        searched_clips=len(searched),
        closest=closest,
    )
