"""The verb `status`: what each run is and how far it is. It changes nothing, so a run may be training."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from onetake.config.tree import read_tree, value_at
from onetake.errors import ConfigError, OnetakeError
from onetake.evaluation.report.verdict import after_evaluation
from onetake.evaluation.results import EVALUATION_FILE, current_evaluation
from onetake.pipeline.folder import find_model
from onetake.run.folder.ownership import LOCK
from onetake.run.folder.progress import FINISHED, Progress
from onetake.run.folder.record import Record
from onetake.run.setup.settings import read_stored
from onetake.system.ownership import is_held, is_run
from onetake.training.checkpoints import Position, positions, seconds_trained
from onetake.workflows.load import load

DEEPEST = 3  # folders below the one that is given


class Status(BaseModel):
    run: str
    state: Literal["training", "stopped", "finished", "damaged"]
    stage: str | None = None
    progress: float | None = None  # of that stage, from 0 to 1
    seconds_left: float | None = None  # of the whole run, if it is known
    updates: dict[str, int] = {}  # by stage, as far as they are saved
    has_model: bool = False
    clips: int = 0
    conditions: list[str] = []
    verdict: str | None = None  # of the last evaluation
    problem: str | None = None
    made_with: list[dict[str, str]] = []


def status(runs: str | Path | Sequence[str | Path]) -> list[Status]:
    """Of each run, and of the runs in each folder."""
    found = []
    for path in map(Path, [runs] if isinstance(runs, str | Path) else runs):
        if not (inside := list(_runs_in(path.expanduser(), DEEPEST))):
            raise ConfigError(f"There is no run in {path}. Give the --out of `train`, or a folder of runs.")
        for run in inside:
            try:
                found.append(_status_of(run))
            except OnetakeError as error:  # it must not hide the others
                found.append(Status(run=str(run), state="damaged", problem=str(error)))
    return found


def _runs_in(folder: Path, depth: int) -> Iterator[Path]:
    if is_run(folder) or is_held(folder / LOCK):
        yield folder
    elif depth:
        for inner in sorted(folder.glob("[!.]*/")):
            yield from _runs_in(inner, depth - 1) if os.access(inner, os.R_OK | os.X_OK) else ()


def _status_of(run: Path) -> Status:
    if not is_run(run):  # it stores its settings once it has read its clips
        return Status(run=str(run), state="training", stage="reading")
    config, record = read_stored(run / "config.yaml"), Record.read(run)
    reached, is_training = positions(run / "checkpoints"), is_held(run / LOCK)
    progress = Progress.read(run) or _by_checkpoints(run, reached)
    if is_training and progress.stage == FINISHED:
        progress = Progress(stage="reading")
    elif not is_training and progress.stage != FINISHED:  # what came after the last checkpoint is lost
        if (saved := reached.get(progress.stage)) and saved.percent < 100:
            progress.share = saved.percent / 100
        if config.minutes:
            progress.seconds_left = max(60 * config.minutes - seconds_trained(run / "checkpoints"), 0)
    return Status(
        run=str(run),
        state="training" if is_training else "finished" if progress.stage == FINISHED else "stopped",
        stage=None if progress.stage == FINISHED else progress.stage,
        progress=progress.share,
        seconds_left=progress.seconds_left,
        updates={stage: each.step for stage, each in reached.items()},
        has_model=bool(find_model(run)),
        clips=len(record.clips),
        conditions=config.data.condition,
        verdict=_verdict(run),
        made_with=record.made_with,
    )


def _by_checkpoints(run: Path, reached: dict[str, Position]) -> Progress:
    """Earlier releases wrote no progress."""
    stage = max(reached, key=lambda name: reached[name].seconds, default="frames")
    tree = read_tree(run / "config.yaml")
    last = next((s for s in ("detail", "finishing") if value_at(tree, f"{s}.time_share")), "generator")
    if (stage == last and reached[stage].percent == 100) or (not reached and find_model(run)):
        return Progress(stage=FINISHED, share=1, seconds_left=0)
    return Progress(stage=stage, share=reached.get(stage, Position()).percent / 100)


def _verdict(run: Path) -> str | None:
    if not ((run / EVALUATION_FILE).exists() and find_model(run)):
        return None
    found = current_evaluation(run, load(run, device="cpu"))
    return after_evaluation(found).verdict if found else "The model has changed since it was evaluated."
