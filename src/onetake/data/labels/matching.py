"""Match a table's rows to clips, and read their cells as numbers, categories and splits."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from onetake.data.labels import Label
from onetake.data.labels.splits import SPLIT_NAMES, Split, assign_splits, divided_groups
from onetake.data.labels.tables import (
    TABLE_SUFFIXES,
    UNCALCULATED,
    Row,
    Table,
    header_key,
    plain_text,
    read_table,
)
from onetake.errors import DataError, known_names

logger = logging.getLogger(__name__)

_Value = TypeVar("_Value")

_UNKNOWN = frozenset({"", "n/a", "na", "n.a.", "#n/a", "<na>", "nan", "null", "\\n"})
# Among words these are categories, as in a column of + and -.
_UNKNOWN_NUMBER = frozenset({"-", "--", "\u2013", "\u2014", "?", "."})
_SHEET_ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", UNCALCULATED})
_NUMBER = re.compile(r"([+-]?)([0-9.,][0-9.,' ]*?)([eE][+-]?[0-9]+)? ?%?")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_NUMBER_SIGNS = _FULL_WIDTH | str.maketrans("\u2212\u2013\u2019", "--'")
_WITH_UNIT = re.compile(r"[+-]?[0-9][0-9.,]* [^0-9]+")
_DIGITS_BY_DECIMAL_MARK = {
    ".": re.compile(r"([0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+)(?:\.([0-9]*))?"),
    ",": re.compile(r"([0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,([0-9]+))?"),
}
_SLICE = re.compile(r"#[0-9]+$")
_EXTENSION = re.compile(r"(?<=.)\.(?:nii\.gz|(?![0-9]+$)[a-z0-9]{1,5})$")


@dataclass(frozen=True)
class Labelling:
    labels: list[dict[str, Label]]  # for each clip; None is unknown
    splits: list[Split]  # for each clip
    notes: list[str]  # what the user should know, though it stops nothing


def find_table(data: Path) -> Path | None:
    """The `labels.*` or else `metadata.*` table in a folder, or beside a single file."""
    folder = data.parent if data.is_file() else data
    files = {file.name.lower(): file for file in folder.glob("*") if file.suffix.lower() in TABLE_SUFFIXES}
    wanted = (stem + suffix for stem in ("labels", "metadata") for suffix in TABLE_SUFFIXES)
    found = [files[name] for name in wanted if name in files and files[name].is_file()]
    if len(found) > 1:
        logger.warning("Reading %s and not %s. Choose another table with --labels.", found[0], found[1].name)
    return found[0] if found else None


def label_clips(
    names: Sequence[str],
    table: Path | None,
    *,
    columns: Sequence[str] | None,
    group: str | None,
    val_fraction: float,
) -> Labelling:
    """The labels and splits of the clips `names`, which are posix paths relative to the data folder.

    `columns=None` gives every label column, and turns unusable cells into notes instead of errors.
    """
    # The slices of one file show one subject, so they stay on one side.
    groups = [plain_text(_SLICE.sub("", name)) for name in names]
    labels: list[dict[str, Label]] = [{} for _ in names]
    if table is None:
        if asked := [*(columns or []), *([group] if group else [])]:
            raise DataError(
                f"The column '{asked[0]}' needs a label table, and there is none. "
                "Put a labels.csv beside the clips, or give one with --labels."
            )
        return Labelling(labels, assign_splits(groups, [None] * len(names), val_fraction), [])

    sheet = _Sheet(read_table(table), names, lenient=columns is None)
    indices = sheet.label_columns() if columns is None else {name: sheet.find(name) for name in columns}
    for name, index in indices.items():
        for clip, value in zip(labels, sheet.labels(index), strict=True):
            clip[name] = value
    if group:
        groups = [found or own for found, own in zip(sheet.groups(sheet.find(group)), groups, strict=True)]
    given = sheet.splits()
    splits = assign_splits(groups, given, val_fraction)
    if names and "train" not in splits:
        sheet.notes.append("The split column leaves no clip to train on, so it is ignored.")
        splits = assign_splits(groups, [None] * len(names), val_fraction)
    elif divided := divided_groups(groups, given):
        sheet.notes.append(_counted("group", "in more than one split, which flatters the scores", divided))
    return Labelling(labels, splits, sheet.notes)


def _counted(noun: str, state: str, items: Sequence[str]) -> str:
    more = f" and {len(items) - 10:,} more" if len(items) > 10 else ""
    return f"{len(items):,} {noun}{'s' * (len(items) > 1)} {state}: {', '.join(items[:10])}{more}."


class _Sheet:
    """A table whose rows are matched to clips. Only the columns that are asked for get parsed."""

    def __init__(self, table: Table, names: Sequence[str], *, lenient: bool) -> None:
        self.table, self.names, self.lenient = table, names, lenient
        self.notes = list(table.notes)
        self.rows_of_clip = _match_rows(table, names, self.notes)
        self.rows = sorted({row.number: row for rows in self.rows_of_clip for row in rows}.values())

    def find(self, name: str) -> int:
        for key in (str, str.casefold, header_key):
            found = [at for at, column in enumerate(self.table.columns) if key(column) == key(name)]
            if len(found) == 1:
                return found[0]
            if found:
                raise DataError(f"{self.table.path} has {len(found)} columns named '{name}'. Rename one.")
        known = known_names(name, filter(None, self.table.columns))
        raise DataError(f"{self.table.path} has no column '{name}'. {known}")

    def label_columns(self) -> dict[str, int]:
        indices: dict[str, int] = {}
        for index, name in enumerate(self.table.columns):
            if name in indices:
                self.notes.append(f"Several columns are named '{name}', and the first is shown. Rename them.")
            elif index != self.table.file_column and header_key(name) not in ("", "split"):
                indices[name] = index
        return indices

    def labels(self, index: int) -> list[Label]:
        parse = _column_parser(self.table, index)
        values = self._values(index, parse)
        spellings = defaultdict(list)
        for category in sorted({value for value in values if isinstance(value, str)}):
            spellings[category.casefold()].append(category)
        if alike := [" / ".join(found) for found in spellings.values() if len(found) > 1]:
            state = f"of '{self.table.columns[index]}' in several cases, each a category of its own"
            self.notes.append(_counted("word", state, alike))
        if len(spellings) > 1 and all(map(_WITH_UNIT.fullmatch, spellings)):
            state = f"of '{self.table.columns[index]}' read as categories (remove the unit for numbers)"
            self.notes.append(_counted("value", state, list(spellings)))
        return values

    def groups(self, index: int) -> list[str | None]:
        # Taking P1 and p1, or 007, 7 and 7.0, for one patient is the mistake that cannot leak.
        groups = self._values(index, lambda text: re.sub(r"^0*([0-9]+)(\.0+)?$", r"\1", text.casefold()))
        if alone := [name for name, group in zip(self.names, groups, strict=True) if group is None]:
            self.notes.append(
                _counted("clip", f"without a '{self.table.columns[index]}', split alone", alone)
            )
        return groups

    def splits(self) -> list[Split | None]:
        def parse(text: str) -> Split:
            if text.lower() not in SPLIT_NAMES:
                raise ValueError("is no split. Write train, val or test")
            return SPLIT_NAMES[text.lower()]

        if "split" in map(header_key, self.table.columns):
            index = self.find("split")
            if any(row.cells[index].lower() in SPLIT_NAMES for row in self.table.rows):
                return self._values(index, parse)
            self.notes.append("The split column holds no train, val or test, so it is ignored.")
        return [None] * len(self.names)

    def _values(self, index: int, parse: Callable[[str], _Value | None]) -> list[_Value | None]:
        """The column's value for each clip. `parse` says what is wrong with a cell in a ValueError."""
        column, width = self.table.columns[index], len(self.table.columns)
        by_row: dict[int, _Value] = {}
        faults = []
        for number, cells in self.rows:
            text = cells[index]
            try:
                if len(cells) > width:
                    raise ValueError(
                        f"may be cut or shifted: the row has {len(cells)} cells and the header {width}. "
                        f"Put quotes around cells that hold {self.table.delimiter!r}"
                    )
                if text in _SHEET_ERRORS:
                    raise ValueError("is a formula without a result. Mend it in a spreadsheet and save")
                if text.lower() not in _UNKNOWN and (value := parse(text)) is not None:
                    by_row[number] = value
            except ValueError as fault:
                faults.append((number, f"'{text}' in column '{column}' {fault}."))
        if faults:
            message = f"{self.table.path}, row {faults[0][0]}: {faults[0][1]}"
            if len(faults) > 1:
                message += " " + _counted("more row", "to mend", [str(number) for number, _ in faults[1:]])
            if not self.lenient:
                raise DataError(message)
            self.notes.append(message)
        return self._agreed(column, by_row)

    def _agreed(self, column: str, by_row: dict[int, _Value]) -> list[_Value | None]:
        values, conflicts = [], []
        for name, rows in zip(self.names, self.rows_of_clip, strict=True):
            said = {by_row[row.number]: row.number for row in rows if row.number in by_row}
            values.append(next(iter(said), None))
            if len(said) > 1:
                claims = "; ".join(f"row {number} says {value!r}" for value, number in list(said.items())[:3])
                conflicts.append(f"{name} ({claims})")
        if conflicts:
            listed = _counted("clip", f"with rows that disagree on '{column}'", conflicts)
            raise DataError(f"{self.table.path}: {listed} Keep one row for each clip.")
        return values


def _readings(text: str) -> dict[str, float]:
    """The number that `text` is under each decimal mark that it allows. "1,234" has two values."""
    number = _NUMBER.fullmatch(text.translate(_NUMBER_SIGNS))
    readings = {}
    for mark, pattern in _DIGITS_BY_DECIMAL_MARK.items():
        if number and (digits := pattern.fullmatch(number[2])) and (digits[1] or digits[2]):
            whole = re.sub("[.,' ]", "", digits[1])
            value = float(f"{number[1]}{whole}.{digits[2] or 0}{number[3] or ''}")
            if math.isfinite(value):
                readings[mark] = value
    return readings


def _proven_marks(readings: Iterable[dict[str, float]]) -> set[str]:
    return {mark for reading in readings if len(reading) == 1 for mark in reading}


def _column_parser(table: Table, index: int) -> Callable[[str], Label]:
    """Decide from all rows whether a column holds numbers, and with which decimal mark."""
    cells = [row.cells[index] for row in table.rows if len(row.cells) == len(table.columns)]
    cells = [text for text in cells if text.lower() not in _UNKNOWN and text not in _UNKNOWN_NUMBER]
    readings = {text: _readings(text) for text in set(cells)}
    numbers = {text: reading for text, reading in readings.items() if reading}
    # Distinct values count too, or a placeholder in most rows would turn measurements into categories.
    if 2 * sum(text in numbers for text in cells) < len(cells) and 2 * len(numbers) <= len(readings):
        return str

    marks = _proven_marks(numbers.values())
    if not marks and table.delimiter == ";" and any("," in text or "." in text for text in numbers):
        marks = _proven_marks(map(_readings, {text for row in table.rows for text in row.cells}))
    groups_thousands = any("," in text and "." in text for text in numbers)
    percentages = [abs(min(reading.values())) for text, reading in numbers.items() if text.endswith("%")]
    may_hold_fractions = bool(percentages) and min(percentages) > 1

    def parse(text: str) -> float | None:
        if text in _UNKNOWN_NUMBER:
            return None
        if text not in numbers:
            raise ValueError("is no number, unlike the rest. Write a number, or leave the cell empty")
        value, *others = set(numbers[text].values())
        if others:
            # A mark is decimal where the column shows no other, and groups thousands where the column
            # shows that. A point is decimal by default, except among semicolons, which programs write
            # where the comma is decimal.
            mark = "," if "," in text else "."
            if groups_thousands and len(marks) == 1:
                (mark,) = marks
            elif marks != {mark} and (marks or mark == "," or table.delimiter == ";"):
                low, high = sorted(numbers[text].values(), key=abs)
                raise ValueError(f"could be {low:g} or {high:g}. Write {low:.4f} or {high:g}")
            value = numbers[text][mark]
        if may_hold_fractions and 0 < abs(value) < 1:
            raise ValueError(f"could be {value:g} % or {value * 100:g} %. Write it with its % sign")
        return value

    return parse


def _path_parts(name: str) -> tuple[str, ...]:
    parts = (part.strip() for part in plain_text(name).replace("\\", "/").split("/"))
    return tuple(part for part in parts if part not in ("", ".", ".."))


class _ClipIndex:
    """Finds clips by the end of their path, with or without extension and slice number, in any case."""

    def __init__(self, names: Sequence[str]) -> None:
        # End of a path -> the name that it stands for -> that name's clips: one, or a file's slices.
        self.whole: dict[tuple[str, ...], dict[str, list[int]]] = {}
        self.tails: dict[tuple[str, ...], dict[str, list[int]]] = {}
        for clip, name in enumerate(names):
            *folders, last = _path_parts(name.lower()) or ("",)
            file, file_name = _SLICE.sub("", last), _SLICE.sub("", name)
            for end, meant in {last: name, file: file_name, _EXTENSION.sub("", file): file_name}.items():
                for start in range(len(folders) + 1):
                    found = self.tails if start else self.whole
                    found.setdefault((*folders[start:], end), {}).setdefault(meant, []).append(clip)

    def longest_match(self, text: str) -> tuple[int, int, dict[str, list[int]]]:
        """How many parts match, how many of the two paths go on beyond those, and the candidates."""
        parts = _path_parts(text.lower())
        for start in range(len(parts)):
            for clip_goes_on, found in enumerate((self.whole, self.tails)):
                if parts[start:] in found:
                    return len(parts) - start, bool(start) + clip_goes_on, found[parts[start:]]
        return 0, 0, {}


def _match_rows(table: Table, names: Sequence[str], notes: list[str]) -> list[list[Row]]:
    """For each clip, the rows that name it best."""
    index = _ClipIndex(names)
    matches = [(row, *index.longest_match(row.cells[table.file_column])) for row in table.rows]
    # Paths that part ways (old/a.mp4, new/a.mp4) mean a renamed folder, unless other rows' folders fit.
    folders_fit = any(length > 1 and loose_ends < 2 for _, length, loose_ends, _ in matches)
    best = [(0, 0)] * len(names)
    rows_of_clip: list[list[Row]] = [[] for _ in names]
    for row, length, loose_ends, candidates in matches:
        if not candidates or (loose_ends == 2 and folders_fit):
            continue
        for clip in _only_candidate(table, row, candidates):
            if (length, -loose_ends) > best[clip]:
                best[clip], rows_of_clip[clip] = (length, -loose_ends), []
            if (length, -loose_ends) == best[clip]:
                rows_of_clip[clip].append(row)

    used = {row.number for rows in rows_of_clip for row in rows}
    if spare := [row for row in table.rows if row.number not in used]:
        listed = [f"{row.cells[table.file_column] or 'no name'} (row {row.number})" for row in spare]
        notes.append(_counted("row", f"of {table.path.name} without a file", listed))
    if bare := [name for name, rows in zip(names, rows_of_clip, strict=True) if not rows]:
        notes.append(_counted("file", f"without a row in {table.path.name}", bare))
    if moved := [name for name, rank in zip(names, best, strict=True) if rank[1] == -2]:
        notes.append(_counted("file", "matched to a row that names another folder", moved))
    return rows_of_clip


def _only_candidate(table: Table, row: Row, candidates: dict[str, list[int]]) -> list[int]:
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    text = row.cells[table.file_column]
    parts = _path_parts(text)
    literal = [
        name
        for name in candidates
        if all(a == b for a, b in zip(reversed(_path_parts(name)), reversed(parts), strict=False))
    ]
    if len(literal) == 1:
        return candidates[literal[0]]
    listed = _counted("clip", f"could be meant by '{text}'", list(candidates))
    raise DataError(f"{table.path}, row {row.number}: {listed} Write its folder and extension.")
