"""The real clips that every measure compares with, each with its patient, its split and its crop."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count

import numpy as np

from onetake.config.schema import DataSettings
from onetake.data.caches.frames import FrameCache
from onetake.data.labels import Labels
from onetake.data.windows import WindowedClip
from onetake.evaluation.intervals import Patients, units_of

PARTIAL_HISTORY = (
    "The model was trained before runs kept a list of every clip. If its data or its split ever changed, "
    "it has seen clips that were not searched."
)


@dataclass(frozen=True)
class ClipSet:
    """Real or generated clips in memory, as uint8 (T, H, W, C)."""

    pictures: Sequence[np.ndarray]
    patients: Patients
    labels: Sequence[Labels]

    def __len__(self) -> int:
        return len(self.pictures)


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
        if self.searches_all:
            yield (
                "The model may have trained on the clips that count as held out here, which would flatter "
                "it. Copies are searched for among the given clips alone."
            )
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

    @property
    def held_out(self) -> list[WindowedClip]:
        """Of patients who were never trained on. The test split comes first: `val` chose the weights."""
        return self.split("test") or self.split("val")

    def read(self, clips: Sequence[WindowedClip]) -> ClipSet:
        return ClipSet(list(self.pictures(clips)), patients_of(clips), [clip.entry.labels for clip in clips])


def patients_of(clips: Sequence[WindowedClip]) -> list[str]:
    """Where no patient is known, each file or table row counts as one."""
    return [clip.entry.group for clip in clips]


def in_two(clips: Sequence[WindowedClip]) -> tuple[list[WindowedClip], list[WindowedClip]]:
    """Two thirds of the patients, and the rest."""
    is_first = units_of(patients_of(clips)) % 3 < 2
    return list(compress(clips, is_first)), list(compress(clips, ~is_first))


def across_patients(clips: Sequence[WindowedClip], most: int) -> list[WindowedClip]:
    """Each patient's first clip, then each one's second, and so on."""
    turns: dict[str, Iterator[int]] = defaultdict(count)
    return sorted(clips, key=lambda clip: next(turns[clip.entry.group]))[:most]
