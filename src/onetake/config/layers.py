"""The layers of a run's settings: collected one by one, and checked together once."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onetake.config.options import TrainOptions
from onetake.config.presets import preset
from onetake.config.schema import LOCAL_PATHS, DataSettings, RunConfig
from onetake.config.tree import Tree, check_each_value, checked, leaves, merge, nested, parse_yaml, value_at
from onetake.errors import ConfigError

MAX_DEFAULT_TOKENIZER_STEPS = 20_000

FLAGS = {
    "labels": "data.labels",
    "condition": "data.condition",
    "group": "data.group",
    "size": "data.size",
    "frames": "data.frames",
    "fps": "data.fps",
    "crop": "data.crop",
    "tokenizer": "tokenizer.source",
    "tokenizer_steps": "tokenizer.train.steps",
    "steps": "train.steps",
} | {name: name for name in ("preset", "minutes", "checkpoint_every", "init", "seed", "device")}


class Layers:
    """From weakest to strongest: the preset, `derived`, `file`, `flags`, and `facts`."""

    def __init__(self, file: Tree, flags: Tree) -> None:
        self.derived: Tree = {}  # from the clips, the hardware and an initial model
        self.file, self.flags = layer(file), flags
        self.facts: Tree = {}  # what a loaded tokenizer has decided, whatever was asked
        check_each_value(self.given)

    @property
    def given(self) -> Tree:
        return merge(self.file, self.flags)

    def derive(self, tree: Tree) -> None:
        self.derived = merge(self.derived, tree)

    def __getitem__(self, key: str) -> Any:
        """A setting as the layers so far give it, for the steps that find further layers."""
        return value_at(merge(RunConfig.model_construct().model_dump(), self._merged()), key)

    @property
    def data(self) -> DataSettings:
        return DataSettings(**self["data"])

    def settle(self) -> RunConfig:
        return checked(with_tokenizer_budget(self._merged()))

    def _merged(self) -> Tree:
        above = merge(self.derived, self.given, self.facts)
        return merge(preset(above.get("preset", "cpu")), above)


def with_tokenizer_budget(tree: Tree) -> Tree:
    """Under a budget in steps, a new tokenizer takes as many as the generator."""
    values = dict(leaves(tree))
    if any(values.get(key) for key in ("minutes", "tokenizer.train.steps", "init")):
        return tree
    steps = min(int(values.get("train.steps") or 1), MAX_DEFAULT_TOKENIZER_STEPS)
    return merge(tree, nested({"tokenizer.train.steps": steps}))


def flag_settings(data: str | Path, options: TrainOptions) -> Tree:
    """The flags, then `--set`."""
    if options.minutes is not None and options.steps is not None:
        raise ConfigError("Give --minutes or --steps, not both.")
    values = {key: getattr(options, flag) for flag, key in FLAGS.items()}
    values = {key: value for key, value in values.items() if value is not None and value != []}
    if isinstance(options.condition, str):
        values["data.condition"] = [options.condition]
    if isinstance(options.crop, str):
        values["data.crop"] = options.crop.split(",")
        if len(values["data.crop"]) != 4:
            raise ConfigError(f"--crop takes X,Y,W,H in pixels, such as 80,40,480,400, not '{options.crop}'.")
    values["data.path"] = str(Path(data).expanduser().absolute())
    return layer(merge(nested(values), nested(_assignments(options.set))))


def layer(tree: Mapping[str, Any]) -> Tree:
    """One source of settings, ready to go over another: its budget replaces the other's, whichever kind."""
    values = dict(leaves(tree))
    if "minutes" in values or "train.steps" in values:
        values = {"minutes": None, "train.steps": None} | values
    for key in LOCAL_PATHS:
        if isinstance(values.get(key), str | Path):
            path = Path(values[key]).expanduser()
            may_be_hub_id = key in ("tokenizer.source", "init") and not path.exists()
            values[key] = str(values[key] if may_be_hub_id else path.absolute())
    return nested(values)


def _assignments(assignments: Sequence[str] | Mapping[str, Any] | str) -> Mapping[str, Any]:
    if isinstance(assignments, Mapping):
        return assignments
    values = {}
    for assignment in [assignments] if isinstance(assignments, str) else assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE, such as train.lr=0.001, not '{assignment}'.")
        values[key.strip()] = parse_yaml(text, f"The value of {key}")
    return values
