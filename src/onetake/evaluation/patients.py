"""Who each real clip shows. Without a `--group` column, each file or table row counts as a patient."""

from collections import Counter
from collections.abc import Sequence

from onetake.data.windows import WindowedClip
from onetake.evaluation.real_clips import RealClips


def patients_of(clips: Sequence[WindowedClip]) -> list[str]:
    return [clip.entry.group for clip in clips]


def held_out_clips(real: RealClips) -> list[WindowedClip]:
    """Of patients who were never trained on. The test split comes first: `val` chose the weights."""
    return real.split("test") or real.split("val")


def across_patients(clips: Sequence[WindowedClip], most: int) -> list[WindowedClip]:
    """Each patient's first clip, then each one's second, and so on."""
    taken: Counter[str] = Counter()
    turns = []
    for patient in patients_of(clips):
        turns.append(taken[patient])
        taken[patient] += 1
    return [clips[place] for place in sorted(range(len(clips)), key=turns.__getitem__)[:most]]
