"""The commands that read a folder of clips."""

import json
import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from onetake.cli.startup import loading_torch
from onetake.config.options import DataOptions, TrainOptions
from onetake.system.progress import bar, is_main_process, say

DataFlags = Annotated[DataOptions | None, Parameter(name="*")]
TrainFlags = Annotated[TrainOptions | None, Parameter(name="*")]


def inspect(
    data: Path,
    /,
    *,
    options: DataFlags = None,
    size: int = 64,
    contact_sheet: Path | None = None,
    out: Path | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Show what training would see: clips, buckets, labels, splits, and what is left out.

    Args:
        data: A folder of clips, or one file.
        size: The training size to show buckets for.
        contact_sheet: Write a picture with a frame of up to 64 clips.
        out: A folder for that picture, and for one of the clips under their masks.
        as_json: Print JSON.
    """
    from onetake.workflows.inspect import inspect

    with bar("Reading") as advance:
        found = inspect(data, options, size=size, contact_sheet=contact_sheet, out=out, on_progress=advance)
    print(json.dumps(found.to_json(), indent=2) if as_json else found.summary())


def train(data: Path, /, *, out: Path, options: TrainFlags = None) -> None:
    """Train a tokenizer and a generator. The same command continues a run that was stopped.

    Args:
        data: A folder of clips, one file, or a folder of EchoLVFM latents.
        out: The run's folder.
    """
    started = time.monotonic()
    with loading_torch(trains=True):
        from onetake.training.budget import Clock
        from onetake.workflows.train import run_training

    run = run_training(data, out, options or TrainOptions(), Clock(started))
    if is_main_process() and not (options and options.dry_run):
        print(f"Model      {run / 'model'}\nReport     {run / 'report.html'}")
        say(f"Next, `onetake evaluate {run}` judges the clips and looks for copies.")


def train_tokenizer(data: Path, /, *, out: Path, options: TrainFlags = None) -> None:
    """Train only a tokenizer, to give to `train --tokenizer`.

    Args:
        data: A folder of clips, or one file.
        out: The run's folder.
    """
    started = time.monotonic()
    with loading_torch(trains=True):
        from onetake.training.budget import Clock
        from onetake.workflows.train import run_tokenizer_training

    run = run_tokenizer_training(data, out, options or TrainOptions(), Clock(started))
    if is_main_process() and not (options and options.dry_run):
        print(f"Tokenizer  {run / 'tokenizer'}\nReport     {run / 'report.html'}")
