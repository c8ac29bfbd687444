"""A table of outlines: a row for each point of a polygon, or for each chord across the shape."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onetake.data.labels.cells import number_parser
from onetake.data.labels.file_column import with_file_column
from onetake.data.labels.rows import Indexes, match_rows
from onetake.data.labels.tables import LabelTable, Row, header_key, read_table
from onetake.data.wording import counted, listed
from onetake.errors import DataError
from onetake.media.masks import Outline

_COORDINATES = (("x1", "y1", "x2", "y2"), ("x", "y"))
_FRAME = ("frame", "framenumber", "frameindex", "frameidx", "frameid", "frameno")
_CLASS = ("class", "label", "structure", "category")
_SHAPE = ("object", "objectid", "contour", "contourid", "polygon", "polygonid", "instance")
_PARALLEL = 0.9  # the cosine above which a chord runs with the others


def read_outlines(path: Path, clips: Sequence[str]) -> tuple[dict[str, list[Outline]], list[str], list[str]]:
    """By clip, with the frames as the table numbers them. Then how it was read, and notes."""
    table, index = read_table(path, [*_FRAME, *_COORDINATES[0]]), Indexes(clips, {})[""]
    table, keys = with_file_column(table, index, None), [header_key(name) for name in table.columns]
    names = next((each for each in _COORDINATES if set(each) <= set(keys)), None)
    if names is None or table.file_column is None:
        raise DataError(
            f"{path} is no table of outlines. It needs a column that names the clips, one named frame, and "
            f"x and y for points or x1, y1, x2 and y2 for chords. Its columns are {listed(table.columns)}."
        )
    frame, kind, shape = (
        next((keys.index(k) for k in each if k in keys), None) for each in (_FRAME, _CLASS, _SHAPE)
    )
    matching = match_rows(table, table.file_column, index, None, files_only=False, strict=True)
    columns = [keys.index(name) for name in names] + ([] if frame is None else [frame])
    numbers = dict(zip((row.number for row in table.rows), _numbers(table, columns), strict=True))
    kinds = sorted({_cell(row, kind) for row in table.rows})
    are_numbers = all(each.isdigit() and int(each) for each in kinds)
    classes = {each: int(each) if are_numbers else at for at, each in enumerate(kinds, start=1)}

    found, shapeless = defaultdict(list), []
    for clip, rows in matching.rows.items():
        shapes = defaultdict(list)
        for row in rows:
            at = -1 if frame is None else int(numbers[row.number][-1])
            shapes[at, classes[_cell(row, kind)], _cell(row, shape)].append(row.number)
        for (at, number, _), own in shapes.items():
            points = np.array([numbers[row][: len(names)] for row in own])
            if len(points := points if len(names) == 2 else _around(points)) < 3:
                shapeless.append(f"row {own[0]}")
            else:
                found[clips[clip]].append(Outline(at, number, points))
    notes = [*table.notes, *matching.notes]
    if shapeless:
        notes.append(
            f"{path}: {counted('outline', 'not used', shapeless)} An outline has three or more points, or "
            "three or more parallel chords across the shape. Boxes are not read."
        )
    if not found:
        raise DataError(" ".join([f"No outline in {path.name} can be used.", *notes]))
    explanations = [f"The outlines in {path.name} become masks."]
    if kind is not None and not are_numbers:
        explanations[0] += (
            f" Their classes are {listed([f'{number} {name}' for name, number in classes.items()])}."
        )
    return found, explanations, notes


def _cell(row: Row, column: int | None) -> str:
    return "" if column is None else row.cells[column]


def _numbers(table: LabelTable, columns: Sequence[int]) -> np.ndarray:
    """(rows, columns)."""
    numbers = np.empty((len(table.rows), len(columns)))
    for at, column in enumerate(columns):
        try:  # as a program writes them, which is many times faster to read
            numbers[:, at] = [row.cells[column] for row in table.rows]
        except ValueError:
            parse = number_parser(table, column)
            for place, row in enumerate(table.rows):
                try:
                    numbers[place, at] = parse(row.cells[column])
                except ValueError:
                    numbers[place, at] = np.nan
    for place, at in np.argwhere(~np.isfinite(numbers))[:1]:
        row, column = table.rows[place], columns[at]
        raise DataError(
            f"{table.path}, row {row.number}: '{row.cells[column]}' in column '{table.columns[column]}' is "
            "no number. Mend the row, or remove it."
        )
    return numbers


def _around(chords: np.ndarray) -> np.ndarray:
    """(N, 4) to the polygon through their ends. A line across the others, the long axis, is left out."""
    ends = chords.reshape(-1, 2, 2)
    along = ends[:, 1] - ends[:, 0]
    along = along / np.maximum(np.linalg.norm(along, axis=1, keepdims=True), 1e-9)
    direction = along[np.abs(along @ along.T).sum(1).argmax()]
    cosines = along @ direction
    is_chord = (np.abs(cosines) > _PARALLEL) | ~along.any(1)
    if is_chord.sum() < max(3, len(chords) / 2):
        return np.empty((0, 2))
    ends = np.where((cosines < 0)[:, None, None], ends[:, ::-1], ends)[is_chord]
    ends = ends[np.argsort(ends.mean(1) @ [-direction[1], direction[0]])]
    return np.concatenate([ends[:, 0], ends[::-1, 1]])
