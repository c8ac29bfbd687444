"""The stage that trains the generator on the cached latents, under a flow."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onetake.conditioning.text_reading import MEASURES
from onetake.config.schema import ModelSettings, TrainSettings
from onetake.data.batches import RepeatingBatchPlan, length_bucket, spread_evenly
from onetake.data.buckets import Shape
from onetake.data.randomness import rng_at
from onetake.evaluation.headline import Alarm
from onetake.evaluation.real_clips import RealClips
from onetake.evaluation.report import Curve
from onetake.evaluation.watch import FEWEST_HELD_OUT, WATCH_CURVES, Watch, watch_summary
from onetake.flows.distillation import MIDPOINT_STEPS
from onetake.flows.objectives import FLOWS, LinearFlow, build_flow
from onetake.media import tile
from onetake.media.overlay import overlay
from onetake.models.compiling import Compiled
from onetake.models.generators import Backbone, build_generator
from onetake.models.generators.backbone import find_backbone
from onetake.models.segmenter import Segmenter
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.run.clips import seen_by_initial
from onetake.run.opening import Run
from onetake.run.seen import Seen, SeenClip
from onetake.run.stage import Products, Stage
from onetake.system.progress import say
from onetake.system.storage import atomic_folder
from onetake.training.checkpoints import has_checkpoint
from onetake.training.examples import JUMPING, Examples
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.task import Batch, Replayable
from onetake.training.tuning import carried_columns, transfer_weights

logger = logging.getLogger(__name__)

VALIDATION_ROWS = 64
PREVIEW_CLIPS, WATCHED_BATCHES = 8, 4
FEWEST_UPDATES = 100
JUMP_PERIOD = 5  # a few jumping rows cost almost as much as many, so rare ones share every fifth update
RISES = 3  # so many in a row are a trend, however small


class GeneratorTask:
    name = "generator"
    memory_settings = (
        "Raise train.accumulate or set model.recompute_activations=true, which this run allows, or start "
        "a run with a lower train.batch_size, --size, --frames or model.width."
    )

    def __init__(self, run: Run, products: Products, settings: TrainSettings) -> None:
        assert products.spec is not None
        config, spec, clips = run.config, products.spec, products.latents
        self.config, self.spec, self.tokenizer = config, spec, products.tokenizer
        # Without the watch only the held-out error could choose, which is lowest before clips look best.
        self.settings = settings if products.watch else settings.model_copy(update={"keep": "last"})
        self.examples = Examples(spec, run.latents, config.data.sample_posterior, config.data.fade_views)
        self.devices, self.destination = run.devices, run.folder / "model"
        self.segmenter = products.segmenter
        self.flow, self.watch = build_flow(spec.flow), products.watch
        # Where finishing distils the single step, it is the path that must be good.
        distils = config.finishing.time_share and config.finishing.distil_share
        self.sampling_steps = 2 * MIDPOINT_STEPS if distils else None
        self.jump_period = JUMP_PERIOD if distils and spec.flow.instant_share > 1 - 1 / JUMP_PERIOD else 1
        # A finished model stays in place until finishing has a new one.
        self.publishes = not (config.finishing.time_share and has_checkpoint(run.folder, "finishing"))
        self.compiled: Compiled | None = None
        if config.compile and run.devices.count > 1:
            logger.warning("torch.compile serves one process only, so the work goes on without it.")
        self.clips = [clip for clip in clips if clip.split == "train"]
        plain = not (config.compile or config.model.recompute_activations or config.model.conditions)
        self.may_replay = plain and find_backbone(config.model).REPLAYABLE
        self.held_out = spread_evenly([clip for clip in clips if clip.split == "val"], VALIDATION_ROWS)
        for clip in self.clips:  # a label that the run cannot take is refused now, and not hours in
            spec.labels.encode(clip.labels)
        self.shapes = [Shape(length_bucket(clip.frames, spec.window), *clip.cells) for clip in self.clips]
        self.plan = RepeatingBatchPlan(self.shapes, self.settings.batch_size, config.seed)

    def rows(self, step: int) -> int:
        return len(self.plan.batch(step))

    def load(self, step: int, rows: range) -> Batch:
        members = self.plan.batch(step)
        position = (self.config.seed, self.name, step)
        batch = self.examples.load([(self.clips[members[row]], rng_at(*position, row)) for row in rows])
        choice = batch["uniforms"][:, self.flow.JUMP_UNIFORM]
        choice.add_(step % self.jump_period).div_(self.jump_period)  # still uniform, over the updates
        return batch

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        data, draws = self.examples.on_device(batch, self.flow, self.devices.device)
        if learner.sharded and not len(draws.jumping):
            # Each pass gathers shards, so all processes make the same passes. At h = 0 this one adds 0.
            draws = replace(draws, jumping=draws.jumping.new_zeros(1))
        if self.config.compile and self.devices.count == 1:
            self.compiled = self.compiled or Compiled(learner.module)
        # A compiled graph drops tangents, and shards need the same passes in every process.
        joint = None if self.compiled or learner.sharded else learner.module.joint_pass(learner.wrapped)
        loss = self.flow.loss(self.compiled or learner.wrapped, data, draws, learner.module, joint)
        return {"objective": loss.total, "loss": loss.error}

    def replayable(self, batch: Batch, progress: float) -> Replayable | None:
        if not self.may_replay:
            return None
        return Replayable(batch | {JUMPING: self.flow.jumping_rows(batch["uniforms"])}, {}, None)

    @torch.no_grad()
    def validate(self, network: nn.Module) -> dict[str, float]:
        """The instantaneous velocity's error on fixed draws. MeanFlow's own target moves with the network."""
        if not self.held_out:
            return {}
        flow, errors = LinearFlow(self.spec.flow), []
        repeats = max(1, min(VALIDATION_ROWS, 4 * self.settings.batch_size) // len(self.held_out))
        rows = sorted(enumerate(self.held_out * repeats), key=lambda row: row[1].cells)
        most = max(1, self.settings.batch_size // (self.devices.count * self.settings.accumulate))
        for _, group in groupby(rows, key=lambda row: (row[1].cells, row[0] // most)):
            batch = self.examples.load(
                [(clip, rng_at(self.config.seed, "validation", i)) for i, clip in group]
            )
            with self.devices.autocast():
                errors.append(
                    flow.loss(
                        self._generator(network), *self.examples.on_device(batch, flow, self.devices.device)
                    ).error
                )
        watched = self.watch(self._pipeline(network), self.sampling_steps) if self.watch else {}
        return {"val_loss": torch.cat(errors).mean().item(), **watched}

    def preview(self, network: nn.Module) -> tuple[np.ndarray, float | None] | None:
        if self.tokenizer is None:
            return None
        made = self._pipeline(network, self.segmenter)(
            PREVIEW_CLIPS, seed=self.config.seed, steps=self.sampling_steps
        )
        assert made.frames is not None
        overlaid = [] if made.masks is None else list(overlay(made.frames, made.masks))
        return tile([*made.frames, *overlaid], PREVIEW_CLIPS // 2), self.spec.fps

    def publish(self, network: nn.Module) -> None:
        if self.publishes:
            pipe = VideoPipeline(self._generator(network), self.tokenizer, self.spec, self.segmenter)
            with atomic_folder(self.destination) as partial:
                pipe.write(partial)

    def _pipeline(self, network: nn.Module, segmenter: Segmenter | None = None) -> VideoPipeline:
        return VideoPipeline(
            self._generator(network), self.tokenizer, self.spec.without_observed(), segmenter
        )

    def _generator(self, trained: Any) -> Backbone:
        return trained


def untrained_generator(settings: ModelSettings, spec: ModelSpec) -> Backbone:
    network = build_generator(settings, spec.flow, spec.input_shape)
    if spec.mask_channels:
        network.add_mask_input(spec.mask_channels)
    spec.builder.check_taken_by(network)
    columns = list(spec.builder.label_columns)
    for chosen in (spec.clusters, spec.phases):
        if chosen and network.LABELS:  # unlike a label's categories, these must differ from the start
            network.condition.randomise(columns.index(chosen.COLUMN))
    if spec.text and network.LABELS:  # from zero, a short run would hardly begin to follow them
        network.condition.randomise(columns.index(spec.text.COLUMN), MEASURES)
    return network


def fit_generator(run: Run, products: Products) -> None:
    config = run.config
    products.watch = _watch(run, products, run.devices.on_first(lambda: _note_seen(run, products)))
    task = GeneratorTask(run, products, config.train)
    spec, columns = task.spec, list(task.spec.builder.label_columns)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        network = untrained_generator(config.model, spec)
        if not has_checkpoint(run.folder, task.name) and (initial := run.initial()):
            moved = transfer_weights(initial.generator, network, carried_columns(initial.spec, spec), columns)
            say(f"Generator from {config.init}. {moved}")
        learner = Learner(network, config.train, run.devices, sharded=config.parallel == "fsdp")
    learning = sum(weight.numel() for weight in learner.weights.values())
    say(f"Training {learning:,} parameters of the generator.")
    loop = Loop(task, learner, run.budget(config.train.steps, 1 - config.finishing.time_share), run)
    products.pipe = VideoPipeline(
        loop.train().to(run.devices.device), task.tokenizer, spec, products.segmenter
    )
    products.updates = loop.position.step
    if config.minutes and products.updates < FEWEST_UPDATES:  # reading and encoding can leave almost no time
        logger.warning(
            "The budget ended at the generator's update %d, which is too early for good clips. "
            "Run the same command with more --minutes to continue.",
            products.updates,
        )


def _note_seen(run: Run, products: Products) -> Seen:
    """Before the first update on these clips, so that no kill leaves weights that have seen more."""
    seen = Seen.read(run.folder) if has_checkpoint(run.folder, GeneratorTask.name) else None
    seen = seen or seen_by_initial(run.config.init, run.initial())
    keys = {clip.entry.name: clip.key for clip in products.clips}
    training = [clip for clip in products.latents if clip.split == "train"]
    seen = seen.with_clips([SeenClip(name=c.name, digest=c.digest, key=keys.get(c.name)) for c in training])
    seen.write(run.folder)
    return seen


def _watch(run: Run, products: Products, seen: Seen) -> Watch | None:
    config = run.config
    if not products.clips or config.train.keep == "last":
        return None
    real = seen.applied_to(RealClips(products.clips, run.frames, config.data))
    if (held_out := len(real.split("val"))) >= FEWEST_HELD_OUT:
        return Watch(real, WATCHED_BATCHES * config.train.batch_size, config.seed)
    if run.devices.is_first:
        logger.warning(
            "Too few clips to guard against copies: that takes %d held-out ones, and there are %d. The last "
            "weights are kept, and may copy the %d training clips. `onetake evaluate` looks for copies.",
            *(FEWEST_HELD_OUT, held_out, len(real.split("train"))),
        )
    return None


def _plan(run: Run) -> str:
    config = run.config
    conditions = ", ".join([*config.data.condition, *config.model.conditions]) or "none"
    return f"{config.model.type}, {FLOWS[config.flow.type].TITLE}; conditions: {conditions}"


def _summary(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    errors = [row["val_loss"] for row in rows]
    sentences = [f"Its held-out error went from {errors[0]:.3g} to {errors[-1]:.3g}."]
    lowest = errors.index(min(errors))
    has_kept_rising = len(errors) > RISES and all(a < b for a, b in pairwise(errors[-RISES - 1 :]))
    if errors[-1] > 1.1 * errors[lowest] or has_kept_rising:
        sentences.append(
            Alarm(
                f"The generator's error on held-out clips was lowest at step {rows[lowest]['step']:,} "
                f"({errors[lowest]:.3g}) and has risen since, so from there on it was memorising its "
                "training clips. More time will not help, and more clips will. Before you share samples, "
                "look for copies with `onetake evaluate`, and try `--checkpoint generator/best` or a "
                "shorter run."
            )
        )
    return sentences + watch_summary(rows)


GENERATOR = Stage(
    GeneratorTask.name,
    fit_generator,
    _plan,
    [
        Curve(
            "squared error",
            {"loss": "training", "val_loss": "held out"},
            "log",
            "How well the generator finds the way from noise to a clip. The lines measure different tasks, "
            "so compare their trends and not their heights. A held-out line that rises shows memorising.",
        ),
        *WATCH_CURVES,
    ],
    _summary,
)
