"""The table's rows and the card of a folder of samples. The card holds no path and names no real clip."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from onetake.conditioning.label_column import MOST_LEVELS, LabelColumn
from onetake.data.labels import Label, Labels
from onetake.data.labels.tables import unused_name
from onetake.evaluation.results import model_digest
from onetake.pipeline.card import render_card
from onetake.pipeline.gate import Review
from onetake.pipeline.output import Call, VideoOutput, describe_label
from onetake.workflows.sampling.journal import Row

logger = logging.getLogger(__name__)


def table_rows(made: VideoOutput, review: Review, noise_column: str | None) -> list[Row]:
    """The labels as the public model would take them. A score of 2 is written as 2, and not as 2.0."""
    assert made.call
    own, rows = made.call.pipe.spec.labels, []
    for labels, index in zip(made.conditions, made.indices, strict=True):
        row: Row = {}
        for name, label in labels.items():
            column = review.labels.column(name)
            cell = column.converted(label, own.column(name))
            row[name] = (
                int(cell) if column.is_whole and isinstance(cell, float) and cell.is_integer() else cell
            )
        if prompt := made.call.request["Prompt"]:
            row[unused_name("caption", own.names)] = prompt
        rows.append(row | ({noise_column: index} if noise_column else {}))
    return rows


def samples_card(
    call: Call,
    review: Review,
    rows: Sequence[Labels],
    *,
    has_text: bool,
    asked: Collection[str] = (),
    described: Mapping[str, Any] | None = None,
    **facts: Any,
) -> str:
    """It also warns of each objection. `described` adds to the request, and `facts` fill the template."""
    spec, objections = call.pipe.spec, review.objections(has_text)
    for sentence in objections:
        logger.warning("%s", sentence)
    is_drawn = any(row[name] is not None for row in rows for name in spec.labels.names if name not in asked)
    return render_card(
        "samples_card.md.jinja",
        call=call,
        digest=model_digest(call.pipe),
        request={
            name: value for name, value in {**call.request, **(described or {})}.items() if value is not None
        },
        review=review,
        objections=objections,
        rows=rows,
        labels=[(each.name, each.kind, _values(each, rows)) for each in review.labels.conditions],
        has_rare_rows=is_drawn and spec.labels.has_rare_rows,  # a stored model keeps the labels that it draws
        **{"has_comparisons": False, "is_of_folder": False, "label_warnings": []} | facts,
    )


def _values(column: LabelColumn, rows: Sequence[Labels]) -> str:
    counts: Counter[Label] = Counter(row[column.name] for row in rows)
    unknown = counts.pop(None, 0)
    known: list[Any] = sorted(counts, key=lambda label: label or 0 if not column.categories else str(label))
    parts = [f"{describe_label(label)} ({counts[label]:,})" for label in known]
    if not column.categories and len(known) > MOST_LEVELS:
        parts = [f"{known[0]:g} to {known[-1]:g}"]
    return ", ".join(parts + [f"unknown ({unknown:,})"] * bool(unknown))
