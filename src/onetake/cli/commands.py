"""The commands. Each imports its workflow when it runs, so that `--help` does not wait for torch."""

import time
from pathlib import Path

from cyclopts import App, Parameter

from onetake import __version__
from onetake.cli import runs, share, training
from onetake.cli.evaluate import evaluate
from onetake.cli.sample import sample
from onetake.cli.startup import loading_torch
from onetake.cli.study import study

app = App(
    name="onetake",
    help="Turn a folder of videos into a generator that makes new ones in one network pass.",
    version=__version__,
    default_parameter=Parameter(negative=()),
)
app.register_install_completion_command()


@app.command(sort_key=0)
def demo(*, out: Path = Path("onetake-demo"), minutes: float = 3.8, device: str = "auto") -> None:
    """Draw clips of a beating chamber, train on them, and measure the result. Needs no download.

    Args:
        out: Where the clips, the run and the samples go.
        minutes: Budget for the whole command.
        device: cpu, cuda, cuda:1, mps. By default the best there is.
    """
    started = time.monotonic()
    with loading_torch(trains=True):
        from onetake.training.budget import Clock
        from onetake.workflows.demo import demo

    print(demo(out, minutes, Clock(started), device))


app.command(training.inspect, sort_key=1)
app.command(training.train, sort_key=2)
app.command(training.train_tokenizer, sort_key=3)
app.command(sample, sort_key=4)
app.command(evaluate, sort_key=5)
app.command(study, sort_key=6)
app.command(share.export, sort_key=7)
app.command(share.serve, sort_key=8)
app.command(runs.status, sort_key=9)
app.command(runs.clean, sort_key=10)
app.command(runs.clips, sort_key=11)
