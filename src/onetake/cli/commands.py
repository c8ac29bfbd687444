"""The commands. Each imports its workflow when it runs, so that `--help` does not wait for torch."""

import json
import time
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from onetake import __version__
from onetake.cli import share
from onetake.cli.evaluate import evaluate
from onetake.config.options import SampleOptions, TrainOptions
from onetake.system.progress import bar, is_main_process

app = App(
    name="onetake",
    help="Turn a folder of videos into a generator that makes new ones in one network pass.",
    version=__version__,
    default_parameter=Parameter(negative=()),
)
app.register_install_completion_command()
app.command(evaluate, sort_key=5)

Training = Annotated[TrainOptions | None, Parameter(name="*")]


@app.command(sort_key=0)
def demo(*, out: Path = Path("onetake-demo"), minutes: float = 5.0) -> None:
    """Draw clips of a beating chamber, train on them, and measure the result. Needs no download.

    Args:
        out: Where the clips, the run and the samples go.
        minutes: Budget for the whole command.
    """
    started = time.monotonic()
    from onetake.training.budget import Clock
    from onetake.workflows.demo import demo

    print(demo(out, minutes, Clock(started)))


@app.command(sort_key=1)
def inspect(
    data: Path,
    /,
    *,
    labels: Path | None = None,
    group: str | None = None,
    size: int = 64,
    contact_sheet: Path | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Show what training would see: clips, buckets, labels, splits, and each skipped file.

    Args:
        data: A folder of clips, or one file.
        labels: The label table. By default labels.csv or metadata.csv in DATA.
        group: A column, such as the patient, whose clips stay on one side of the split.
        size: The training size to show buckets for.
        contact_sheet: Write a picture with a frame of up to 64 clips.
        as_json: Print JSON.
    """
    from onetake.workflows.inspect import inspect

    with bar("Reading") as advance:
        found = inspect(data, labels=labels, group=group, contact_sheet=contact_sheet, on_progress=advance)
    print(json.dumps(found.to_json(), indent=2) if as_json else found.summary(size))


@app.command(sort_key=2)
def train(data: Path, /, *, out: Path, options: Training = None) -> None:
    """Train a tokenizer and a generator. The same command continues a run that was stopped.

    Args:
        data: A folder of clips, one file, or a folder of EchoLVFM latents.
        out: The run's folder.
    """
    started = time.monotonic()
    from onetake.training.budget import Clock
    from onetake.workflows.train import run_training

    run = run_training(data, out, options or TrainOptions(), Clock(started))
    if is_main_process():
        print(f"Model      {run / 'model'}\nReport     {run / 'report.html'}")


@app.command(sort_key=3)
def train_tokenizer(data: Path, /, *, out: Path, options: Training = None) -> None:
    """Train only a tokenizer, to give to `train --tokenizer`.

    Args:
        data: A folder of clips, or one file.
        out: The run's folder.
    """
    started = time.monotonic()
    from onetake.training.budget import Clock
    from onetake.workflows.train import run_tokenizer_training

    run = run_tokenizer_training(data, out, options or TrainOptions(), Clock(started))
    if is_main_process():
        print(f"Tokenizer  {run / 'tokenizer'}\nReport     {run / 'report.html'}")


@app.command(sort_key=4)
def sample(
    model: str, /, *, out: Path, options: Annotated[SampleOptions | None, Parameter(name="*")] = None
) -> None:
    """Write new clips and their labels.csv. The same command continues if it was stopped.

    Args:
        model: A run, an exported folder, a Hub id, or one of EchoLVFM's models.
        out: A new or empty folder.
    """
    from onetake.workflows.sample import sample

    files = sample(model, out, options or SampleOptions())
    print(f"Wrote {len(files):,} {'clip' if len(files) == 1 else 'clips'} and labels.csv to {out}")


app.command(share.export, sort_key=6)
app.command(share.serve, sort_key=7)
