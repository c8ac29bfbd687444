"""Columns as values for each clip, from every sheet that has them. Only those asked for get parsed."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from onetake.data.labels import Label
from onetake.data.labels.cells import (
    MEASUREMENT,
    SHEET_ERRORS,
    UNKNOWN,
    as_number,
    filled_cells,
    group_key,
    holds_numbers,
    missing_codes,
    number_parser,
)
from onetake.data.labels.splits import SPLIT_NAMES, Split
from onetake.data.labels.tables import LabelTable, Row, header_key
from onetake.data.wording import counted, listed
from onetake.errors import DataError, known_names

_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table whose rows are matched to clips. Columns from paths and `key: value` files are sheets too."""

    table: LabelTable
    name: str
    rows: dict[int, list[Row]]  # for each clip that has any
    rank: tuple[int, ...] = ()  # where sheets disagree the lowest wins, and equal ones are in conflict
    hidden: frozenset[int] = frozenset()  # columns that are not shown as labels
    groups: dict[int, str] = field(default_factory=dict)  # the folder or patient that a clip's row names
    optional: bool = False  # nobody named this table, so `inspect` only notes its faults
    joined_by: int | None = None  # the key column, whose values are taken from the other sheet
    is_text: bool = False  # even digits are categories
    places: Sequence[str] = ()  # by row number, if the rows are no lines of a file

    def find(self, name: str) -> int | None:
        for key in (str, str.casefold, header_key):
            found = [at for at, column in enumerate(self.table.columns) if key(column) == key(name)]
            if len(found) > 1:
                raise DataError(f"{self.table.path} has {len(found)} columns named '{name}'. Rename one.")
            if found:
                return None if found[0] == self.joined_by else found[0]
        return None

    def place(self, number: int) -> str:
        return self.places[number] if self.places else f"{self.table.path}, row {number}"


Column = list[tuple[Sheet, int]]


class Columns:
    """If `lenient`, a cell that cannot be used is a note and not an error.

    `unused` are sentences on the tables that were passed over, which may explain why a column is missing.
    `unknown` are the codes for a missing label, as in `data.unknown`.
    """

    def __init__(
        self,
        sheets: Sequence[Sheet],
        names: Sequence[str],
        *,
        lenient: bool,
        unused: Sequence[str] = (),
        unknown: Sequence[str] = (),
    ) -> None:
        self.sheets, self.names, self.lenient = sorted(sheets, key=lambda sheet: sheet.rank), names, lenient
        self._unused = "".join(f"\n{sentence}" for sentence in unused)
        self._unknown = unknown
        self.notes: list[str] = []

    def look_for(self, name: str) -> Column:
        return [(sheet, at) for sheet in self.sheets if (at := sheet.find(name)) is not None]

    def find(self, name: str) -> Column:
        if found := self.look_for(name):
            return found
        known = dict.fromkeys(column for sheet in self.sheets for column in sheet.table.columns if column)
        if not (tables := [sheet.name for sheet in self.sheets if not sheet.is_text]):
            raise DataError(
                f"The column '{name}' needs a label table, and there is none. Put a labels.csv beside the "
                "clips, give one with --labels, or take the column from the paths with --from-path."
                f"{self._unused}"
            )
        missing = f"There is no column '{name}' in {listed(tables, 3)}."
        raise DataError(f"{missing} {known_names(name, known)}{self._unused}")

    def shown(self) -> dict[str, Column]:
        """Every label column, under the spelling of the first sheet that has it."""
        columns: dict[str, Column] = defaultdict(list)
        spellings: dict[str, tuple[str, Sheet]] = {}
        for sheet in self.sheets:
            for at, name in enumerate(sheet.table.columns):
                if at in sheet.hidden or at == sheet.joined_by or header_key(name) in ("", "split"):
                    continue
                spelling, first = spellings.setdefault(header_key(name), (name, sheet))
                column = columns[name if first is sheet else spelling]
                if column and column[-1][0] is sheet:
                    self.notes.append(
                        f"Several columns are named '{name}', and the first is shown. Rename them."
                    )
                else:
                    column.append((sheet, at))
        return columns

    def labels(self, column: Column) -> list[Label]:
        column = [(self._without_codes(sheet, at), at) for sheet, at in column]
        cells = [text for sheet, at in column for text in filled_cells(sheet.table, at)]
        may_be_numbers = not all(sheet.is_text for sheet, _ in column)
        if may_be_numbers and holds_numbers(cells):
            numbers = self._values(column, number_parser)
            self._check_codes(_name_of(column), [number for number in numbers if number is not None])
            return list(numbers)
        values = self.texts(column)
        spellings, name = defaultdict(list), _name_of(column)
        for category in sorted({value for value in values if value is not None}):
            spellings[category.casefold()].append(category)
        if alike := [" / ".join(found) for found in spellings.values() if len(found) > 1]:
            self.notes.append(
                counted("word", f"of '{name}' in several cases, each a category of its own", alike)
            )
        measurements = sum(bool(MEASUREMENT.fullmatch(each)) for each in spellings)
        if may_be_numbers and 2 * measurements > len(spellings) > 1:
            state = f"of '{name}' read as categories (remove the unit or the range for numbers)"
            self.notes.append(counted("value", state, list(spellings)))
        return list(values)

    def _without_codes(self, sheet: Sheet, at: int) -> Sheet:
        """A code may be for one column, as in `ef=999`."""
        own = header_key(sheet.table.columns[at])
        split = (code.rpartition("=") for code in self._unknown)
        if not (
            codes := {_code_key(code) for name, _, code in split if header_key(name) in ("", own)} - {""}
        ):
            return sheet

        def blanked(row: Row) -> Row:
            is_code = _code_key(row.cells[at]) in codes
            return Row(row.number, [*row.cells[:at], "", *row.cells[at + 1 :]]) if is_code else row

        rows = {clip: list(map(blanked, own)) for clip, own in sheet.rows.items()}
        return replace(
            sheet, table=replace(sheet.table, rows=list(map(blanked, sheet.table.rows))), rows=rows
        )

    def _check_codes(self, name: str, numbers: Sequence[float]) -> None:
        is_settled = "" in self._unknown or f"{header_key(name)}=" in map(header_key, self._unknown)
        if is_settled or not (codes := missing_codes(numbers)):
            return
        rest = [number for number in numbers if number not in codes]
        shown = [f"{code:.10g}" for code in codes]
        self._complain(
            f"The column '{name}' holds {listed(shown)} beside values from {min(rest):g} to {max(rest):g}. "
            f"If that means a missing value, give {' '.join(f'--unknown {code}' for code in shown)}. "
            f"If it is a real one, give --unknown {shlex.quote(f'{name}=')}.",
            is_fatal=True,
        )

    def texts(self, column: Column) -> list[str | None]:
        return self._values(column, lambda *_: str)

    def keys(self, column: Column) -> list[str | None]:
        return self._values(column, lambda *_: group_key)

    def splits(self, column: Column) -> list[Split | None]:
        def parse(text: str) -> Split:
            if text.lower() not in SPLIT_NAMES:
                raise ValueError("is no split. Write train, val or test")
            return SPLIT_NAMES[text.lower()]

        return self._values(column, lambda *_: parse)

    def _values(
        self, column: Column, parser: Callable[[LabelTable, int], Callable[[str], _Value | None]]
    ) -> list[_Value | None]:
        values: list[_Value | None] = [None] * len(self.names)
        origins: dict[int, Sheet] = {}
        faults: list[tuple[Sheet, int, str]] = []
        conflicts, is_undecided = [], False
        for sheet, at in column:
            by_row = _parsed(sheet, at, parser(sheet.table, at), faults)
            for clip, value in self._agreed(sheet, at, by_row).items():
                first = origins.setdefault(clip, sheet)
                if first is sheet:
                    values[clip] = value
                elif value != values[clip]:
                    claims = f"{first.name} says {values[clip]!r}; {sheet.name} says {value!r}"
                    conflicts.append(f"{self.names[clip]} ({claims})")
                    is_undecided |= first.rank == sheet.rank
        if faults:
            (first, number, fault), *others = faults
            more = [
                str(row) if sheet is first and not sheet.places else sheet.place(row)
                for sheet, row, _ in others
            ]
            ending = f" {counted('more row', 'to mend', more)}" if more else ""
            self._complain(f"{first.place(number)}: {fault}{ending}", is_fatal=True)
        if conflicts:
            message = counted("clip", f"with sources that disagree on '{_name_of(column)}'", conflicts)
            is_fatal = is_undecided and not self.lenient
            cure = "Mend one, or give only one with --labels." if is_fatal else "The first is used."
            self._complain(f"{message} {cure}", is_fatal)
        return values

    def _complain(self, message: str, is_fatal: bool) -> None:
        if is_fatal and not self.lenient:
            raise DataError(message)
        self.notes.append(message)

    def _agreed(self, sheet: Sheet, at: int, by_row: dict[int, _Value]) -> dict[int, _Value]:
        values, conflicts = {}, []
        for clip, rows in sheet.rows.items():
            said = {by_row[row.number]: row.number for row in rows if row.number in by_row}
            if len(said) == 1:
                (values[clip],) = said
            elif said:
                claims = "; ".join(f"row {number} says {value!r}" for value, number in list(said.items())[:3])
                conflicts.append(f"{self.names[clip]} ({claims})")
        if conflicts:
            found = counted("clip", f"with rows that disagree on '{sheet.table.columns[at]}'", conflicts)
            message = f"{sheet.table.path}: {found} Keep one row for each clip."
            if not (self.lenient and sheet.optional):
                raise DataError(message)
            self.notes.append(message)
        return values


def _code_key(text: str) -> float | str:
    number = as_number(text.strip())
    return text.strip().casefold() if number is None else number


def _name_of(column: Column) -> str:
    sheet, at = column[0]
    return sheet.table.columns[at]


def _parsed(
    sheet: Sheet, at: int, parse: Callable[[str], _Value | None], faults: list[tuple[Sheet, int, str]]
) -> dict[int, _Value]:
    """The values of the rows that have a clip. `parse` says what is wrong with a cell in a ValueError."""
    table, by_row = sheet.table, {}
    for number, cells in sorted({row.number: row for rows in sheet.rows.values() for row in rows}.values()):
        text = cells[at]
        try:
            if len(cells) > len(table.columns):
                raise ValueError(
                    f"may be cut or shifted: the row has {len(cells)} cells and the header "
                    f"{len(table.columns)}. Put quotes around cells that hold {table.delimiter!r}"
                )
            if text in SHEET_ERRORS:
                raise ValueError("is a formula without a result. Mend it in a spreadsheet and save")
            if text.lower() not in UNKNOWN and (value := parse(text)) is not None:
                by_row[number] = value
        except ValueError as fault:
            faults.append((sheet, number, f"'{text}' in column '{table.columns[at]}' {fault}."))
    return by_row
