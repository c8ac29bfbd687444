"""The stages from a tokenizer to a model: cache the latents, describe them, train the generator."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from onetake.data.clusters import Clusters, assign_clusters
from onetake.data.conditions import Schema
from onetake.data.latent_cache import LatentClip, plan_latents
from onetake.data.observation import observed_channels
from onetake.data.windows import WindowedClip
from onetake.echolvfm.latents import read_statistics
from onetake.errors import ConfigError
from onetake.models.generators import build_generator
from onetake.models.tokenizer import LatentGrid, Tokenizer
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.progress import say
from onetake.training.budget import Budget
from onetake.training.generator_task import GeneratorTask
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.tuning import transfer_weights
from onetake.workflows.opening import Run


def encode_clips(run: Run, clips: Sequence[WindowedClip], tokenizer: Tokenizer) -> list[LatentClip]:
    devices = run.devices
    planned = plan_latents(clips, tokenizer, run.config.data)
    own = list(zip(clips, planned, strict=True))[devices.rank :: devices.count]
    encoded = run.latents.fill(own, run.frames, tokenizer.to(devices.device), run.config.data)
    say(f"Encoded {devices.total(encoded):,} of {sum(len(clip.keys) for clip in planned):,} clips.")
    return planned


def describe_model(
    run: Run, clips: Sequence[LatentClip], grid: LatentGrid, tokenizer: Tokenizer | None, fps: float | None
) -> ModelSpec:
    """From the training split alone. The scales of labels and latents never change once they are set."""
    config, clips = run.config, [clip for clip in clips if clip.split == "train"]
    shapes: dict[str, Any] = {
        "cells": [cells for cells, _ in Counter(clip.cells for clip in clips).most_common()],
        "lengths": sorted({clip.frames for clip in clips}),
    }
    if run.record.spec:
        return run.record.spec.model_copy(update=shapes)
    mean, std = run.devices.on_first(lambda: _latent_scales(run, clips, grid, tokenizer))
    earlier = run.initial.spec.labels if run.initial else None
    if earlier and config.model.unet and config.model.unet.echolvfm and len(config.data.condition) == 1:
        # Its one input is the ejection fraction over 100, whatever the table calls it.
        renamed = earlier.conditions[0].model_copy(update={"name": config.data.condition[0]})
        earlier = Schema(conditions=[renamed])
    return ModelSpec(
        flow=config.flow,
        observe=config.observe,
        labels=Schema.fit(config.data.condition, [clip.labels for clip in clips], earlier),
        latent_channels=grid.latent_channels,
        time_factor=grid.time_factor,
        latent_mean=list(mean),
        latent_std=list(std),
        fps=fps,
        crop=config.data.crop,
        **shapes,
    )


def _latent_scales(
    run: Run, clips: Sequence[LatentClip], grid: LatentGrid, tokenizer: Tokenizer | None
) -> tuple[Sequence[float], Sequence[float]]:
    data, initial = run.config.data, run.initial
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


def cluster_clips(run: Run, clips: Sequence[LatentClip], spec: ModelSpec) -> ModelSpec:
    """A model that is always shown a frame would never be told a cluster."""
    most, record = run.config.model.clusters, run.record
    if not most or spec.observe.share == 1:
        return spec
    record.clusters = run.devices.on_first(
        lambda: assign_clusters(clips, run.latents, spec.labels, most, record.clusters)
    )
    training = [clip for clip in clips if clip.split == "train"]
    return spec.model_copy(
        update={"clusters": Clusters.describe(most, training, record.clusters, spec.labels)}
    )


def fit_generator(
    run: Run, clips: Sequence[LatentClip], spec: ModelSpec, tokenizer: Tokenizer | None, budget: Budget
) -> VideoPipeline:
    config = run.config
    task = GeneratorTask(run, spec, tokenizer, clips, run.latents, run.record.clusters)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        inputs = (spec.latent_channels, observed_channels(spec.grid), list(spec.columns.values()))
        grain = config.model.grain and config.flow.output == "clean"
        network = build_generator(config.model.model_copy(update={"grain": grain}), *inputs)
        if spec.clusters:  # unlike a label's zeros, so that clusters are told apart from the first step
            torch.nn.init.normal_(network.condition.labels[-1].table)
        if run.initial:
            columns = (list(run.initial.spec.columns), list(spec.columns))
            say(f"Generator from {config.init}. {transfer_weights(run.initial.generator, network, *columns)}")
        learner = Learner(network, config.train, run.devices, sharded=config.parallel == "fsdp")
    learning = sum(weight.numel() for weight in learner.weights.values())
    say(f"Training {learning:,} parameters of the generator.")
    return VideoPipeline(Loop(task, learner, budget, run).train().to(run.devices.device), tokenizer, spec)
