"""`metrics.jsonl` and the trackers. The file holds no clock time, so resuming leaves no trace in it."""

import json
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from accelerate.tracking import GeneralTracker, TensorBoardTracker, WandBTracker

from onetake.errors import ConfigError
from onetake.system.storage import read_lines, write_text

METRICS_FORMAT_VERSION = 1


def check_trackers(names: Sequence[str]) -> None:
    for name in names:
        if find_spec(name) is None:
            raise ConfigError(
                f'The tracker {name} is not installed. In the checkout, run: pip install ".[{name}]"'
            )


class History:
    """Only the first process has one."""

    def __init__(self, run: Path, trackers: Sequence[str]) -> None:
        self.path = run / "metrics.jsonl"
        self.trackers: list[GeneralTracker] = []
        if "tensorboard" in trackers:
            self.trackers.append(TensorBoardTracker("tensorboard", logging_dir=run))
        if "wandb" in trackers:
            project, name = os.environ.get("WANDB_PROJECT", "onetake"), run.absolute().name
            self.trackers.append(WandBTracker(project, name=name, group=name, dir=str(run)))
        for tracker in self.trackers:
            tracker.start()

    def rewind(self, stage: str, step: int) -> None:
        """Forget what came after the checkpoint that training goes on from."""
        kept = [row for row in read_lines(self.path) if row["stage"] != stage or row["step"] <= step]
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in kept))

    def record(self, stage: str, step: int, values: dict[str, float], **tracked_only: float) -> None:
        row = {"format_version": METRICS_FORMAT_VERSION, "stage": stage, "step": step, **values}
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        for tracker in self.trackers:
            named = {f"{stage}/{name}": value for name, value in (values | tracked_only).items()}
            tracker.log(named | {f"{stage}/step": step}, **_step_for(tracker, step))

    def show(self, stage: str, step: int, clip: np.ndarray) -> None:
        """Send a few frames of a uint8 (T, H, W, C) preview."""
        frames = clip[:: max(1, len(clip) // 4)].repeat(3 // clip.shape[-1], axis=-1)
        for tracker in self.trackers:
            layout = {"dataformats": "NHWC"} if tracker.name == "tensorboard" else {}
            tracker.log_images({f"{stage}/preview": frames}, **_step_for(tracker, step), **layout)

    def flush(self) -> None:
        """Before a checkpoint, so that after a power cut the file reaches at least as far as it does."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        for tracker in self.trackers:
            tracker.finish()


def _step_for(tracker: GeneralTracker, step: int) -> dict[str, Any]:
    # W&B drops steps that go backwards, as they do between stages and after a resume.
    return {} if tracker.name == "wandb" else {"step": step}
