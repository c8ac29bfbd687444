"""From options to a resolved config: the preset, the data, an initial model, then what the user gave."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import torch

from onetake.config import RUN_FORMAT_VERSION, RunConfig
from onetake.config_tree import Tree, checked, leaves, merge, nested, parse_yaml, read_tree
from onetake.data.windows import common_rate
from onetake.errors import ConfigError
from onetake.media import ClipInfo, frame_count
from onetake.models.vae import CausalVAE
from onetake.presets import preset
from onetake.storage import check_version
from onetake.workflows.options import TrainOptions

MAX_DEFAULT_TOKENIZER_STEPS = 20_000
CLIPS_FOR_BASE, MEMORY_FOR_BASE = 2000, 20 * 2**30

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
PATHS = ("data.labels", "data.latent_stats", "tokenizer.source", "init", "cache")
TOKENIZER_FACTS = ("data.channels", *(f"tokenizer.{name}" for name in CausalVAE.SHAPE))

# What may change when a run continues: none of it changes what is being learned.
ADJUSTABLE = {
    *("minutes", "train.steps", "tokenizer.train.steps", "data.path", "data.labels"),
    *("device", "precision", "compile", "parallel", "workers", "cache", "trackers"),
    *("checkpoint_every", "keep_checkpoints", "log_every", "model.recompute_activations"),
    *(
        f"{stage}.{name}"
        for stage in ("train", "tokenizer.train")
        for name in ("accumulate", "validations", "previews")
    ),
}


def given_settings(data: str | Path, options: TrainOptions) -> Tree:
    """The flags, then `--set`. A config file comes under them."""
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
    for key in PATHS:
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


def resolve(given: Tree, *derived: Tree) -> RunConfig:
    """`derived` layers come from an initial model or the data, and yield to what was given."""
    name = merge({"preset": "cpu"}, *derived, given)["preset"]
    return _with_tokenizer_budget(checked(merge(preset(name), *derived, given)))


def _with_tokenizer_budget(config: RunConfig) -> RunConfig:
    if config.minutes is None and config.tokenizer.train.steps is None and not config.init:
        steps = min(config.train.steps or 1, MAX_DEFAULT_TOKENIZER_STEPS)
        return checked(merge(config.model_dump(), nested({"tokenizer.train.steps": steps})))
    return config


def pick_preset(device: torch.device, clips: int) -> str:
    if device.type == "cpu":
        return "cpu"
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    return "base" if clips >= CLIPS_FOR_BASE and memory >= MEMORY_FOR_BASE else "small"


def settings_from_clips(infos: Sequence[ClipInfo], config: RunConfig) -> Tree:
    """Never more frames or pixels than the clips have."""
    data = config.data
    fps = data.fps or common_rate(infos, data.frames)
    area = data.crop[2] * data.crop[3] if data.crop else median(info.height * info.width for info in infos)
    frames = min(data.frames, max(frame_count(info, fps) for info in infos))
    return {
        "observe": {"share": 0.0} if frames == 1 else {},
        "data": {
            "fps": fps,
            "channels": max(info.channels for info in infos),
            "frames": frames,
            "size": min(data.size, max(16, math.isqrt(int(area)) // 16 * 16)),
        },
    }


def read_stored(path: Path) -> RunConfig:
    tree = read_tree(path)
    check_version(tree.get("format_version"), RUN_FORMAT_VERSION, str(path))
    return checked(tree)


def continued(stored: RunConfig, given: Tree, run: Path, tokenizer_is_final: bool) -> RunConfig:
    """The stored config with a new budget or other hardware. Any other change is refused."""
    if given.get("init") and str(Path(given["init"]).expanduser().absolute()) == stored.init:
        given = {**given, "init": stored.init}  # a folder that is gone by now reads as a Hub id
    if stored.tokenizer.source or stored.init:  # a loaded tokenizer decided these, whatever was given
        given = merge(given, nested({k: v for k, v in leaves(stored.model_dump()) if k in TOKENIZER_FACTS}))
    config = checked(merge(stored.model_dump(), given))
    adjustable = ADJUSTABLE - {"tokenizer.train.steps"} if tokenizer_is_final else ADJUSTABLE
    before, after = (dict(leaves(each.model_dump(mode="json"))) for each in (stored, config))
    conflicts = [
        f"  {key}: {before.get(key)} in the run, {value} now"
        for key, value in after.items()
        if key not in adjustable and value != before.get(key)
    ]
    if conflicts:
        advice = (
            f"Leave them out to continue it, or give another --out (with --init {run} to keep its weights)."
        )
        raise ConfigError("\n".join([f"{run} was started with other settings:", *conflicts, advice]))
    return config if tokenizer_is_final else _with_tokenizer_budget(config)
