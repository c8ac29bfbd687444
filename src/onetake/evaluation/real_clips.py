"""The real clips that an evaluation or the copy screen compares with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from onetake.config.schema import DataSettings
from onetake.data.batches import spread_evenly
from onetake.data.caches.frames import FrameCache
from onetake.data.windows import WindowedClip
from onetake.evaluation.copies import MOST_CALIBRATION_CLIPS, CopyScreen
from onetake.evaluation.copy_findings import Copies, Pair

CLOSEST_PAIRS = 6
PARTIAL_HISTORY = (
    "The model was trained before runs kept a list of every clip. If its data or its split ever changed, "
    "it has seen clips that were not searched."
)


@dataclass(frozen=True)
class EarlierClip:
    """One that the model was trained on, and that only a cache still holds."""

    name: str
    cache: FrameCache
    key: str

    def pictures(self) -> np.ndarray:
        with self.cache.open(self.key) as file:
            return file.get_tensor("frames").movedim(0, -1).numpy()


@dataclass(frozen=True)
class RealClips:
    clips: list[WindowedClip]
    cache: FrameCache
    data: DataSettings
    changed: int = 0  # clips that are not as the run's record has them
    no_longer_unseen: int = 0  # held out now, but they or their groups were once trained on
    earlier: Sequence[EarlierClip] = ()
    unsearchable: Sequence[str] = ()  # what else the model is known to have seen, in sentences
    cure: str = ""  # for those. It names paths, so it never reaches a card
    has_whole_history: bool = True
    searches_all: bool = False  # the model may have seen any of them, whatever their split

    def split(self, *names: str) -> list[WindowedClip]:
        return [clip for clip in self.clips if clip.entry.split in names]

    def pictures(self, clips: Sequence[WindowedClip], *, whole: bool = False) -> Iterator[np.ndarray]:
        """Each one's first window, or all its stored frames, as uint8 (T, H, W, C)."""
        self.cache.fill(clips, self.data)
        for clip in clips:
            yield (self.cache.read(clip) if whole else self.cache.window(clip)).movedim(0, -1).numpy()

    def doubts(self) -> Iterator[str]:
        """How the data differs from what the model was trained on."""
        if self.changed:
            yield f"{self.changed:,} clips were added, removed or changed since the training."
        if self.no_longer_unseen:
            yield (
                f"{self.no_longer_unseen:,} held-out clips do not count as unseen, since the model was once "
                "trained on them or on their group."
            )

    @property
    def unsearched(self) -> list[str]:
        return [*self.unsearchable, *[PARTIAL_HISTORY] * (not self.has_whole_history)]

    def screen(self, training: Sequence[WindowedClip], held_out: Sequence[WindowedClip]) -> CopyScreen | None:
        """It searches `training` and the earlier clips. None if there is nothing to calibrate it on."""
        names = [*(clip.entry.name for clip in training), *(clip.name for clip in self.earlier)]
        if not names or (not held_out and (not training or len(names) < 2)):
            return None
        own = None if held_out else spread_evenly(range(len(training)), MOST_CALIBRATION_CLIPS)
        unseen = (
            [training[index] for index in own] if own else spread_evenly(held_out, MOST_CALIBRATION_CLIPS)
        )
        searched = chain(self.pictures(training, whole=True), (clip.pictures() for clip in self.earlier))
        return CopyScreen(searched, self.pictures(unseen), own, names)

    def whole_screen(self) -> CopyScreen | None:
        if self.searches_all:
            return self.screen(self.clips, [])
        return self.screen(self.split("train"), self.split("val", "test"))

    def find_copies(self, made: Sequence[np.ndarray]) -> Copies | None:
        screen = self.whole_screen()
        return find_copies(screen, made, range(len(made)), self.unsearched) if screen else None


def find_copies(
    screen: CopyScreen, made: Sequence[np.ndarray], names: Sequence[int | str], unsearched: Sequence[str] = ()
) -> Copies:
    matches = screen.nearest(made)
    ranked = sorted(enumerate(matches), key=lambda item: -item[1].similarity)
    closest = [
        Pair(
            generated=names[place],
            frames=len(made[place]),
            size=made[place].shape[1:3],
            real=match.name,
            similarity=match.similarity,
            shift=int(np.median(np.subtract(match.frames, range(len(match.frames))))),
            mirrored=match.mirrored,
            how=match.how,
            real_frames=match.frames,
        )
        for place, match in ranked[:CLOSEST_PAIRS]
    ]
    return Copies(
        share=sum(match.is_copy for match in matches) / len(matches),
        threshold=screen.threshold,
        calibration_clips=screen.calibration_clips,
        calibrated_on_held_out=screen.calibrated_on_held_out,
        searched_clips=len(screen.names),
        closest=closest,
        unsearched=list(unsearched),
    )
