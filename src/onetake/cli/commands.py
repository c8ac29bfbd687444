"""The commands. Each imports its workflow when it runs, so that `--help` does not wait for torch."""

from collections.abc import Callable

from cyclopts import App, Parameter

from onetake import __version__
from onetake.cli import judging, models, runs, training

app = App(
    name="onetake",
    help="Turn a folder of videos into a generator that makes new ones in one network pass.",
    version=__version__,
    default_parameter=Parameter(negative=()),
)
app.register_install_completion_command()

COMMANDS: list[Callable[..., None]] = [
    *(training.demo, training.inspect, training.train, training.train_tokenizer),
    *(models.sample, judging.evaluate, judging.study, models.export, models.serve),
    *(runs.status, runs.clean, runs.clips),
]
for place, command in enumerate(COMMANDS):  # `--help` lists them in this order
    app.command(command, sort_key=place)
