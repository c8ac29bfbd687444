"""One table, as text, as CSV rows and as LaTeX. Users' words stay plain text in each."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from onetake.evaluation.intervals import Estimate
from onetake.system.terminal import columns

WIDTH = 100
_LATEX = {sign: "\\" + sign for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "²": r"\textsuperscript{2}",
    "[": "{[}",  # at the start of a row, these two would be read as arguments of the line break before
    "*": "{*}",
}


@dataclass(frozen=True)
class Number:
    of: float | Estimate
    spec: str = ".2f"

    @property
    def parts(self) -> list[float]:
        """The value, and the ends of its interval if it has one."""
        return [self.of.value, self.of.low, self.of.high] if isinstance(self.of, Estimate) else [self.of]

    def __str__(self) -> str:
        value, *ends = (f"{part:z{self.spec}}" for part in self.parts)
        return f"{value} [{', '.join(ends)}]" if ends else value


Cell = str | int | Number | None  # None is what was not measured


def number(value: float | Estimate | None, spec: str = ".2f") -> Number | None:
    return None if value is None else Number(value, spec)


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    legend: str
    header: list[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def text_rows(self) -> list[list[str]]:
        return [["none" if cell is None else one_line(str(cell)) for cell in row] for row in self.rows]

    def as_text(self) -> str:
        caption = textwrap.fill(one_line(f"{self.title}. {self.legend}"), WIDTH)
        rows = columns([[*map(one_line, self.header)], *self.text_rows])
        return f"{caption}\n{textwrap.indent(rows, '  ')}"

    def as_records(self) -> list[dict[str, float | int | str | None]]:
        """Numbers are not rounded, shares are fractions, and an interval's ends get columns of their own."""
        records: list[dict[str, float | int | str | None]] = [{} for _ in self.rows]
        for title, cells in zip(self.header, zip(*self.rows, strict=True), strict=True):
            numbers = [cell.parts if isinstance(cell, Number) else [cell] for cell in cells]
            titles = [title, f"{title} low", f"{title} high"][: max(map(len, numbers))]
            for record, parts in zip(records, numbers, strict=True):
                record |= dict.fromkeys(titles) | dict(zip(titles, parts, strict=False))
        return records

    def as_latex(self) -> str:
        def line(cells: Sequence[Cell], texts: Sequence[str]) -> str:
            # In a number, a hyphen is a minus sign.
            escaped = zip(cells, map(latex_text, texts), strict=True)
            signed = (
                re.sub("-", "$-$", text) if isinstance(cell, Number) else text for cell, text in escaped
            )
            return " & ".join(signed) + r" \\"

        is_text = [any(isinstance(cell, str) for cell in cells) for cells in zip(*self.rows, strict=True)]
        lines = [
            r"% Needs \usepackage{adjustbox,booktabs}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex_text(f'{self.title}. {self.legend}')}}}",
            rf"\label{{tab:{self.name}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{''.join('l' if each else 'r' for each in is_text)}}}",
            r"\toprule",
            line(self.header, self.header),
            r"\midrule",
            *map(line, self.rows, self.text_rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{adjustbox}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def as_text(sentences: Sequence[str], tables: Sequence[Table]) -> str:
    bullets = [textwrap.fill(f"- {one_line(each)}", WIDTH, subsequent_indent="  ") for each in sentences]
    return "\n\n".join(filter(None, ["\n".join(bullets), *(table.as_text() for table in tables)]))


def one_line(text: str) -> str:
    """On one line, and without the control characters that a terminal would obey."""
    return "".join(sign if sign.isprintable() else " " for sign in text)


def latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(sign, sign) for sign in one_line(text))
    return re.sub("-(?=-)", "-{}", escaped)  # or two hyphens become a dash
