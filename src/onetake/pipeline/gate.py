"""The one rule for all that is handed on: an export, a saved or pushed model, and a folder of samples."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from onetake.conditioning.label_column import FARTHEST
from onetake.conditioning.labels import LabelSchema
from onetake.errors import ModelError
from onetake.media import find_text
from onetake.media.clip import Box
from onetake.models.pixels import to_pictures
from onetake.pipeline.spec import ModelSpec
from onetake.system.hub import Credit

if TYPE_CHECKING:
    from onetake.pipeline.video_pipeline import VideoPipeline

FIRST_CLIPS, SEARCHED_CLIPS = 8, 32  # searched for text: always, and at most
SEARCHED_SIZES = 4
TEXT_FOUND = "Do not share this model or its clips: text was found in them, and it may name a patient."


@dataclass(frozen=True)
class History:
    """What the folder that a model was loaded from knows of it."""

    findings: Sequence[str] = ()  # of an evaluation of these very weights
    verdict: str | None = None  # if these weights are not to be shared
    group: str | None = None
    unknown: Sequence[str] = ()  # the codes for a missing label
    credits: Sequence[Credit] = ()
    pooled: Callable[[LabelSchema], LabelSchema] = LabelSchema.pooled  # a run can count its patients
    evaluation_for: "Callable[[VideoPipeline], dict[str, Any]] | None" = None  # as a copy is to store it


@dataclass(frozen=True)
class Review:
    """What may be written of a model, and what each card must say."""

    labels: LabelSchema  # without the values that tell who a clip is of
    history: History
    credits: list[Credit]
    has_scene: bool

    def objections(self, has_text: bool) -> list[str]:
        """The reasons not to share."""
        return [each for each in (self.history.verdict, TEXT_FOUND if has_text else None) if each]


def review(pipe: "VideoPipeline", publish: str | Sequence[str], *, with_table: bool = False) -> Review:
    """`publish` names the private columns to keep. `with_table` is for a model, which holds its histogram."""
    history, labels = pipe.history(), pipe.spec.labels
    if history.group and (column := labels.find(history.group)) and column.private is None:
        labels = labels.with_private([history.group])  # format version 1 did not mark it
    if with_table and labels.conditions and not labels.weights:
        labels = history.pooled(labels)
    labels = labels.anonymous([publish] if isinstance(publish, str) else publish)
    # The tokenizer knows its revision, where a run's settings only name it.
    credits = {each.name: each for each in (*history.credits, *getattr(pipe.tokenizer, "credits", ()))}
    return Review(labels, history, [*credits.values()], bool(pipe.spec.scene) or _scene(pipe) is not None)


def cleared(
    pipe: "VideoPipeline", publish: str | Sequence[str], force: bool
) -> tuple["VideoPipeline", Review, list[str]]:
    """The model as it may be handed on, with its review and the objections that `force` overruled."""
    found = review(pipe, publish, with_table=True)
    scene = _scene(pipe)
    objections = found.objections((scene is not None and bool(find_text(scene))) or draws_text(pipe))
    if objections and not force:
        raise ModelError(
            f"{' '.join(objections)} Nothing was written. The run's report.html says what to do. To go on "
            "all the same, give --force, or force=True in Python. The card then leads with this."
        )
    public = copy.copy(pipe)
    public.spec = _with_labels(pipe.spec, found.labels)
    return public, found, objections


def _scene(pipe: "VideoPipeline") -> np.ndarray | None:
    """The picture that a tokenizer of format version 2 may hold, as a clip of one frame."""
    picture = getattr(pipe.tokenizer, "scene", None)
    return None if picture is None else to_pictures(picture[:, None])


def draws_text(pipe: "VideoPipeline") -> bool:
    if not pipe.tokenizer:
        return False
    plain = copy.copy(pipe)
    plain.spec = pipe.spec.without_observed()  # or a model that expects a frame would warn
    sizes = pipe.sizes[:SEARCHED_SIZES]
    clips = (np.asarray(plain(indices=[i], size=size).frames)[0] for i, size in enumerate(cycle(sizes)))
    return show_text(clips, FIRST_CLIPS if pipe.spec.default_steps == 1 else len(sizes))  # steps take long


def show_text(clips: Iterable[np.ndarray], first: int = FIRST_CLIPS) -> bool:
    """Learned text comes back in its place, and the detector's false alarms do not.

    So a find among the `first` clips, uint8 (T, H, W, C), must be confirmed, unless there are too few.
    """
    earlier: list[Box] = []
    searched = 0
    for searched, boxes in enumerate(map(find_text, islice(clips, SEARCHED_CLIPS)), start=1):
        if any(_overlap(box, other) for box in boxes for other in earlier):
            return True
        earlier += boxes
        if searched == first and not earlier:
            return False
    return bool(earlier) and searched < FIRST_CLIPS


def _overlap(a: Box, b: Box) -> bool:
    return all(a[axis] < b[axis] + b[axis + 2] and b[axis] < a[axis] + a[axis + 2] for axis in (0, 1))


def _with_labels(spec: ModelSpec, labels: LabelSchema) -> ModelSpec:
    """The clusters and phases of format version 2 list their clips' labels. Rare ones are struck out."""
    changes: dict[str, Any] = {"labels": labels}
    if labels.cells != spec.labels.cells:
        anything = [(-float(FARTHEST), float(FARTHEST))] * len(labels.conditions)
        for name in ("clusters", "phases"):
            if chosen := getattr(spec, name):
                groups = [group.model_copy(update={"ranges": anything}) for group in chosen.groups]
                changes[name] = chosen.model_copy(update={"groups": groups})
    return spec.model_copy(update=changes)
