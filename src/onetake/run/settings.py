"""The settings that a run derives from its clips, hardware and initial model, and which may change."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import torch

from onetake.config.layers import Layers, with_tokenizer_budget
from onetake.config.migration import current_config
from onetake.config.presets import FOR_GPUS
from onetake.config.schema import RUN_FORMAT_VERSION, DataSettings, RunConfig, TrainSettings
from onetake.config.stored import checked_whole, naming_damage
from onetake.config.tree import Tree, checked, leaves, merge, nested, read_tree
from onetake.data.buckets import size_that_gives
from onetake.data.catalog import Entry
from onetake.data.windows import common_rate
from onetake.echolvfm.imported import settings_to_measure_statistics
from onetake.errors import ConfigError
from onetake.media import ClipInfo, frame_count
from onetake.models.tokenizers.base import Tokenizer
from onetake.models.tokenizers.pretrained import PretrainedTokenizer
from onetake.models.tokenizers.vae import CausalVAE
from onetake.pipeline import VideoPipeline
from onetake.run.compression import choose_compression
from onetake.run.fixed_camera import show_one_scene
from onetake.run.stillness import hardly_move
from onetake.system.storage import check_version

CLIPS_FOR_BASE, MEMORY_FOR_BASE = 2000, 20 * 2**30
ENOUGH_STILLS, MOST_IMPLIED_VIEWS = 8000, 15
ENOUGH_CLIPS, MOST_FADING_VIEWS = 3000, 11
VIEW_PIXELS_PER_MINUTE = 100 * 128**2 * 33  # encoding them takes under a tenth of that minute
GPU_ENCODES_MORE = 4
# Of a GPU's whole budget. Validating is the host's work, and takes as long as hundreds of updates.
MINUTES_PER_VALIDATION = {"tokenizer.train": 6, "train": 2, "finishing.train": 12}
FEWEST_FINISHING_ROWS = 8

FOR_BLOCKS_OF_16 = {
    "tokenizer.crop": 64,  # a smaller crop would be all border
    "tokenizer.train.batch_size": 8,
}
# Such clips are dear to decode, and matching breaks up the lines that distilling gives unless it is held.
FOR_DISTILLING_BLOCKS_OF_16 = {
    "finishing.distil_share": 0.75,
    "finishing.whole_jumps": 2,
    "finishing.anchor_cells": 1,
    "finishing.anchor_weight": 40.0,
    "finishing.label_weight": 16.0,  # or that anchor would outweigh the labels
    "finishing.autoguidance": 2.0,
    "finishing.coarse_push": 0.15,
    "finishing.shift_weight": 4.0,  # the generator learns to fade lines in and out, and not to slide them
    "flow.motion_weight": -0.7,  # the lines lie in what stays, which is a small part of a long clip's numbers
    "flow.time_mean": 0.0,  # they are decided late
    "flow.time_std": 1.45,
    "train.weight_decay": 0.15,
}
# The last of the noise shows on a still scene, so the generator also trains at times near the data.
FOR_DISTILLING_A_SCENE = {"flow.time_mean": 0.3, "flow.time_std": 1.5}

# The error in what moves would be lost in the error of what stays.
FOR_LITTLE_MOTION = {"flow.motion_weight": 3.0}

TOKENIZER_FACTS = ("data.channels", *(f"tokenizer.{name}" for name in ("type", *CausalVAE.SHAPE)))

# What may change when a run continues. Where that changes the clips or their labels, the record notices it.
ADJUSTABLE = {
    *("minutes", "data.path", "data.labels", "data.joined_labels"),
    *("data.include", "data.exclude", "data.file_column", "data.masks", "data.unknown"),
    *("device", "precision", "compile", "cuda_graphs", "parallel", "workers", "cache", "trackers"),
    *("checkpoint_every", "keep_checkpoints", "log_every", "model.recompute_activations"),
}
ADJUSTABLE_IN_TRAINING = ("steps", "accumulate", "validations", "previews")


def pick_preset(device: torch.device, clips: int) -> str:
    if device.type == "cpu":
        return "cpu"
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    return "base" if clips >= CLIPS_FOR_BASE and memory >= MEMORY_FOR_BASE else "small"


def settings_from_clips(infos: Sequence[ClipInfo], data: DataSettings) -> Tree:
    """Never more frames or pixels than the clips have."""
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


def settings_from_model(initial: VideoPipeline) -> Tree:
    spec, generator, tokenizer = initial.spec, initial.generator, initial.tokenizer
    data: Tree = {"condition": spec.labels.names, "frames": spec.window, "scene": bool(spec.scene)}
    if tokenizer:
        data["size"] = size_that_gives(initial.sizes, tokenizer.grid.space_factor)
    model = {"type": generator.NAME, "conditions": list(spec.further), **generator.settings()}
    chosen = {"clusters": spec.clusters, "phases": spec.phases}
    counts = {name: each.most if each else 0 for name, each in chosen.items()}
    tree = {
        "model": model | counts,
        "flow": spec.flow.model_dump(),
        "observe": spec.observe.model_dump(exclude={"rest"}),
        "data": data,
        "tokenizer": {"scaled": bool(tokenizer and tokenizer.config.get("scaled", True))},
    }
    if spec.text:
        tree["text"] = {"encoder": spec.text.encoder}
    return merge(tree, settings_to_measure_statistics(spec))


def settings_from_tokenizer(tokenizer: Tokenizer) -> Tree:
    shape = {name: tokenizer.config[name] for name in CausalVAE.SHAPE if name in tokenizer.config}
    kind = {"type": tokenizer.NAME} if isinstance(tokenizer, CausalVAE) else {}
    return {"data": {"channels": tokenizer.grid.channels}, "tokenizer": shape | kind}


def implied_settings(layers: Layers, tokenizer: Tokenizer | None, entries: Sequence[Entry] | None) -> Tree:
    """Defaults that follow from other choices. A folder of latents has no `entries`."""
    implied: Tree = {}
    given = dict(leaves(layers.given)).keys()
    if not layers["init"] and {"model.patch", "model.grain"} & given:
        implied["model.type"] = "transformer"  # no other backbone has them
    # A generator that has learned to draw its scene goes on drawing it.
    may_have_scene = layers["data.scene"] if layers["init"] else layers["preset"] not in ("tiny", "echolvfm")
    if may_have_scene and entries and "data.scene" not in given and layers["data.standardise"] != "off":
        implied["data.scene"] = show_one_scene(entries, layers.data)
    has_scene = implied.get("data.scene", layers["data.scene"])
    has_own_grid = {
        f"tokenizer.{name}" for name in ("time_factor", "space_factor", "latent_channels")
    } & given
    if layers["preset"] == "cpu" and entries and not (tokenizer or has_own_grid):
        implied |= _measured_tokenizer(layers, entries, has_scene, "tokenizer.type" in given)
    may_have_views = layers.data.frames > 1 and not has_scene  # a view would move the scene
    is_dear = isinstance(tokenizer, PretrainedTokenizer)
    if layers["preset"] == "small" and entries and may_have_views and not is_dear:
        implied |= {"data.views": _fading_views(layers, entries), "data.fade_views": True}
    if layers["preset"] == "cpu":
        implied["finishing.train.batch_size"] = _finishing_batch_size(layers.data)
    if layers["preset"] in FOR_GPUS and layers["minutes"]:
        for part, minutes in MINUTES_PER_VALIDATION.items():
            affordable = max(2, int(float(layers["minutes"]) / minutes))
            implied[f"{part}.validations"] = min(layers[f"{part}.validations"], affordable)
    if (
        entries is None
        or layers["flow.type"] != "mean"
        or layers["observe.share"] == 1  # such a model never makes a clip from noise alone
        or layers["train.lora_rank"]  # finishing would move the weights that these keep fixed
        or layers["train.freeze"]
        or isinstance(tokenizer, PretrainedTokenizer)  # gradients through it cost too much memory
    ):
        implied["finishing.time_share"] = 0.0
    elif layers["finishing.time_share"] and layers["finishing.distil_share"]:
        implied["flow.instant_share"] = 0.9
        given_side = tokenizer.grid.space_factor if tokenizer and not layers["init"] else None
        block = implied.get("tokenizer.space_factor", given_side)
        has_large_blocks = layers["preset"] == "cpu" and block == 16
        if has_large_blocks:
            implied |= FOR_DISTILLING_BLOCKS_OF_16
        elif has_scene and not layers["init"]:
            implied |= FOR_DISTILLING_A_SCENE
        if has_large_blocks and may_have_views:
            implied |= {"data.views": _fading_views(layers, entries), "data.fade_views": True}
        if not (layers["init"] or has_scene) and hardly_move(entries, layers.data):
            implied |= FOR_LITTLE_MOTION
        if not layers["init"]:  # the teacher's path must be true at all times, and for bright clips too
            implied |= {"model.gated": True, "flow.weight_power": 0.0}
            if implied.get("model.type", layers["model.type"]) == "convnet":
                implied["flow.output"] = "preconditioned"
        # A clip's layout, which prompts describe, is decided at the noisiest times. They cost some detail.
        if layers["text.share"] and any(entry.caption for entry in entries):
            implied |= {"flow.time_mean": 2.0, "flow.time_std": 1.5}
    if layers["preset"] == "cpu" and entries and layers["data.frames"] == 1:
        # A clip gives many windows, but a still gives one, and a generator soon copies a few hundred.
        implied["data.views"] = min(MOST_IMPLIED_VIEWS, ENOUGH_STILLS // _training_clips(entries))
    return nested(implied)


def _measured_tokenizer(layers: Layers, entries: Sequence[Entry], has_scene: bool, has_type: bool) -> Tree:
    kind = layers["tokenizer.type"] if has_type else "matted" if has_scene else None
    side, channels = choose_compression(entries, layers.data, without_scene=kind == "matted")
    if side == 16 and not kind:
        kind = "sliding" if layers.data.frames > 1 else "streaked"  # such large blocks lose thin lines
    kind = kind or layers["tokenizer.type"]
    return (FOR_BLOCKS_OF_16 if side == 16 else {}) | {
        "tokenizer.type": kind,
        "tokenizer.space_factor": side,
        "tokenizer.latent_channels": channels + 2 * (kind == "sliding"),  # for its shifts
    }


def _fading_views(layers: Layers, entries: Sequence[Entry]) -> int:
    """Views show a thin line at every place within a block, and put off copying."""
    total, data = ENOUGH_CLIPS, layers.data
    if minutes := layers["minutes"]:
        pace = VIEW_PIXELS_PER_MINUTE * (GPU_ENCODES_MORE if layers["preset"] in FOR_GPUS else 1)
        total = min(total, int(float(minutes) * pace / (data.size**2 * data.frames)))
    return min(MOST_FADING_VIEWS, total // _training_clips(entries))


def _training_clips(entries: Sequence[Entry]) -> int:
    return max(sum(entry.split == "train" for entry in entries), 1)


def _finishing_batch_size(data: DataSettings) -> int:
    """Finishing decodes its batch. Larger clips get fewer rows, or its minutes would give too few updates."""
    usual, rows = DataSettings(), TrainSettings().batch_size
    cost = data.size**2 * data.frames / (usual.size**2 * usual.frames)
    return max(FEWEST_FINISHING_ROWS, math.ceil(rows / max(cost, 1) ** 0.5))


def read_stored(path: Path) -> RunConfig:
    with naming_damage(path):
        tree = read_tree(path)
        check_version(tree.get("format_version"), RUN_FORMAT_VERSION, str(path))
        return checked_whole(current_config(tree))


def continued(stored: RunConfig, given: Tree, run: Path, tokenizer_is_final: bool) -> RunConfig:
    """The stored config with a new budget or other hardware. Any other change is refused."""
    if given.get("init") and str(Path(given["init"]).expanduser().absolute()) == stored.init:
        given = {**given, "init": stored.init}  # a folder that is gone by now reads as a Hub id
    if stored.tokenizer.source or stored.init:  # a loaded tokenizer decided these, whatever was given
        given = merge(given, nested({k: v for k, v in leaves(stored.model_dump()) if k in TOKENIZER_FACTS}))
    tree = merge(stored.model_dump(), given)
    config = checked(tree if tokenizer_is_final else with_tokenizer_budget(tree))
    adjustable = ADJUSTABLE | {
        f"{part}.{name}" for part in config.trainings for name in ADJUSTABLE_IN_TRAINING
    }
    if tokenizer_is_final:
        adjustable.remove("tokenizer.train.steps")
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
    return config
