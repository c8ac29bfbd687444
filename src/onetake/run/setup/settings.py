"""The settings that a run derives from its clips, hardware and initial model, and which may change."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import torch

from onetake.config.layers import with_tokenizer_budget
from onetake.config.migration import current_config
from onetake.config.schema import RUN_FORMAT_VERSION, DataSettings, RunConfig
from onetake.config.tree import Tree, checked, leaves, merge, nested, read_tree, value_at
from onetake.data.buckets import size_that_gives
from onetake.data.catalog import Entry
from onetake.data.windows import common_rate
from onetake.echolvfm.imported import settings_to_measure_statistics
from onetake.echolvfm.latents import is_latent_folder
from onetake.errors import ConfigError
from onetake.media import ClipInfo, frame_count
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import VideoPipeline
from onetake.system.storage import check_version
from onetake.training.checkpoints import Position

logger = logging.getLogger(__name__)

CLIPS_FOR_BASE, MEMORY_FOR_BASE = 2000, 20 * 2**30

TOKENIZER_FACTS = ("data.channels", *(f"tokenizer.{name}" for name in FrameAutoencoder.SHAPE))

# What may change when a run continues. Where that changes the clips or their labels, the record notices it.
ADJUSTABLE = {
    *("minutes", "data.path", "data.labels", "data.joined_labels"),
    *("data.include", "data.exclude", "data.file_column", "data.masks", "data.unknown"),
    *("device", "precision", "compile", "cuda_graphs", "parallel", "workers", "cache", "trackers"),
    *("checkpoint_every", "keep_checkpoints", "log_every", "model.recompute_activations"),
}
ADJUSTABLE_IN_EACH_STAGE = ("train.steps", "train.accumulate", "train.validations", "train.previews")
_BUDGETS = ("minutes", "steps")
_ALWAYS_STORED = (  # the last setting of each section in format version 1
    *("data.latent_scale", "tokenizer.train.previews", "model.recompute_activations"),
    *("flow.noise_std", "observe.loss", "train.previews"),
)


def pick_preset(device: torch.device, clips: int) -> str:
    if device.type == "cpu":
        return "cpu"
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    return "base" if clips >= CLIPS_FOR_BASE and memory >= MEMORY_FOR_BASE else "small"


def size_of_clips(infos: Sequence[ClipInfo], data: DataSettings) -> int:
    area = data.crop[2] * data.crop[3] if data.crop else median(info.height * info.width for info in infos)
    return max(16, math.isqrt(int(area)) // 16 * 16)


def settings_from_clips(infos: Sequence[ClipInfo], data: DataSettings) -> Tree:
    """Never more frames or pixels than the clips have."""
    fps = data.fps or common_rate(infos, data.frames)
    frames = min(data.frames, max(frame_count(info, fps) for info in infos))
    return {
        "observe": {"share": 0.0} if frames == 1 else {},
        "data": {
            "fps": fps,
            "channels": max(info.channels for info in infos),
            "frames": frames,
            "size": min(data.size, size_of_clips(infos, data)),
        },
    }


def training_pixels(entries: Sequence[Entry], data: DataSettings) -> int:
    lengths = (frame_count(entry.info, data.fps) for entry in entries if entry.split == "train")
    return data.size**2 * sum(min(length, data.max_windows * data.frames) for length in lengths)


def settings_from_model(initial: VideoPipeline, asked: DataSettings) -> Tree:
    spec, generator, tokenizer = initial.spec, initial.generator, initial.tokenizer
    data: Tree = {"condition": spec.labels.names, "frames": spec.window}
    if not is_latent_folder(Path(asked.path)):  # a crop may be all that hides a name
        data |= {"crop": spec.crop, "auto_crop": spec.auto_crop}
    if tokenizer:
        data["size"] = size_that_gives(initial.sizes, tokenizer.grid.space_factor)
    model = {"type": generator.NAME, "conditions": list(spec.further), **generator.settings()}
    tree = {
        "model": model,
        "flow": spec.flow.model_dump(),
        "observe": spec.observe.model_dump(exclude={"rest"}),
        "data": data,
        "tokenizer": {"scaled": bool(tokenizer and tokenizer.config.get("scaled", True))},
    }
    if spec.text:
        tree["text"] = {"encoder": spec.text.encoder, "share": spec.text.share}
    if spec.masks and initial.segmenter:
        tree["masks"] = {"share": spec.masks.share, "width": initial.segmenter.config["width"]}
    if tokenizer and (width := tokenizer.config.get("detail_width")):
        tree["detail"] = {"width": width}
    if generator.sketcher:
        tree["sketch"] = {"width": generator.sketcher.width}
    return merge(tree, settings_to_measure_statistics(spec))


def settings_from_tokenizer(tokenizer: Tokenizer) -> Tree:
    is_ours = isinstance(tokenizer, FrameAutoencoder)
    shape = {name: tokenizer.config[name] for name in FrameAutoencoder.SHAPE} if is_ours else {}
    return {"data": {"channels": tokenizer.grid.channels}, "tokenizer": shape}


def read_stored(path: Path) -> RunConfig:
    """A run's `config.yaml`, of any release. Training writes every setting, so one that lacks some is cut."""
    try:
        tree = read_tree(path)
        check_version(tree.get("format_version"), RUN_FORMAT_VERSION, str(path))
        last = {1: (), 2: ("finishing.train.previews",)}.get(tree["format_version"], ("text.share",))
        if missing := next((key for key in (*_ALWAYS_STORED, *last) if value_at(tree, key) is None), None):
            raise ConfigError(f"It is cut off, or lacks the setting '{missing}'.")
        return checked(current_config(tree))
    except ConfigError as error:
        raise ConfigError(f"{path} is damaged. {error}\n{restore_or_restart(path.parent)}") from None


def restore_or_restart(run: Path) -> str:
    return f"Restore it, or keep the weights in a new run with --init {run} and another --out."


def continued(stored: RunConfig, given: Tree, run: Path, tokenizer_is_final: bool) -> RunConfig:
    """The stored config with a new budget or other hardware. Any other change is refused."""
    if given.get("init") and str(Path(given["init"]).expanduser().absolute()) == stored.init:
        given = {**given, "init": stored.init}  # a folder that is gone by now reads as a Hub id
    if stored.tokenizer.source or stored.init:  # a loaded tokenizer decided these, whatever was given
        given = merge(given, nested({k: v for k, v in leaves(stored.model_dump()) if k in TOKENIZER_FACTS}))
    tree = merge(stored.model_dump(), given)
    config = checked(tree if tokenizer_is_final else with_tokenizer_budget(tree))
    before, after = (dict(leaves(each.model_dump(mode="json"))) for each in (stored, config))
    conflicts = [
        f"  {key}: {before.get(key)} in the run, {value} now"
        for key, value in after.items()
        if value != before.get(key) and not _is_adjustable(key, tokenizer_is_final)
    ]
    if conflicts:
        advice = (
            f"Leave them out to continue it, or give another --out (with --init {run} to keep its weights)."
        )
        raise ConfigError("\n".join([f"{run} was started with other settings:", *conflicts, advice]))
    return config


def _is_adjustable(key: str, tokenizer_is_final: bool) -> bool:
    if key == "tokenizer.train.steps":
        return not tokenizer_is_final
    return key in ADJUSTABLE or key.endswith(ADJUSTABLE_IN_EACH_STAGE)


def with_true_budget(
    config: RunConfig, stored: RunConfig, last: Position, seconds: float, is_finished: bool
) -> tuple[RunConfig, bool]:
    """Raise a budget that is below what has run. The flag says that there is nothing left to train."""
    asked, had = (
        (f"--minutes {config.minutes:g}", f"{seconds / 60:.3g} minutes")
        if config.minutes
        else (f"--steps {config.train.steps}", f"{last.step:,} updates")
    )
    budget = {key: value for key, value in leaves(stored.model_dump()) if key.split(".")[-1] in _BUDGETS}
    as_stored = checked(merge(config.model_dump(), nested(budget)))
    is_passed = 60 * config.minutes < seconds if config.minutes else (config.train.steps or 0) < last.step
    if config == as_stored or not is_passed:
        return config, False
    logger.warning("The run has had %s, which is more than %s. Give more to train on.", had, asked)
    if is_finished:
        return as_stored, True
    budget = {"minutes": seconds / 60} if config.minutes else {"train": {"steps": last.step}}
    return checked(merge(config.model_dump(), budget)), False
