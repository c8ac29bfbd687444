"""The figures of an evaluation, and the curves of training."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text
from matplotlib.ticker import LogLocator

from onetake.evaluation.intervals import Estimate
from onetake.evaluation.report import Curve
from onetake.evaluation.report.table import one_line
from onetake.evaluation.results import Evaluation

logger = logging.getLogger(__name__)

WIDTH = 4.4  # inches
CURVE_MARGINS = {"left": 0.15, "right": 0.95, "bottom": 0.16, "top": 0.9}
GUIDE: dict[str, Any] = {"color": "0.7", "linewidth": 0.8, "zorder": 0}


def figures(found: Evaluation) -> dict[str, Figure]:
    """By the name of the table that each belongs to."""
    told = {f"{name}, by {view}": each for view, sets in found.told.items() for name, each in sets.items()}
    gains = {
        f"{study.label}: {study.metric}": gain
        for study in found.usefulness_studies
        if (gain := study.gains["real"].get(study.metric))
    }
    drawn = {
        "told-apart": told and _dots("Told from real", "accuracy, where 0.5 is guessing", told, 0.5),
        "usefulness": gains and _dots("Adding synthetic clips", "both - real", gains, 0),
    }
    return {name: figure for name, figure in drawn.items() if isinstance(figure, Figure)}


def new_figure(height: float = 3, margins: dict[str, float] | None = None) -> tuple[Figure, Axes]:
    """Without `margins` they are fitted to the labels, for which the figure is drawn several times."""
    figure = Figure(figsize=(WIDTH, height), layout=None if margins else "constrained")
    axes = figure.subplots(gridspec_kw=margins)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def with_errors(estimates: Sequence[Estimate]) -> tuple[np.ndarray, np.ndarray]:
    """The values, and their error bars as matplotlib takes them."""
    values, *ends = np.array([(each.value, each.low, each.high) for each in estimates]).T
    return values, np.abs(ends - values)


def figure_text(text: str) -> str:
    """A user's words, which matplotlib would read as a formula between two dollar signs."""
    return one_line(text).replace("$", r"\$")


def find_fonts(text: Text) -> str:
    """Add installed fonts for the letters that the usual one lacks. What none has is spelled out."""
    if text.get_text().isascii():
        return text.get_text()
    missing, families = {ord(each) for each in text.get_text() if not each.isascii()}, list[str]()
    for font in sorted(fontManager.ttflist, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        with suppress(OSError, RuntimeError):  # it was removed since matplotlib listed it
            if (
                missing
                and "Last Resort" not in font.name
                and (has := missing & get_font(font.fname).get_charmap().keys())
            ):
                missing, families = missing - has, [*families, font.name]
    text.set_fontfamily([*text.get_fontfamily(), *families])
    if missing:
        logger.warning("No font here can draw '%s', so figures spell it out. Install one.", text.get_text())
        text.set_text(text.get_text().translate({code: f"U+{code:04X} " for code in missing}))
    return text.get_text()


def _dots(title: str, unit: str, rows: Mapping[str, Estimate], guide: float) -> Figure:
    figure, axes = new_figure(1.2 + 0.25 * len(rows))
    values, errors = with_errors(list(rows.values()))
    axes.errorbar(values, range(len(rows)), xerr=errors, fmt="o", capsize=3)
    axes.axvline(guide, **GUIDE)
    axes.locator_params("x", nbins=4)
    axes.set_yticks(range(len(rows)), [figure_text(name) for name in rows])
    axes.set(title=title, xlabel=unit, ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticklabels([find_fonts(text) for text in axes.get_yticklabels()])
    return figure


def training_curve(curve: Curve, rows: Sequence[Mapping[str, Any]]) -> Figure:
    figure, axes = new_figure(margins=CURVE_MARGINS)
    for key, label in curve.lines.items():
        if points := [(row["step"], row[key]) for row in rows if key in row]:
            style: dict[str, Any] = (
                {"color": "C1", "marker": "."} if key.startswith("val") else {"linewidth": 0.8}
            )
            axes.plot(*zip(*points, strict=True), label=label, **style)
    axes.set_title(curve.title[:1].upper() + curve.title[1:], y=1)
    axes.set(xlabel="training step", yscale=curve.scale)
    if curve.scale == "log":  # 0.2 and 0.5, and not powers of ten
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.legend(frameon=False)
    return figure
