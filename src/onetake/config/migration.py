"""Settings of earlier releases: stored ones are brought up to date, and typed ones get their upgrade step."""

from typing import Any

from onetake.config.schema import RUN_FORMAT_VERSION, ScheduleSettings, ShortTrainSettings, TrainSettings
from onetake.config.tree import Tree, leaves, merge, nested, value_at
from onetake.errors import ConfigError

# What each version added, with the values that do what the version before it did.
_ADDED: dict[int, Tree] = {
    2: {
        "data": {"use_layout": False},
        "tokenizer": {"augment": True},
        "flow": {"derivative_limit": None},
        "observe": {"exact": False},
        "train": {"keep": "last"},
        "masks": {"time_share": 0.0},
    },
    3: {
        "data": {"unknown": [""], "keep_text": None},
        "model": {"guess_labels": False},
        "sketch": {"time_share": 0.0},
        "detail": {"time_share": 0.0},
    },
}
ADDED_TO_SPEC = {part: merge(*_ADDED.values())[part] for part in ("flow", "observe")}

_LOSSES = ("l1", "flicker", "gradient", "speckle", "kl", "perceptual")
UPGRADE_STEPS = {
    "A detail network has taken the place of finishing. Leave it out, or use detail.time_share.": (
        "finishing",
    ),
    "There is one tokenizer, of single frames. Leave it out, and size it with tokenizer.width.": tuple(
        f"tokenizer.{name}" for name in ("type", "time_factor", "depth", "fine_depth", "crop", "crop_frames")
    ),
    "The tokenizer's loss is fixed. Leave it out.": (
        *(f"tokenizer.{name}_weight" for name in _LOSSES),
        "tokenizer.perceptual_model",
    ),
    "This part of the tokenizer's optimizer is fixed. Leave it out.": tuple(
        f"tokenizer.train.{name}" for name in ("optimizer", "betas", "weight_decay", "clip", "ema", "keep")
    ),
    "The tokenizer's rate rises and falls in straight lines. Leave it out.": (
        *(
            f"tokenizer.train.schedule.{name}"
            for name in ScheduleSettings.model_fields
            if name != "warmup_iters"
        ),
        "tokenizer.train.schedules",
    ),
    "LoRA serves the generator only. Leave it out, or use tokenizer.train.freeze.": (
        "tokenizer.train.lora_rank",
    ),
    "The generator needs it no more. Leave it out.": (
        *("data.scene", "data.whitening", "data.fade_views"),
        *(f"model.{name}" for name in ("patch", "grain", "gated", "clusters", "phases", "edit_share")),
    ),
    "The segmenter's optimizer is fixed. Leave it out.": tuple(
        f"masks.train.{name}"
        for name in TrainSettings.model_fields
        if name not in ShortTrainSettings.model_fields
    ),
}
# These sections of an earlier release's config were made for networks that a new run does not get.
_OF_THE_RECIPE = ("tokenizer.", "model.", "flow.", "train.", "data.views", "sketch.", "detail.")
_OF_THE_USER = (
    *("tokenizer.source", "tokenizer.scaled", "model.conditions", "train.steps", "train.freeze"),
    *("train.lora_rank", "flow.type", "flow.max_guidance", "flow.label_dropout"),
)


def _upgrade_step(key: str) -> str | None:
    steps = UPGRADE_STEPS.items()
    return next((step for step, keys in steps if f"{key}.".startswith(tuple(f"{k}." for k in keys))), None)


def refuse_retired(given: Tree) -> None:
    for key, _ in leaves(given):
        if step := _upgrade_step(key):
            raise ConfigError(f"The setting '{key}' is retired. {step} See CHANGELOG.md.")


def is_earlier(tree: Tree) -> bool:
    return tree.get("format_version") in range(1, RUN_FORMAT_VERSION)


def _added_since(version: int) -> Tree:
    return merge(*(added for number, added in _ADDED.items() if number > version))


def current_config(tree: Tree) -> Tree:
    """A stored run's, which keeps its networks."""
    kept = nested({key: value for key, value in leaves(tree) if not _upgrade_step(key)})
    if not is_earlier(tree):
        return kept
    model = {
        "retired": {name: int(value_at(tree, f"model.{name}") or 0) for name in ("gated", "grain", "patch")}
    }
    renamed = {"type": "folded_convnet"} if value_at(tree, "model.type") == "convnet" else {}
    changed = {"format_version": RUN_FORMAT_VERSION, "model": model | renamed}
    return merge(_added_since(tree["format_version"]), kept, changed)


def config_for_new_run(tree: Tree) -> Tree:
    """An earlier release's config, given as `--config`. It keeps its data and budget, and gets the recipe."""
    if not is_earlier(tree):
        return tree
    keeps_backbone = value_at(tree, "model.type") not in (None, "convnet", "transformer")
    dropped = ("tokenizer.", "sketch.", "detail.", "model.retired") if keeps_backbone else _OF_THE_RECIPE
    asked_for_views = value_at(tree, "data.flip_views") or value_at(tree, "data.reverse_views")
    kept = (*_OF_THE_USER, "data.views") if asked_for_views else _OF_THE_USER
    return nested({k: v for k, v in leaves(current_config(tree)) if k in kept or not k.startswith(dropped)})


def current_spec(stored: Any, version: int) -> Any:
    if not isinstance(stored, dict):
        return stored
    added = _added_since(version)
    return merge({part: added[part] for part in ADDED_TO_SPEC if part in added}, stored)
