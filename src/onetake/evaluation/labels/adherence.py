"""Do generated clips show the labels that were asked for?"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onetake.errors import ConfigError
from onetake.evaluation.intervals import Bootstrap, Patients, PerClip, Readings
from onetake.evaluation.labels.metrics import BALANCED, ERROR, R2, Target
from onetake.evaluation.real_clips import ClipSet
from onetake.evaluation.results import Score

Measure = Callable[[np.ndarray], Any]
"""From a uint8 (T, H, W, C) clip to its labels: a mapping, an object with attributes, or the only one."""


def with_truth(
    patients: Patients, truth: np.ndarray, found: Mapping[str, np.ndarray], **facts: Any
) -> PerClip:
    """The clips that have a label and all the predictions."""
    rows = np.flatnonzero(np.isfinite(np.column_stack([truth, *found.values()])).all(1)).tolist()
    columns = {name: each[rows] for name, each in {"truth": truth, **found}.items()}
    return PerClip([patients[row] for row in rows], columns, facts)


def measured(measure: Measure, targets: Sequence[Target], sets: Mapping[str, ClipSet]) -> Readings:
    """Each call gets a copy, so that a function which draws on its clip spoils no other score."""
    found = Readings()
    for name, clips in sets.items():
        answers = [_by_label(measure(clip.copy()), targets) for clip in clips.pictures]
        for target in targets:
            truth = np.array([target.encode(row.get(target.name)) for row in clips.labels])
            read = np.array([target.prediction(each.get(target.name), "measure") for each in answers])
            found["adherence", target.name, "measure", name] = with_truth(
                clips.patients, truth, {"found": read}
            )
    if not any(each.patients for each in found.values()):
        raise ConfigError(
            f"`measure` gave no value for any of this model's labels: {', '.join(t.name for t in targets)}. "
            "Return a mapping from those names to values."
        )
    return found


def _by_label(answer: Any, targets: Sequence[Target]) -> Mapping[str, Any]:
    if isinstance(answer, Mapping):
        return answer
    if isinstance(answer, str) or hasattr(answer, "__float__"):
        return {targets[0].name: answer} if len(targets) == 1 else {}
    return {target.name: getattr(answer, target.name, None) for target in targets}


def score(target: Target, read: PerClip | None, seed: int) -> Score | None:
    if not (read and read.patients):
        return None
    truth, found, bootstrap = read.columns["truth"], read.columns["found"], Bootstrap(read.patients, seed)
    metrics = target.metrics(truth, found, bootstrap.weights)
    if not target.classes:
        skill = bootstrap.interval(metrics[R2])
        return Score(
            clips=len(truth), r2=skill.value if skill else None, error=metrics[ERROR][0], skill=skill
        )
    chance = 1 / max(len(np.unique(truth)), 2)
    skill = bootstrap.share(metrics[BALANCED], len(truth))
    skill = skill and skill.model_copy(update={k: (v - chance) / (1 - chance) for k, v in skill})
    return Score(clips=len(truth), accuracy=np.mean(target.likeliest(found) == truth), skill=skill)
