"""`report.html`: one file that holds its own plots and clips."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from onetake.config.schema import LOCAL_PATHS, RunConfig
from onetake.config.tree import leaves
from onetake.data.labels import Labels
from onetake.evaluation.copy_findings import Pair
from onetake.evaluation.headline import TOKENIZER_ONLY, Alarm, Headline, after_evaluation, before_evaluation
from onetake.evaluation.results import Evaluation
from onetake.evaluation.showing.figures import figures, new_figure
from onetake.evaluation.showing.tables import tables
from onetake.media import tile
from onetake.pipeline.output import video_uri
from onetake.system.storage import write_text

Row = Mapping[str, Any]

CURVE_MARGINS = {"left": 0.15, "right": 0.95, "bottom": 0.16, "top": 0.9}


@dataclass(frozen=True)
class Curve:
    title: str
    lines: Mapping[str, str]  # the legend of each metric
    scale: str = "linear"
    caption: str = ""  # what it shows and what is good, for a reader who has trained no network


@dataclass(frozen=True)
class TrainedStage:
    name: str
    summary: Sequence[str]
    curves: Sequence[Curve]
    rows: Sequence[Row]  # its metrics


@dataclass(frozen=True)
class Comparison:
    name: str
    labels: Labels
    videos: dict[str, np.ndarray]  # by column title, uint8 (T, H, W, C)


@dataclass(frozen=True)
class Findings:
    evaluation: Evaluation | None = None
    pairs: Sequence[tuple[Pair, list[np.ndarray]]] = ()  # the closest, as generated and training clip
    outdated: bool = False  # there is an evaluation, but of earlier weights


def write_report(
    path: Path,
    config: RunConfig,
    stages: Sequence[TrainedStage],
    comparisons: Sequence[Comparison],
    held_out: bool,
    fps: float | None,
    findings: Findings | None = None,
) -> None:
    found = findings.evaluation if findings else None
    alarms = list({each: None for stage in stages for each in stage.summary if isinstance(each, Alarm)})
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    environment.filters["video"] = lambda clips: video_uri(tile(list(clips), len(clips)), fps)
    page = environment.get_template("report.html.jinja").render(
        title=path.absolute().parent.name,
        headline=_headline(findings, alarms),
        alarms=alarms,
        findings=findings,
        found=found,
        tables=tables(found) if found else [],
        plots=_plots(found) if found else {},
        comparisons=comparisons,
        held_out=held_out,
        stages=[(stage, _curves(stage)) for stage in stages],
        settings={
            key: value for key, value in leaves(config.model_dump(mode="json")) if key not in LOCAL_PATHS
        },
    )
    write_text(path, page)


def _headline(findings: Findings | None, alarms: Sequence[Alarm]) -> Headline:
    if findings is None:
        return TOKENIZER_ONLY
    if findings.evaluation is None:
        return before_evaluation(alarms, findings.outdated)
    return after_evaluation(findings.evaluation, alarms)


def _curves(stage: TrainedStage) -> list[tuple[str, tuple[str, str]]]:
    """The caption and the picture of each curve that has points."""
    return [(curve.caption, plot) for curve in stage.curves if (plot := _curve(curve, stage.rows))]


def _curve(curve: Curve, rows: Sequence[Row]) -> tuple[str, str] | None:
    if not any(key in row for row in rows for key in curve.lines):
        return None
    figure, axes = new_figure(margins=CURVE_MARGINS)
    for key, label in curve.lines.items():
        if points := [(row["step"], row[key]) for row in rows if key in row]:
            style = (
                {"color": "C1", "marker": "o", "markersize": 3}
                if key.startswith("val")
                else {"linewidth": 0.8}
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
    return _picture(figure)


def _plots(found: Evaluation) -> dict[str, list[tuple[str, str]]]:
    """By the name of the table that they stand under."""
    return {name: [_picture(each) for each in drawn.values()] for name, drawn in figures(found).items()}


def _picture(figure: Figure) -> tuple[str, str]:
    """Its title and its URI."""
    picture = io.BytesIO()
    figure.savefig(picture, format="svg")
    return figure.axes[0].get_title(), _uri("image/svg+xml", picture.getvalue())


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
