"""The card beside a folder of samples. Like the model's, it holds no path and names no real clip."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from onetake.conditioning.label_column import MOST_LEVELS, LabelColumn
from onetake.data.labels import Label, Labels
from onetake.pipeline.card import render_card
from onetake.pipeline.gate import Review
from onetake.pipeline.output import describe_label


def samples_card(review: Review, rows: Sequence[Labels], facts: Mapping[str, Any]) -> str:
    """`facts` fills the rest of the template."""
    labels = [(each.name, each.kind, _values(each, rows)) for each in review.labels.conditions]
    return render_card("samples_card.md.jinja", review=review, rows=rows, labels=labels, **facts)


def _values(column: LabelColumn, rows: Sequence[Labels]) -> str:
    counts: Counter[Label] = Counter(row[column.name] for row in rows)
    unknown = counts.pop(None, 0)
    known: list[Any] = sorted(counts, key=lambda label: label or 0 if not column.categories else str(label))
    parts = [f"{describe_label(label)} ({counts[label]:,})" for label in known]
    if not column.categories and len(known) > MOST_LEVELS:
        parts = [f"{known[0]:g} to {known[-1]:g}"]
    return ", ".join(parts + [f"unknown ({unknown:,})"] * bool(unknown))
