"""The layers of a run's settings: collected one by one, and checked together once."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from onetake.config.migration import refuse_retired
from onetake.config.options import DataOptions, TrainOptions
from onetake.config.presets import preset
from onetake.config.schema import LOCAL_PATHS, DataSettings, RunConfig
from onetake.config.tree import Tree, check_each_value, checked, leaves, merge, nested, parse_yaml, value_at
from onetake.errors import ConfigError

MAX_DEFAULT_TOKENIZER_STEPS = 20_000

DATA_FLAGS = {each.name: f"data.{each.name}" for each in fields(DataOptions)}
FLAGS = {
    **DATA_FLAGS,
    "condition": "data.condition",
    "fold": "data.fold",
    "size": "data.size",
    "frames": "data.frames",
    "fps": "data.fps",
    "tokenizer": "tokenizer.source",
    "tokenizer_steps": "tokenizer.train.steps",
    "steps": "train.steps",
    "checkpoint": "init_checkpoint",
} | {name: name for name in ("preset", "minutes", "checkpoint_every", "init", "seed", "device")}


class Layers:
    """From weakest to strongest: the preset, `derived`, `file`, `flags`, and `facts`."""

    def __init__(self, file: Tree, flags: Tree) -> None:
        self.derived: Tree = {}  # from the clips, the hardware and an initial model
        self.file, self.flags = layer(file), flags
        self.facts: Tree = {}  # what a loaded tokenizer has decided, whatever was asked
        refuse_retired(self.given)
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
    """Under a budget in steps, the tokenizer takes as many as the generator."""
    values = dict(leaves(tree))
    if any(values.get(key) for key in ("minutes", "tokenizer.train.steps")):
        return tree
    steps = min(int(values.get("train.steps") or 1), MAX_DEFAULT_TOKENIZER_STEPS)
    return merge(tree, nested({"tokenizer.train.steps": steps}))


def flag_settings(data: str | Path, options: TrainOptions) -> Tree:
    """The flags, then `--set`."""
    if options.minutes is not None and options.steps is not None:
        raise ConfigError("Give --minutes or --steps, not both.")
    return layer(merge(_flag_values(data, options, FLAGS), nested(_assignments(options.set))))


def data_settings(data: str | Path, options: DataOptions, size: int) -> DataSettings:
    """For looking at the clips without a run."""
    flags = layer(_flag_values(data, options, DATA_FLAGS))
    return checked(merge(flags, {"minutes": 1, "data": {"size": size}})).data


def _flag_values(data: str | Path, options: DataOptions, flags: Mapping[str, str]) -> Tree:
    values = {key: getattr(options, flag) for flag, key in flags.items()}
    values = {key: value for key, value in values.items() if value is not None and value != []}
    for key in ("data.condition", "data.include", "data.exclude", "data.labels"):
        if isinstance(values.get(key), str | Path):
            values[key] = [values[key]]
    folder = Path(data).expanduser().absolute()
    if tables := [Path(table).expanduser() for table in values.get("data.labels", ())]:
        values["data.labels"] = [
            folder / t if not t.exists() and (folder / t).exists() else t for t in tables
        ]
    if isinstance(options.crop, str) and options.crop not in ("auto", "none"):
        values["data.crop"] = options.crop.split(",")
        if len(values["data.crop"]) != 4:
            raise ConfigError(
                f"--crop takes auto, none, or X,Y,W,H in pixels such as 80,40,480,400, not '{options.crop}'."
            )
    return nested(values | {"data.path": str(folder)})


def layer(tree: Mapping[str, Any]) -> Tree:
    """One source of settings, ready to go over another. Its budget, crop and tables replace the other's."""
    values = dict(leaves(tree))
    if "minutes" in values or "train.steps" in values:
        values = {"minutes": None, "train.steps": None} | values
    if values.get("data.keep_text") is None:  # a new run blanks text, even by an old run's config
        values.pop("data.keep_text", None)
    if values.get("data.crop") in ("auto", "none"):
        values |= {"data.crop": None, "data.auto_crop": values["data.crop"] == "auto"}
    elif values.get("data.crop"):
        values.setdefault("data.auto_crop", False)
    if isinstance(tables := values.get("data.labels"), list | tuple):
        values |= {"data.labels": next(iter(tables), None), "data.joined_labels": list(tables[1:])}
    elif tables:
        values.setdefault("data.joined_labels", [])
    if (codes := values.get("data.unknown")) is not None:
        values["data.unknown"] = list(map(str, codes if isinstance(codes, list | tuple) else [codes]))
    for key in LOCAL_PATHS:
        if isinstance(values.get(key), list):
            values[key] = [_absolute(key, each) for each in values[key]]
        elif key in values:
            values[key] = _absolute(key, values[key])
    return nested(values)


def _absolute(key: str, value: object) -> object:
    if not isinstance(value, str | Path):
        return value
    path = Path(value).expanduser()
    may_be_hub_id = key in ("tokenizer.source", "init") and not path.exists()
    return str(value if may_be_hub_id else path.absolute())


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
