"""The stage that caches the latents, and describes the model that will learn them."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from onetake.conditioning.condition import find_condition
from onetake.conditioning.labels import LabelSchema
from onetake.conditioning.observed import ObservedFrames
from onetake.data.caches.latents import LatentClip, plan_latents
from onetake.data.windows import WindowedClip, playback_rate, typical_pixel_size
from onetake.data.wording import cached_or_made
from onetake.echolvfm.imported import inherited_labels
from onetake.echolvfm.latents import LatentFolder, read_statistics
from onetake.errors import ConfigError, RunError
from onetake.models.generators.backbone import find_backbone
from onetake.models.tokenizers.base import LatentGrid, Tokenizer
from onetake.pipeline import ModelSpec
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say

logger = logging.getLogger(__name__)

ENOUGH_CLIPS, ENOUGH_SHARE = 100, 0.1  # either makes a length a usual one


def prepare_latents(run: Run, products: Products) -> None:
    tokenizer = products.tokenizer and products.tokenizer.to(run.devices.device)
    if isinstance(run.data, LatentFolder):
        clips, grid = run.data.clips, LatentGrid(run.data.channels, run.data.channels, 1, 1)
        if tokenizer:
            tokenizer.check_fit(grid.latent_channels, grid.time_factor)
    else:
        assert tokenizer is not None
        _notice_tokenizer(run, tokenizer)
        clips, grid = _encode_clips(run, products.clips, tokenizer), tokenizer.grid
    spec = _describe_model(run, clips, grid, tokenizer, products.clips)
    if spec.clusters:
        clusters = spec.clusters.model_copy(update={"assigned": run.record.clusters})
        spec = spec.model_copy(update={"clusters": clusters})
    run.record.spec = spec
    run.save_record()
    products.latents, products.spec = clips, run.record.spec


def _notice_tokenizer(run: Run, tokenizer: Tokenizer) -> None:
    """Refuse another encoder than the run began with: the generator has learned that one's latents."""
    record, name = run.record, run.config.tokenizer.source or run.folder / "tokenizer"
    encoder, whole = tokenizer.digest(with_decoder=False), tokenizer.digest(with_decoder=True)
    if record.encoder not in (None, encoder):
        raise RunError(
            f"The tokenizer {name} changed since this run began. Restore it, or give another --out."
        )
    if record.tokenizer not in (None, whole):
        logger.warning(
            "The decoder of the tokenizer %s changed since this run began. The new one is used.", name
        )
    record.encoder, record.tokenizer = encoder, whole


def _encode_clips(run: Run, clips: Sequence[WindowedClip], tokenizer: Tokenizer) -> list[LatentClip]:
    devices = run.devices
    planned = plan_latents(clips, tokenizer, run.config.data)
    own = list(zip(clips, planned, strict=True))[devices.rank :: devices.count]
    encoded = run.latents.fill(own, run.frames, tokenizer, run.config.data)
    total = sum(len(clip.keys) for clip in planned)
    also = " and their augmentations" * bool(run.config.data.views)
    say(cached_or_made("Encoded", devices.total(encoded), total, f"clips{also}"))
    return planned


def _describe_model(
    run: Run,
    clips: Sequence[LatentClip],
    grid: LatentGrid,
    tokenizer: Tokenizer | None,
    videos: Sequence[WindowedClip],
) -> ModelSpec:
    """From the training split alone. The scales of labels and latents never change once they are set."""
    config, clips = run.config, [clip for clip in clips if clip.split == "train"]
    shapes: dict[str, Any] = {
        "cells": [cells for cells, _ in Counter(clip.cells for clip in clips).most_common()],
        "lengths": _usual_lengths([clip.frames for clip in clips], grid),
    }
    if run.record.spec:
        return run.record.spec.model_copy(update=shapes)
    mean, std = run.devices.on_first(lambda: _latent_scales(run, clips, grid, tokenizer))
    initial = run.initial()
    earlier = inherited_labels(initial, config.data.condition) if initial else None
    spec = ModelSpec(
        flow=config.flow,
        observe=ObservedFrames(**config.observe.model_dump()),
        further={name: find_condition(name).fit(config, clips) for name in config.model.conditions},
        labels=_labels(run, clips, earlier),
        latent_channels=grid.latent_channels,
        time_factor=grid.time_factor,
        latent_mean=list(mean),
        latent_std=list(std),
        fps=playback_rate(config.data, videos) if videos else None,
        crop=config.data.crop,
        auto_crop=config.data.auto_crop,
        burned_in_text=config.data.burned_in_text if videos else "unchecked",
        pixel_size=typical_pixel_size(videos, config.data),
        **shapes,
    )
    inherited = {}
    if initial and initial.spec.latent_mean == spec.latent_mean:  # its generator has learned them scaled so
        inherited = {name: getattr(initial.spec, name) for name in ("scene", "whitening", "gaussian_shape")}
    shape = inherited.get("gaussian_shape") or (grid.latent_frames(spec.window), *spec.cells[0])
    has_gaussian = find_backbone(config.model).HAS_GAUSSIAN
    return spec.model_copy(update=inherited | {"gaussian_shape": shape if has_gaussian else None})


def _usual_lengths(lengths: Sequence[int], grid: LatentGrid) -> list[int]:
    """Those at which to sample. At a length that few clips have, a generator gives back those clips."""
    counts, enough = Counter(map(grid.latent_frames, lengths)), min(ENOUGH_CLIPS, ENOUGH_SHARE * len(lengths))
    return sorted({each for each in lengths if counts[grid.latent_frames(each)] >= enough} | {max(lengths)})


def _labels(run: Run, clips: Sequence[LatentClip], earlier: LabelSchema | None) -> LabelSchema:
    data = run.config.data
    schema = LabelSchema.of_columns(data.condition, [clip.labels for clip in clips], earlier)
    if data.group and schema.find(data.group):
        schema = schema.with_private([data.group])
    for name in schema.private_names:
        logger.warning(
            "The condition '%s' is the group, or nearly unique to each clip. The model will learn to copy "
            "the clips of each value. What is handed on leaves the values out.",
            name,
        )
    return schema.pooled([clip.labels for clip in clips], [clip.group for clip in clips])


def _latent_scales(
    run: Run, clips: Sequence[LatentClip], grid: LatentGrid, tokenizer: Tokenizer | None
) -> tuple[Sequence[float], Sequence[float]]:
    data, initial = run.config.data, run.initial()
    if initial and initial.spec.decodable and initial.spec.latent_channels == grid.latent_channels:
        digests = {each.digest(with_decoder=False) for each in (tokenizer, initial.tokenizer) if each}
        if len(digests) <= 1:  # the same latents, so the initial weights keep their meaning
            return initial.spec.latent_mean, initial.spec.latent_std
    mean: Tensor = torch.zeros(grid.latent_channels)
    std: Tensor = torch.ones(grid.latent_channels)
    if data.standardise != "off":
        mean, std = (
            read_statistics(Path(data.latent_stats)) if data.latent_stats else run.latents.statistics(clips)
        )
    if len(mean) != grid.latent_channels:
        raise ConfigError(f"{data.latent_stats} is for {len(mean)} channels, not {grid.latent_channels}.")
    if data.standardise == "jointly":
        std = std.square().mean().sqrt().expand_as(std)
    return mean.tolist(), (std / data.latent_scale).tolist()


LATENTS = Stage("latents", prepare_latents)
