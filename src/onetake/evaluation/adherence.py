"""Do generated clips show the labels that were asked for, and can a predictor learn from them?"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onetake.conditioning.labels import Label, LabelColumn, Labels, LabelSchema
from onetake.data.batches import spread_evenly
from onetake.errors import ConfigError
from onetake.evaluation.features import layout
from onetake.evaluation.predictor import predict, score
from onetake.evaluation.results import Adherence, Score, Usefulness

Measure = Callable[[np.ndarray], Any]
"""From a uint8 (T, H, W, C) clip to its labels: a mapping, an object with attributes, or the only one."""

FEWEST_TO_LEARN = 4


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray  # (clips, width)
    labels: Sequence[Labels]
    patients: Sequence[str] | None = None

    @classmethod
    def of(
        cls, clips: Iterable[np.ndarray], labels: Sequence[Labels], patients: Sequence[str] | None = None
    ) -> Self:
        return cls(np.array([layout(clip) for clip in clips], dtype=float), labels, patients)

    def score(self, name: str, found: Sequence[Label]) -> Score | None:
        return score(found, self.column(name), self.patients)

    def column(self, name: str) -> list[Label]:
        return [row.get(name) for row in self.labels]

    def labelled(self, name: str) -> list[int]:
        return [index for index, label in enumerate(self.column(name)) if label is not None]

    def teach(self, name: str, rows: Sequence[int], other: "Examples") -> list[Label]:
        """What a predictor that learned from these rows finds in `other`."""
        if not other.labels:
            return []
        return predict(self.inputs[list(rows)], [self.labels[row][name] for row in rows], other.inputs)


def predicted_adherence(
    name: str, training: Examples, held_out: Examples, made: Examples
) -> Adherence | None:
    rows = training.labelled(name)
    if len(rows) < FEWEST_TO_LEARN:
        return None
    real, generated = (each.score(name, training.teach(name, rows, each)) for each in (held_out, made))
    return Adherence(label=name, judge="predictor", real=real, generated=generated) if generated else None


def usefulness(name: str, training: Examples, held_out: Examples, made: Examples) -> Usefulness | None:
    count = min(len(training.labelled(name)), len(made.labelled(name)))
    if count < FEWEST_TO_LEARN:
        return None
    synthetic, real = (
        held_out.score(name, each.teach(name, spread_evenly(each.labelled(name), count), held_out))
        for each in (made, training)
    )
    if not (synthetic and real):
        return None
    return Usefulness(label=name, trained_on=count, synthetic=synthetic, real=real)


def measured_adherence(
    measure: Measure,
    schema: LabelSchema,
    held_out: Iterable[tuple[np.ndarray, Labels]],
    made: Iterable[tuple[np.ndarray, Labels]],
    patients: Sequence[str] | None = None,  # of the held-out clips
) -> list[Adherence]:
    # Each call gets a copy, so that a function which draws on its clip spoils no other score.
    sets = [[(_read(measure(clip.copy()), schema), row) for clip, row in each] for each in (held_out, made)]
    results = []
    for name in schema.names:
        real, generated = (
            score([found[name] for found, _ in each], [row.get(name) for _, row in each], groups)
            for each, groups in zip(sets, (patients, None), strict=True)
        )
        if generated:
            results.append(Adherence(label=name, judge="measure", real=real, generated=generated))
    if not results:
        raise ConfigError(
            f"`measure` gave no value for any of this model's labels: {', '.join(schema.names)}. "
            "Return a mapping from those names to values."
        )
    return results


def _read(answer: Any, schema: LabelSchema) -> dict[str, Label]:
    if isinstance(answer, Mapping):
        values = answer
    elif isinstance(answer, str) or hasattr(answer, "__float__"):
        values = {schema.names[0]: answer} if len(schema.names) == 1 else {}
    else:
        values = {name: getattr(answer, name, None) for name in schema.names}
    return {each.name: _as_label(values.get(each.name), each) for each in schema.conditions}


def _as_label(value: Any, condition: LabelColumn) -> Label:
    if value is None:
        return None
    if condition.categories:
        return str(value)
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise ConfigError(f"`measure` must give a number for '{condition.name}', not {value!r}.") from None
    return number if math.isfinite(number) else None
