"""From what was found for each clip to scores with intervals, for one model or for several folds together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from onetake.evaluation.intervals import FEWEST_PATIENTS, PerClip, Readings
from onetake.evaluation.labels.adherence import score
from onetake.evaluation.labels.metrics import Target
from onetake.evaluation.labels.segmentation import score_segmentation
from onetake.evaluation.labels.usefulness import score_study
from onetake.evaluation.realism.classifier import told_apart
from onetake.evaluation.results import Adherence, Evaluation

JUDGES: tuple[Literal["predictor", "measure"], ...] = ("predictor", "measure")


@dataclass(frozen=True)
class Measured:
    found: Evaluation  # so far with the figures that are not pooled
    readings: Readings
    targets: Sequence[Target]

    def scored(self) -> Evaluation:
        found, readings, seed = self.found, self.readings, self.found.seed
        for (measure, *names), read in readings.items():
            if measure == "told" and (accuracy := told_apart(read, seed)):
                found.told.setdefault(names[0], {})[names[1]] = accuracy
            elif measure == "segmentation":
                found.segmentation = score_segmentation(read, seed)
        for judge in JUDGES:
            for target in self.targets:
                keys = (("adherence", target.name, judge, name) for name in ("real", "generated"))
                real, made = (score(target, readings.get(key), seed) for key in keys)
                if made:
                    found.adherence.append(
                        Adherence(label=target.name, judge=judge, real=real, generated=made)
                    )
        for target in self.targets:
            arms = readings.get(("usefulness", target.name))
            if arms and (study := score_study(target, arms, seed)):
                found.usefulness_studies.append(study)
        if self.targets and not found.usefulness_studies:
            found.notes.append(
                f"The usefulness study needs labelled training clips, and {FEWEST_PATIENTS} held-out "
                "patients whose labels differ."
            )
        return found


def pooled(folds: Sequence[Measured]) -> Evaluation:
    """Each patient was tested by the one model that had not seen them, and all are scored together.

    Distances are not pooled: one fold's generated clips resemble the other folds' test patients.
    """
    each, first = [fold.found for fold in folds], folds[0]
    screened = [found.copies for found in each if found.copies]
    worst = max(
        screened, key=lambda c: (c.verdict == "too many", c.verdict == "unknown", c.share), default=None
    )
    found = Evaluation(
        **first.found.model_dump(include={"seed", "device", "reference", "features"}),
        folds=len(folds),
        real_clips=sum(found.real_clips for found in each),
        real_patients=sum(found.real_patients or 0 for found in each),
        generated_clips=sum(found.generated_clips for found in each),
        copies=worst if len(screened) == len(folds) else None,
        notes=[f"{len(folds)} folds are pooled. The copies are those of the worst fold."],
    )
    # A fold that lacks a level, or takes a label for another kind, has predictions of another shape.
    targets = [target for target in first.targets if all(target in fold.targets for fold in folds)]
    unpooled = [target.name for target in first.targets if target not in targets]
    if unpooled:
        names = ", ".join(f"'{name}'" for name in unpooled)
        found.notes.append(f"The folds read {names} in different ways, so see each fold's results.")
    keys = [key for key in first.readings if key[0] in ("told", "segmentation") or key[1] not in unpooled]
    readings = {key: PerClip.joined([f.readings[key] for f in folds if key in f.readings]) for key in keys}
    return Measured(found, readings, targets).scored()
