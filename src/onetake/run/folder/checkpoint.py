"""`--checkpoint`: a run's model with the weights of another moment of its training."""

import re
from pathlib import Path

from onetake.config.schema import TrainSettings
from onetake.errors import ConfigError, RunError
from onetake.pipeline import VideoPipeline
from onetake.run.setup.settings import read_stored
from onetake.training.checkpoints import (
    Position,
    is_intact,
    newest_first,
    open_state,
    positions,
    read_position,
)
from onetake.training.learner import load_ema

STAGES = ("generator", "finishing")  # only runs of format version 2 have the second
_CHOICE = re.compile(rf"(?:({'|'.join(STAGES)})/)?(best|last|\d{{1,9}})")


def load_checkpoint(pipe: VideoPipeline, run: Path, choice: str | int) -> None:
    """Replace the weights of the run's own model, `pipe`."""
    path, config = find_checkpoint(run, str(choice)), read_stored(run / "config.yaml")
    with open_state(path) as state:
        if path.parent.name == "finishing":
            load_ema(pipe.generator, TrainSettings(), state, "generator.")
        else:
            load_ema(pipe.generator, config.train, state)


def find_checkpoint(run: Path, choice: str) -> Path:
    if not (parts := _CHOICE.fullmatch(choice.strip().lower())):
        raise ConfigError(f"--checkpoint takes best, last or a step, as in generator/last, not '{choice}'.")
    stored = {stage: paths for stage in STAGES if (paths := newest_first(run / "checkpoints" / stage))}
    if not stored:
        raise ConfigError(f"{run} has no checkpoints. Give a run, or leave --checkpoint out.")
    reached = positions(run / "checkpoints")
    newest = sorted(stored, key=lambda stage: -reached.get(stage, Position()).seconds)
    stages, wanted = [parts[1]] if parts[1] else newest, parts[2]
    paths = [path for stage in stages for path in stored.get(stage, [])]
    if wanted == "last":
        found = paths[:1]
    elif wanted == "best" and paths:
        if (best := read_position(_intact(paths[0])).best_step) is None:
            raise ConfigError(f"{run} has no best checkpoint, as no held-out clip has judged one. Take last.")
        found = [path for path in paths if path.parent == paths[0].parent and _step(path) == best]
    else:
        found = [path for path in paths if _step(path) == int(wanted)]
    if len(found) != 1:
        known = ", ".join(f"{stage}/{_step(path)}" for stage, each in stored.items() for path in each)
        raise ConfigError(
            f"{run} has {'two' if found else 'no'} checkpoints '{choice}'. Give one of {known}."
        )
    return _intact(found[0])


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def _intact(checkpoint: Path) -> Path:
    if not is_intact(checkpoint):
        raise RunError(f"The checkpoint {checkpoint} is damaged. Give --checkpoint another.")
    return checkpoint
