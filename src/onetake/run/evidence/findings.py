"""What a card may say of a model's evaluation."""

import re
from pathlib import Path

from onetake.evaluation.results import Evaluation
from onetake.run.folder.record import Record

_PATH = re.compile(r"(?<![\w%)])(?:[~.]*/|[A-Za-z]:[\\/]|\\\\)\w\S*")


def run_around(model: Path) -> Path:
    """The run, if `model` is a run's `model/`. Otherwise `model` itself."""
    path = model.expanduser().resolve()
    return path.parent if path.name == "model" and (path.parent / "record.json").is_file() else path


def public_summary(run: Path, found: Evaluation) -> list[str]:
    names = {form for name in Record.read(run).clips for form in (name, Path(name).name)}
    return [_without(names, sentence) for sentence in found.summary]


def _without(names: set[str], sentence: str) -> str:
    sentence = _PATH.sub("(a path)", sentence)
    for name in sorted((name for name in names if name in sentence), key=len, reverse=True):
        if not name.isdigit():  # a folder of frames called 7 must not hide the figure 7
            sentence = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "(a clip)", sentence)
    return sentence
