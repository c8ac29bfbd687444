"""Read a column's cells as numbers or as categories."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable

from onetake.data.labels.tables import LabelTable
from onetake.data.labels.workbooks import UNCALCULATED

UNKNOWN = frozenset({"", "n/a", "na", "n.a.", "#n/a", "<na>", "nan", "null", "\\n"})
# Among words these are categories, as in a column of + and -.
_UNKNOWN_NUMBER = frozenset({"-", "--", "\u2013", "\u2014", "?", "."})
SHEET_ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", UNCALCULATED})
_NUMBER = re.compile(r"([+-]?)([0-9.,][0-9.,' ]*?)([eE][+-]?[0-9]+)? ?%?")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_NUMBER_SIGNS = _FULL_WIDTH | str.maketrans("\u2212\u2013\u2019", "--'")
# As 110 ml, 110ml, 55-60% or >70 are. One digit and letters is more likely a name, such as 4CH.
MEASUREMENT = re.compile(r"(?![0-9][^\W\d]+$)[<>=~\u2264\u2265 ]*[+-]?[0-9][0-9.,]*(?:[^0-9].*)?")
_CODE = re.compile(r"-1|-?(?:9+|9+[678]|77+|88+|666+)(?:\.9+)?")
_DIGITS_BY_DECIMAL_MARK = {
    ".": re.compile(r"([0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+)(?:\.([0-9]*))?"),
    ",": re.compile(r"([0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,([0-9]+))?"),
}


def group_key(text: str) -> str:
    """P1 and p1, or 007, 7 and 7.0, are one patient: merging two by mistake cannot leak, dividing can."""
    return re.sub(r"^0*([0-9]+)(\.0+)?$", r"\1", text.casefold())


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


def filled_cells(table: LabelTable, index: int) -> list[str]:
    cells = (row.cells[index] for row in table.rows if len(row.cells) == len(table.columns))
    return [text for text in cells if text.lower() not in UNKNOWN and text not in _UNKNOWN_NUMBER]


def as_number(text: str) -> float | None:
    return next(iter(_readings(text).values()), None)


def missing_codes(values: Iterable[float]) -> list[float]:
    """Those such as -1 or 999 that lie apart from the rest, as a code for a missing value does."""
    counts = Counter(values)
    ordered = sorted(counts)
    codes = {value for value in ordered if _CODE.fullmatch(f"{value:.10g}")}
    # 9 among scores of 0 to 10 is a score.
    if len(plain := [value for value in ordered if value not in codes]) < 2:
        return []
    low, high = plain[0], plain[-1]

    def is_apart(code: float) -> bool:
        reach = (high - low) / (2 if counts[code] > 1 and code > 9 else 1)
        return code > high + reach or code < min(0, low - reach) or (code < 0 <= low and high > 1)

    return sorted(filter(is_apart, codes))


def holds_numbers(cells: list[str]) -> bool:
    distinct = set(cells)
    numbers = set(filter(_readings, distinct))
    # Distinct values count too, or a placeholder in most rows would turn measurements into categories.
    return 2 * sum(text in numbers for text in cells) >= len(cells) or 2 * len(numbers) > len(distinct)


def number_parser(table: LabelTable, index: int) -> Callable[[str], float | None]:
    """Decide on the decimal mark from all rows. The parser says what is wrong with a cell in a ValueError."""
    numbers = {text: reading for text in set(filled_cells(table, index)) if (reading := _readings(text))}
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
