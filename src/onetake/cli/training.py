"""The commands that read clips, and train on them."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from onetake.cli.startup import loading_torch
from onetake.config.options import DataOptions, TrainOptions
from onetake.system.progress import is_main_process, say
from onetake.training.budget import Clock

DataFlags = Annotated[DataOptions | None, Parameter(name="*")]
TrainFlags = Annotated[TrainOptions | None, Parameter(name="*")]


def demo(*, out: Path = Path("onetake-demo"), minutes: float = 3.8, device: str = "auto") -> None:
    """Draw clips of a beating chamber, train on them, and measure the result. Needs no download.

    Args:
        out: Where the clips, the run and the samples go.
        minutes: Budget for the whole command.
        device: cpu, cuda, cuda:1, mps. By default the best there is.
    """
    clock = Clock()
    with loading_torch(trains=True):
        from onetake.workflows.demo import demo

    print(demo(out, minutes, clock, device))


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

    found = inspect(data, options, size=size, contact_sheet=contact_sheet, out=out)
    print(json.dumps(found.to_json(), indent=2) if as_json else found.summary())


def train(data: Path, /, *, out: Path, options: TrainFlags = None) -> None:
    """Train a tokenizer and a generator. The same command continues a run that was stopped.

    Args:
        data: A folder of clips, one file, or a folder of EchoLVFM latents.
        out: The run's folder.
    """
    clock = Clock()
    with loading_torch(trains=True):
        from onetake.workflows.train import run_training

    run = run_training(data, out, options or TrainOptions(), clock)
    if is_main_process() and not (options and options.dry_run):
        print(f"Model      {run / 'model'}\nReport     {run / 'report.html'}")
        say(f"Next, `onetake evaluate {run}` judges the clips and looks for copies.")


def train_tokenizer(data: Path, /, *, out: Path, options: TrainFlags = None) -> None:
    """Train only a tokenizer, to give to `train --tokenizer`.

    Args:
        data: A folder of clips, or one file.
        out: The run's folder.
    """
    clock = Clock()
    with loading_torch(trains=True):
        from onetake.workflows.train import run_tokenizer_training

    run = run_tokenizer_training(data, out, options or TrainOptions(), clock)
    if is_main_process() and not (options and options.dry_run):
        print(f"Tokenizer  {run / 'tokenizer'}\nReport     {run / 'report.html'}")
