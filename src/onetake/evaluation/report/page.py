"""`report.html`: one file that holds its own plots and clips."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from onetake.config.schema import LOCAL_PATHS, RunConfig
from onetake.config.tree import leaves
from onetake.data.labels import Labels
from onetake.evaluation.copies.findings import Pair
from onetake.evaluation.report import Alarm, Curve, verdict
from onetake.evaluation.report.figures import figures, training_curve
from onetake.evaluation.report.tables import tables_by_topic
from onetake.evaluation.results import Evaluation
from onetake.media import tile
from onetake.pipeline.output import describe_labels, video_uri
from onetake.system.storage import write_text

TERMS: dict[str, str] = yaml.safe_load(files(__package__).joinpath("terms.yaml").read_bytes())
_MARKED = re.compile(rf"(`[^`]*`|(?<![\w.'-])(?:{'|'.join(TERMS)})s?(?!\w|\.\w))", re.IGNORECASE)


@dataclass(frozen=True)
class TrainedStage:
    name: str
    summary: Sequence[str]
    curves: Sequence[Curve]
    rows: Sequence[Mapping[str, Any]]  # its metrics
    has_stalled: bool  # its error on held-out clips never fell


@dataclass(frozen=True)
class ShownClip:
    name: str
    labels: Labels
    videos: dict[str, np.ndarray]  # by title, uint8 (T, H, W, C)


@dataclass(frozen=True)
class Report:
    config: RunConfig
    stages: Sequence[TrainedStage]
    clips: Sequence[ShownClip]
    fps: float | None
    has_generator: bool
    results: Sequence[str] = ()  # lines of the caller's own, such as the demo's
    found: Evaluation | None = None
    pairs: Sequence[tuple[Pair, list[np.ndarray]]] = ()  # the closest, as generated and training clip
    outdated: bool = False  # there is an evaluation, but of earlier weights

    def write(self, path: Path) -> None:
        found, folder = self.found, path.absolute().parent
        alarms = [each for stage in self.stages for each in stage.summary if isinstance(each, Alarm)]
        stalled = [stage.name for stage in self.stages if stage.has_stalled]
        before = verdict.before_evaluation(alarms, stalled, self.outdated)
        headline = verdict.after_evaluation(found) if found else before
        environment = Environment(
            loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
        )
        environment.filters |= {"prose": _prose, "anchor": _anchor, "svg": _svg, "labels": describe_labels}
        environment.filters["video"] = lambda clips: video_uri(tile(clips, len(clips)), self.fps)
        environment.globals["training_curve"] = training_curve
        page = environment.get_template("report.html.jinja").render(
            **vars(self),
            title=f"{folder.parent.name}/{folder.name}",
            headline=headline if self.has_generator else verdict.TOKENIZER_ONLY,
            topics=verdict.topics(found) if found else {},
            caveats=[*verdict.caveats(found), *found.notes] if found else alarms,
            tables=tables_by_topic(found) if found else {},
            plots=figures(found) if found else {},
            terms=TERMS,
            settings=[
                each for each in leaves(self.config.model_dump(mode="json")) if each[0] not in LOCAL_PATHS
            ],
        )
        write_text(path, page)


def _anchor(name: str) -> str:
    return name.lower().removesuffix("s").replace(" ", "-")


def _prose(text: str) -> Markup:
    """Words between backticks are commands, and a term links to its meaning where it first stands."""
    parts, linked = _MARKED.split(text), set()
    for at, part in list(enumerate(parts))[1::2]:
        if part.startswith("`"):
            parts[at] = Markup("<code>{}</code>").format(part.strip("`"))
        elif _anchor(part) not in linked:
            linked.add(_anchor(part))
            parts[at] = Markup('<a href="#term-{}">{}</a>').format(_anchor(part), part)
    return Markup().join(parts)


def _svg(figure: Figure) -> str:
    figure.savefig(picture := io.BytesIO(), format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
