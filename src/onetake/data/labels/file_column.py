"""Which column of a table names the clips."""

import re
from dataclasses import replace

from onetake.data.labels.cells import filled_cells
from onetake.data.labels.rows import ClipIndex, RowMatch
from onetake.data.labels.tables import LabelTable, Row, header_key
from onetake.data.names import is_called_mask, is_patient_column
from onetake.errors import DataError

_NUMBER = re.compile(r"[-+0-9.,e]+")
_RIVAL = 0.8  # a column that names this share of what the best one names could be meant as well


def with_file_column(table: LabelTable, index: ClipIndex, asked: str | None) -> LabelTable:
    """By the name that was asked for, else by a usual name, else by its cells. It stays None if none fits."""
    keys = [header_key(name) for name in table.columns]
    if asked and header_key(asked) in keys:
        return replace(table, file_column=keys.index(header_key(asked)), names_its_files=True)
    if table.file_column is not None and index.matches(set(filled_cells(table, table.file_column))):
        return table
    if len(table.columns) == 1 and index.file_or_folder(table.columns[0]):  # a list without a header
        first = Row(table.header_row, table.columns)
        return replace(
            table, columns=["path"], file_column=0, rows=[first, *table.rows], names_its_files=True
        )
    found = _by_cells(table, index)
    if found is None:
        return table
    if index.file_or_folder(table.columns[found]) and re.search("[0-9.]", table.columns[found]):
        raise DataError(f"{table.path} starts with a clip. Put a row with the names of its columns above.")
    return replace(table, file_column=found, names_its_files=False)


def _by_cells(table: LabelTable, index: ClipIndex) -> int | None:
    first_named = next((at for at, name in enumerate(table.columns) if name), 0)
    matches: dict[int, dict[str, RowMatch]] = {}
    for at, name in enumerate(table.columns):
        cells = set(filled_cells(table, at))
        # Scores and ages fit numbered files by chance.
        is_key = at == first_named or is_patient_column(name) or header_key(name).endswith("id")
        if is_key or not all(map(_NUMBER.fullmatch, cells)):
            found = index.matches(cells)
            covered = len(set().union(*(match.clips for match in found.values())))
            if found and (2 * len(found) >= len(cells) or 2 * covered >= len(index.clips)):
                matches[at] = found
    plain = {at: found for at, found in matches.items() if not is_called_mask(table.columns[at])}
    matches = plain or matches
    if not matches:
        return None

    def strength(at: int) -> tuple[bool, int]:
        return any(match.kind != "patient" for match in matches[at].values()), len(matches[at])

    best = max(matches, key=strength)
    for rival, found in matches.items():
        if strength(rival)[0] != strength(best)[0] or len(found) < _RIVAL * len(matches[best]):
            continue
        pairs = ((matches[best].get(row.cells[best]), found.get(row.cells[rival])) for row in table.rows)
        if any(one and other and one.clips.isdisjoint(other.clips) for one, other in pairs):
            raise DataError(
                f"In {table.path}, both '{table.columns[best]}' and '{table.columns[rival]}' could name the "
                "clips. Say which with --file-column."
            )
    return best
