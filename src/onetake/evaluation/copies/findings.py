"""What the copy screen found, as it is stored and in words that hold no file name."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

TOO_MANY_COPIES = 0.15
MEANINGLESS_THRESHOLD = 0.99
ENOUGH_TO_CALIBRATE = 100
FEW_TRAINING_CLIPS = 200


class Pair(BaseModel):
    generated: int | str  # its index under the evaluation's seed, or its name in a folder
    frames: int
    size: tuple[int, int]
    real: str
    similarity: float
    shift: int  # generated frame t mostly matches stored real frame t + shift
    mirrored: bool
    how: str = ""  # in which ways the two differ
    real_frames: list[int] = []  # for each generated frame, the nearest stored real one


class Copies(BaseModel):
    share: float
    threshold: float
    calibration_clips: int
    calibration_patients: int | None = None
    calibrated_on_held_out: bool
    searched_clips: int
    closest: list[Pair]
    unsearched: list[str] = []  # why a copy may have been missed

    @property
    def verdict(self) -> Literal["too many", "unknown", "few"]:
        if self.share > max(TOO_MANY_COPIES, self.by_bad_luck):
            return "too many"
        is_open = self.unsearched or self.threshold > MEANINGLESS_THRESHOLD or self.share > TOO_MANY_COPIES
        return "unknown" if is_open else "few"

    @property
    def is_within_luck(self) -> bool:
        """Many are flagged, but no more than unseen patients might be."""
        return TOO_MANY_COPIES < self.share <= self.by_bad_luck

    @property
    def by_bad_luck(self) -> float:
        """One time in 20, this share of patients lies above the highest of those who set the threshold."""
        return 1 - 0.05 ** (1 / (self.calibration_patients or self.calibration_clips))


def copy_sentences(copies: Copies, of_folder: bool) -> Iterator[str]:
    source = "reference" if of_folder else "training"
    amount = "Too many" if copies.verdict == "too many" else "Few" if copies.share else "No"
    finding = f"{amount} generated clips look like copies of {source} clips"
    if copies.verdict == "unknown":
        finding = "Whether generated clips are copies is unknown"
    chance = "against about 5% of unseen real clips"
    if copies.is_within_luck:
        chance = f"but so few patients set the screen that it could flag {copies.by_bad_luck:.0%} of new ones"
    flagged = f"{copies.share:.0%} are flagged, {chance}"
    yield f"{finding}: {flagged}. This is a screen and no guarantee of privacy."
    yield from copies.unsearched
    yield from screen_caveats(copies.calibration_clips, copies.calibrated_on_held_out, copies.threshold)
    if copies.searched_clips < FEW_TRAINING_CLIPS and not of_folder:
        yield (
            f"A model trained on only {copies.searched_clips} clips will come to copy them, "
            "whatever the screen finds."
        )


def screen_caveats(clips: int, held_out: bool, threshold: float) -> Iterator[str]:
    if not held_out:
        yield "Too few clips are held out, so the threshold comes from real patients' likeness to each other."
    if clips < ENOUGH_TO_CALIBRATE:
        counted = f"{clips} clip{'s' * (clips != 1)}"
        yield f"The copy threshold is uncertain: it rests on {counted}, and needs {ENOUGH_TO_CALIBRATE}."
    if threshold > MEANINGLESS_THRESHOLD:
        yield "Some real clips nearly duplicate others, which raises the threshold so far that copies pass."
