"""A workbook's cells as the text that its sheet shows."""

import re
from collections.abc import Iterator
from typing import Any

UNCALCULATED = "#UNCALCULATED!"  # stands for a formula that was saved without its result


def sheet_rows(formulas: Any, results: Any) -> Iterator[tuple[int, list[str]]]:
    # Some writers state a wrong extent, by which openpyxl would cut the sheet off.
    formulas.reset_dimensions()
    results.reset_dimensions()
    result_rows = enumerate(results.iter_rows(), 1)  # parsed only as far as there are formulas
    for number, cells in enumerate(formulas.iter_rows(), 1):
        texts = [_cell_text(cell) for cell in cells]
        if computed := [index for index, cell in enumerate(cells) if cell.data_type == "f"]:
            values = next(row for at, row in result_rows if at == number)
            for index in computed:
                is_missing = values[index].value is None and values[index].data_type == "n"
                texts[index] = UNCALCULATED if is_missing else _cell_text(values[index])
        yield number, texts


def _cell_text(cell: Any) -> str:
    """The cell as the sheet shows it, but unrounded: 0.55 shown as 55% is "55%", 1 shown as 001 is "001"."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type != "n":
        return str(value).removesuffix(" 00:00:00") if cell.data_type == "d" else str(value)
    style = re.sub(r'"[^"]*"|\\.', "", cell.number_format)  # a quoted % is a unit, and scales nothing
    if "%" in style:
        return f"{value * 100:.15g}%"
    if float(value).is_integer():
        return str(int(value)).zfill(len(style) if set(style) == {"0"} else 0)
    return str(value)
