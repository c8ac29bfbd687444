"""Label tables as rows of text, whichever program saved them. `cells` gives the text its meaning."""

import csv
import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice, starmap
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from bs4.dammit import UnicodeDammit

from onetake.data.labels.workbooks import sheet_rows
from onetake.errors import DataError
from onetake.system.storage import atomic_file

MAX_TABLE_BYTES = 256 * 2**20
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".txt")
FILE_COLUMNS = ("path", "file_path", "video_path", "file", "file_name", "video_name", "video")

_HEADER_SEARCH_ROWS = 50
_FORMULA_START = re.compile(r"'*[=+\-@]")
_ODD_SPACE = re.compile("[\xa0\u2009\u202f\u3000]")
_BLANKS = " \t\r\n\v\f\xa0\u2009\u202f\u3000\u200b\u200e\u200f\ufeff\x1a\x00"


class Row(NamedTuple):
    number: int  # as an editor or a spreadsheet shows it
    cells: list[str]  # one for each column; more if the row overflows the header


@dataclass(frozen=True)
class LabelTable:
    path: Path
    columns: list[str]
    file_column: int | None  # as read: the one with a usual name, if there is one
    rows: list[Row]
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)  # what was assumed or repaired in reading
    header_row: int = 0
    names_its_files: bool = True  # the file column is known by its name, and not only by its cells


def read_table(path: Path, known: Sequence[str] = ()) -> LabelTable:
    """Read the rows below the header. `known` are names that the header may hold."""
    try:
        _check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read the label table {path}: {error.strerror}. Check its path.") from error
    if content.startswith(b"PK\x03\x04"):
        return _read_workbook(path, content, known)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{path} is an old or password-protected Excel file. Save it as plain .xlsx or CSV.")
    text, encoding = decoded(content)
    is_json = path.suffix.lower() == ".jsonl" or re.match(r'\s*\{\s*"', text)
    table = _read_json_lines(path, text) if is_json else _read_delimited(path, text, known)
    table.notes.extend(encoding_note(str(path), encoding))
    return table


def encoding_note(name: str, encoding: str) -> list[str]:
    is_guessed = not encoding.startswith("utf")
    return [f"{name} is read as {encoding}. If letters look wrong, save it as UTF-8."] * is_guessed


def decoded(content: bytes) -> tuple[str, str]:
    """The text, and the encoding that it was read in."""
    # Tried in this order. Statistical detectors misread tables, which have too few accents to go by.
    found = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "windows-1252"])
    return found.unicode_markup or "", found.original_encoding or "utf-8"


def write_table(path: Path, rows: Sequence[Mapping[str, float | int | str | None]]) -> None:
    """Write a CSV file. Text that a spreadsheet would run gets an apostrophe, which `read_table` removes."""
    columns = list(dict.fromkeys(chain.from_iterable(rows)))
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_escape, columns))
    writer.writerows([_escape(row.get(column)) for column in columns] for row in rows)
    text = buffer.getvalue()
    with atomic_file(path) as partial:
        # Excel garbles accents without a byte-order mark. Scripts trip over one, so ASCII goes without.
        partial.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig", "surrogateescape"))


def unused_name(name: str, taken: Collection[str]) -> str:
    return unused_name(f"{name}_", taken) if name.casefold() in map(str.casefold, taken) else name


def plain_text(text: str) -> str:
    """One spelling for text that looks the same: accents composed, and no-break spaces as spaces."""
    return text if text.isascii() else _ODD_SPACE.sub(" ", unicodedata.normalize("NFC", text))


@lru_cache(maxsize=4096)
def header_key(name: str) -> str:
    """What `FileName`, `file_name` and `File name` have in common."""
    return re.sub(r"[\s_-]", "", plain_text(name).casefold())


def _escape(value: float | int | str | None) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = value.strip(_BLANKS)
    return f"'{text}" if _FORMULA_START.match(text) else text


def _clean(cell: str) -> str:
    text = plain_text(cell.strip(_BLANKS))
    return text[1:] if text.startswith("'") and _FORMULA_START.match(text) else text


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise DataError(
            f"{path} holds {size / 2**20:,.0f} MB, and a label table may hold {MAX_TABLE_BYTES // 2**20} MB. "
            "Remove the rows and columns that training does not need."
        )


def _file_column(cells: Iterable[str]) -> int | None:
    keys = [header_key(_clean(cell)) for cell in cells]
    return next((keys.index(key) for key in map(header_key, FILE_COLUMNS) if key in keys), None)


class _Header(NamedTuple):
    doubt: int  # 0 if it has a file column, 1 if it has a known name, and 2 if it only has the shape of one
    row: Row
    width: int  # of most rows


def _find_header(top: Sequence[Row], known: Sequence[str]) -> _Header | None:
    def extent(row: Row) -> int:
        return max((at + 1 for at, cell in enumerate(row.cells) if cell.strip()), default=0)

    def stands_alone(row: Row) -> bool:
        return sum(bool(cell.strip()) for cell in row.cells) == 1

    def has_name(row: Row, names: Sequence[str]) -> bool:
        # "video" in every row of a column is a value.
        return any(
            header_key(_clean(cell)) in map(header_key, names)
            and not any(other.cells[at : at + 1] == [cell] for other in rows if is_data(other, row))
            for at, cell in enumerate(row.cells)
        )

    def is_data(other: Row, row: Row) -> bool:
        return not stands_alone(other) and list(map(_clean, other.cells)) != list(map(_clean, row.cells))

    if not (rows := [row for row in top if extent(row)]):
        return None
    width = mode(map(extent, reversed(rows)))
    for doubt, names in enumerate((FILE_COLUMNS, known)):
        named = [row for row in rows if has_name(row, names)]
        # A title such as "Video" looks like a file column too, but stands alone in its row.
        if named := [row for row in named if not stands_alone(row)] or named * (width == 1):
            return _Header(doubt, named[0], width)
    wide = [row for row in rows if extent(row) >= width]
    # A title with a comma in it is as wide as a narrow table, but a blank row sets it off.
    numbers = {row.number for row in rows}
    return _Header(2, next((row for row in wide[:3] if row.number + 1 in numbers), wide[0]), width)


def _is_empty(path: Path) -> DataError:
    return DataError(f"{path} is no table. It is empty.")


def _below_header(path: Path, header: Row, rows: Iterable[Row], delimiter: str | None = None) -> LabelTable:
    columns = [_clean(cell) for cell in header.cells]
    width, body = len(columns), []
    for number, raw in rows:
        if number <= header.number:
            continue
        cells = [_clean(cell) for cell in raw]
        if not any(cells) or cells == columns:  # joined files repeat their header
            continue
        if delimiter is None or not any(cells[width:]):
            cells = cells[:width] + [""] * (width - len(cells))
        body.append(Row(number, cells))
    return LabelTable(path, columns, _file_column(columns), body, delimiter, header_row=header.number)


def _delimited_rows(text: io.StringIO, delimiter: str) -> Iterator[Row]:
    text.seek(0)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    number = 1
    for cells in reader:
        yield Row(number, cells)
        number = reader.line_num + 1


def _read_delimited(path: Path, text: str, known: Sequence[str]) -> LabelTable:
    # The added blank line comes back as an empty row unless an open quote swallows it.
    lines = io.StringIO(text + "\n\n", newline="")
    quote_cure = "Close the quote, or save the table again from a spreadsheet."
    try:
        tops = {mark: list(islice(_delimited_rows(lines, mark), _HEADER_SEARCH_ROWS)) for mark in ",;\t|"}
        headers = {mark: found for mark, top in tops.items() if (found := _find_header(top, known))}
        if not headers:
            raise _is_empty(path)
        delimiter = min(headers, key=lambda mark: _doubts(headers[mark]))
        rows = list(_delimited_rows(lines, delimiter))
    except csv.Error as error:
        raise DataError(f"{path} has an open quote or is no table ({error}). {quote_cure}") from error
    if rows[-1].cells:
        raise DataError(f"{path}, row {rows[-1].number}: a quote is never closed. {quote_cure}")
    header = headers[delimiter].row
    lines.seek(0)
    repaired = dict(_rejoin_prose(rows, header, lines.readlines(), delimiter))
    table = _below_header(path, header, (Row(n, repaired.get(n, cells)) for n, cells in rows), delimiter)
    if repaired:
        table.notes.append(
            f"{path}, row {', '.join(map(str, list(repaired)[:10]))}: {len(repaired):,} with too many cells. "
            f"Each '{delimiter}' before a space is read as part of the text. Quote such text to be sure."
        )
    return table


def _doubts(header: _Header) -> tuple[int, ...]:
    """For choosing among delimiters. Decimal commas also divide the rows, but not the header."""
    doubt, row, width = header
    return doubt, len(row.cells) == 1, row.number, -width


def _rejoin_prose(rows: Iterable[Row], header: Row, lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    """The rows that overflow because of unquoted prose, split only at delimiters with no space after them."""
    is_tight = f"{delimiter} " not in lines[header.number - 1]
    for row in rows:
        line = lines[row.number - 1]
        if is_tight and any(row.cells[len(header.cells) :]) and '"' not in line:
            cells = re.split(f"{re.escape(delimiter)}(?! )", line)
            if len(cells) == len(header.cells):
                yield Row(row.number, cells)


def _read_json_lines(path: Path, text: str) -> LabelTable:
    records: dict[int, dict[str, str]] = {}
    spellings: dict[str, str] = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip(_BLANKS):
            continue
        try:
            record = json.loads(line.strip(_BLANKS), parse_int=str, parse_float=str, parse_constant=str)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}, row {number}: not JSON ({error}). Write one object a line.") from error
        if not isinstance(record, dict):
            raise DataError(f'{path}, row {number}: not an object. Write lines like {{"path": "a.mp4"}}.')
        records[number] = {
            spellings.setdefault(key.strip(), key): _json_text(value) for key, value in record.items()
        }
    header = Row(0, list(spellings.values()))
    if not header.cells:
        raise _is_empty(path)
    rows = (Row(number, [record.get(key, "") for key in header.cells]) for number, record in records.items())
    return _below_header(path, header, rows)


def _json_text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _read_workbook(path: Path, content: bytes, known: Sequence[str]) -> LabelTable:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which hold no labels
            closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True)) as formulas,
            closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as results,
        ):
            found = []
            for sheet in sorted(formulas.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
                rows = starmap(Row, sheet_rows(sheet, results[sheet.title]))
                top = list(islice(rows, _HEADER_SEARCH_ROWS))
                if header := _find_header(top, known):
                    found.append((header, chain(top, rows)))
                    if not header.doubt:
                        break
            if found:  # a sheet of notes has one column
                header, body = min(found, key=lambda each: (each[0].doubt, each[0].width == 1))
                return _below_header(path, header.row, body)
    except DataError:
        raise
    except Exception as error:  # openpyxl lets the errors of zipfile, zlib and its XML parser through
        raise DataError(f"{path} is no readable workbook ({error}). Save it as .xlsx or CSV.") from error
    raise _is_empty(path)
