"""`metrics.jsonl` and the trackers. The file holds no clock time, so resuming leaves no trace in it."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from onetake.system.storage import read_lines, write_text

METRICS_FORMAT_VERSION = 1


class _Row(BaseModel, extra="allow", strict=True, allow_inf_nan=False):
    __pydantic_extra__: dict[str, Annotated[float, Field(gt=-1e39, lt=1e39)]]
    stage: str
    step: int = Field(ge=0, lt=2**63)


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """Without damaged lines: the file only feeds curves, and is no reason to stop."""
    rows = []
    for row in read_lines(path):
        with suppress(ValidationError):
            _Row.model_validate(row)
            rows.append(row)
    return rows


class MetricsLog:
    """Only the first process has one."""

    def __init__(self, run: Path, trackers: Sequence[str]) -> None:
        self.path = run / "metrics.jsonl"
        self.tensorboard: Any = None
        self.wandb: Any = None
        if "tensorboard" in trackers:
            self.tensorboard = import_module("torch.utils.tensorboard").SummaryWriter(run / "tensorboard")
        if "wandb" in trackers:
            project, name = os.environ.get("WANDB_PROJECT", "onetake"), run.absolute().name
            self.wandb = import_module("wandb").init(project=project, name=name, group=name, dir=str(run))

    def rewind(self, stage: str, step: int) -> None:
        """Forget what came after the checkpoint that training goes on from."""
        kept = [row for row in read_metrics(self.path) if row["stage"] != stage or row["step"] <= step]
        stages = list(dict.fromkeys(row["stage"] for row in kept))
        kept.sort(key=lambda row: stages.index(row["stage"]))  # an earlier stage may have repeated its end
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in kept))

    def record(self, stage: str, step: int, values: dict[str, float], **tracked_only: float) -> None:
        row = {"format_version": METRICS_FORMAT_VERSION, "stage": stage, "step": step, **values}
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        named = {f"{stage}/{name}": value for name, value in (values | tracked_only | {"step": step}).items()}
        for name, value in named.items() if self.tensorboard else ():
            self.tensorboard.add_scalar(name, value, step)
        if self.wandb:  # without a step: W&B drops steps that go backwards, as they do between stages
            self.wandb.log(named)

    def show(self, stage: str, step: int, clip: np.ndarray) -> None:
        """Send a few frames of a uint8 (T, H, W, C) preview."""
        frames = clip[:: max(1, len(clip) // 4)].repeat(3 // clip.shape[-1], axis=-1)
        if self.tensorboard:
            self.tensorboard.add_images(f"{stage}/preview", frames, step, dataformats="NHWC")
        if self.wandb:
            self.wandb.log({f"{stage}/preview": list(map(import_module("wandb").Image, frames))})

    def flush(self) -> None:
        """Before a checkpoint, so that after a power cut the file reaches at least as far as it does."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        if self.tensorboard:
            self.tensorboard.close()
        if self.wandb:
            self.wandb.finish()
