"""`report.html`: one file that holds its own plots and clips."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from onetake.config.schema import LOCAL_PATHS, RunConfig
from onetake.config.tree import leaves
from onetake.data.labels import Labels
from onetake.evaluation.copy_findings import Pair
from onetake.evaluation.results import Evaluation
from onetake.evaluation.showing.figures import figures, new_figure
from onetake.evaluation.showing.tables import tables
from onetake.media import tile, write_video
from onetake.system.storage import write_text

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Curve:
    title: str
    lines: Mapping[str, str]  # the legend of each metric
    scale: str = "linear"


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
    summary: Sequence[str],
    curves: Sequence[tuple[str, Curve, Sequence[Row]]],  # each with its stage's name and metrics
    comparisons: Sequence[Comparison],
    held_out: bool,
    fps: float | None,
    findings: Findings | None = None,
) -> None:
    found = findings.evaluation if findings else None
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    environment.filters["video"] = lambda clips: _video_uri(tile(list(clips), len(clips)), fps)
    page = environment.get_template("report.html.jinja").render(
        title=path.absolute().parent.name,
        summary=summary,
        findings=findings,
        found=found,
        tables=tables(found) if found else [],
        plots=_plots(found) if found else {},
        comparisons=comparisons,
        held_out=held_out,
        curves=[plot for each in curves if (plot := _curve(*each))],
        settings={
            key: value for key, value in leaves(config.model_dump(mode="json")) if key not in LOCAL_PATHS
        },
    )
    write_text(path, page)


def _curve(stage: str, curve: Curve, rows: Sequence[Row]) -> tuple[str, str] | None:
    figure, axes = new_figure()
    for key, label in curve.lines.items():
        if points := [(row["step"], row[key]) for row in rows if key in row]:
            style = (
                {"color": "C1", "marker": "o", "markersize": 3}
                if key.startswith("val")
                else {"linewidth": 0.8}
            )
            axes.plot(*zip(*points, strict=True), label=label, **style)
    if not axes.lines:
        return None
    axes.set(title=f"{stage.capitalize()}: {curve.title}", xlabel="step", yscale=curve.scale)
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


def _video_uri(frames: np.ndarray, fps: float | None) -> str:
    with TemporaryDirectory() as folder:
        write_video(path := Path(folder, "clip.mp4"), frames, fps)
        return _uri("video/mp4", path.read_bytes())


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
