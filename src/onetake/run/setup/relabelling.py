"""Refuse a label table that no longer fits the normalisation with which a run began."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onetake.conditioning.label_column import LabelColumn
from onetake.conditioning.labels import LabelSchema
from onetake.data.caches.latents import LatentClip
from onetake.data.catalog import Entry
from onetake.data.labels import Labels
from onetake.errors import DataError
from onetake.run.folder.record import Record, clip_digests

MOST_SHIFT = 0.25  # of a label's range, by which a quantile may move when most clips are relabelled


def check_labels(
    record: Record, columns: Sequence[str], clips: Sequence[Entry | LatentClip], folder: Path
) -> None:
    """Before the tokenizer is trained, and before the record takes note of these clips."""
    training = [clip for clip in clips if clip.split == "train"]
    rows = [clip.labels for clip in training]
    if record.spec is None:
        LabelSchema.of_columns(columns, rows)
        return
    for row in rows:
        record.spec.labels.encode(row)
    digests, contents = set(record.clips.values()), {content for content, _ in record.clips.values()}
    now = clip_digests(training)
    relabelled = {name for name, each in now.items() if each[0] in contents and each not in digests}
    for column in record.spec.labels.conditions:
        moving = [clip.name for clip in training if clip.labels.get(column.name)]  # any unit keeps a 0
        if column.edges and moving and 2 * len(relabelled.intersection(moving)) > len(moving):
            _check_scale(
                column, LabelColumn.fit(column.name, [row[column.name] for row in rows], None), folder
            )


def check_kinds(schema: LabelSchema, rows: Sequence[Labels], folder: Path) -> None:
    for column in schema.conditions:
        words = [label for row in rows if isinstance(label := row.get(column.name), str)]
        if words and not column.categories:
            raise DataError(
                f"The column '{column.name}' now holds words, such as '{words[0]}', where {folder} was "
                f"trained on numbers ({column.describe()}). Restore the table, or train a new run."
            )


def _check_scale(stored: LabelColumn, present: LabelColumn, folder: Path) -> None:
    if not present.edges:
        return
    edges = [stored.edges, present.edges]
    if len(stored.edges) != len(present.edges):  # bins were joined, so only the ends compare
        edges = [[each[0], each[-1]] for each in edges]
    shift = np.abs(np.subtract(edges[0], edges[1])).max()
    if shift > MOST_SHIFT * (stored.edges[-1] - stored.edges[0]):
        raise DataError(
            f"The values of '{stored.name}' were {stored.describe()} when {folder} began, and the same clips "
            f"now have {present.describe()}. Restore the table, or give another --out."
        )
