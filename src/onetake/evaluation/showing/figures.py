"""An evaluation's figures."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text

from onetake.evaluation.intervals import Estimate
from onetake.evaluation.results import Evaluation, UsefulnessStudy
from onetake.evaluation.showing.table import printable
from onetake.evaluation.showing.tables import kind_name

logger = logging.getLogger(__name__)

WIDTH = 4.4  # inches
GUIDE: dict[str, Any] = {"color": "0.7", "linewidth": 0.8, "zorder": 0}


def figures(found: Evaluation) -> dict[str, dict[str, Figure]]:
    """By the name of the table that they belong to, then by the name of their file."""
    kernels = {
        kind: {name: each.kernel for name, each in sets.items()} for kind, sets in found.realism.items()
    }
    return {
        "realism": {
            f"realism-{kind}": _by_set(kind_name(found, kind).capitalize(), "kernel distance", sets, 0)
            for kind, sets in kernels.items()
        },
        "seam-and-motion": {
            name: _by_set(name.capitalize(), "multiple of the real value", sets, 1)
            for name, sets in found.ratios.items()
        },
        # By number, since a label can be any text and a file name cannot.
        "usefulness": {
            f"usefulness-{place}": _usefulness(study)
            for place, study in enumerate(found.usefulness_studies, 1)
        },
        "steps": {"steps": _steps(found)} if found.steps and found.steps[0].kernel else {},
    }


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
    return printable(text).replace("$", r"\$")


def find_fonts(text: Text) -> None:
    """Add installed fonts for the letters that the usual one lacks. What none has is spelled out."""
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


def _by_set(title: str, unit: str, sets: Mapping[str, Estimate], ideal: float) -> Figure:
    figure, axes = new_figure(2.2)
    values, errors = with_errors(list(sets.values()))
    axes.errorbar(values, list(sets), xerr=errors, fmt="o", capsize=3)
    axes.axvline(ideal, **GUIDE)
    axes.set(title=title, xlabel=unit, ylim=(len(sets) - 0.5, -0.5))
    return figure


def _usefulness(study: UsefulnessStudy) -> Figure:
    figure, axes = new_figure(3.6)
    places, alone = np.arange(len(study.amounts)), study.synthetic[study.metric]
    axes.axhspan(alone.low, alone.high, color="C2", alpha=0.12, linewidth=0)
    axes.axhline(alone.value, color="C2", linewidth=1, label="synthetic")
    axes.axhline(study.chance, linestyle=":", label="chance", color="0.4", linewidth=1)
    real, real_errors = with_errors([each.real[study.metric] for each in study.amounts])
    both, both_errors = with_errors([each.both[study.metric] for each in study.amounts])
    axes.errorbar(places - 0.06, real, real_errors, fmt="o-", color="C0", capsize=3, label="real")
    axes.errorbar(places + 0.06, both, both_errors, fmt="s-", color="C1", capsize=3, label="both")
    if (is_unfair := np.array([each.generator_saw_more for each in study.amounts])).any():
        hollow: dict[str, Any] = {"color": "C1", "markerfacecolor": "white", "zorder": 3}
        axes.plot(
            places[is_unfair] + 0.06, both[is_unfair], "s", label="generator saw more real clips", **hollow
        )
    axes.set_xticks(places, [f"{each.patients:,}" for each in study.amounts])
    axes.set(
        title=f"Usefulness: {figure_text(study.label)}", xlabel="real training patients", ylabel=study.metric
    )
    find_fonts(axes.title)
    figure.legend(frameon=False, loc="outside lower center", ncols=3, fontsize="small", columnspacing=1)
    return figure


def _steps(found: Evaluation) -> Figure:
    figure, axes = new_figure(3.4)
    for kind in found.steps[0].kernel:
        values, errors = with_errors([each.kernel[kind] for each in found.steps])
        steps = [str(each.steps) for each in found.steps]
        axes.errorbar(
            steps, values, errors, marker="o", markersize=3, capsize=3, label=kind_name(found, kind)
        )
    axes.set(title="Realism by steps", xlabel="steps", ylabel="kernel distance")
    figure.legend(frameon=False, loc="outside lower center", ncols=2, fontsize="small")
    return figure
