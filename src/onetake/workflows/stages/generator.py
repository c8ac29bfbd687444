"""The stage that trains the generator on the cached latents, under a flow."""

import copy
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onetake.conditioning.text_projection import MEASURES
from onetake.config.schema import ModelSettings
from onetake.data.batches import RepeatingBatchPlan, length_bucket, spread_evenly
from onetake.data.buckets import Shape
from onetake.data.labels.splits import FEWEST_HELD_OUT
from onetake.data.randomness import rng_at
from onetake.evaluation.copies.validator import COPY_CURVES, SampleValidator, copy_summary
from onetake.evaluation.real_clips import RealClips
from onetake.evaluation.report import Curve
from onetake.flows.objectives import FLOWS, FlowMatching, build_flow
from onetake.media import tile
from onetake.media.overlay import overlay
from onetake.models.compiling import Compiled
from onetake.models.generators import Backbone, build_generator
from onetake.models.generators.backbone import find_backbone
from onetake.models.segmenter import Segmenter
from onetake.models.weights import weights_digest
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.pipeline.folder import load_network
from onetake.run.folder.checkpoint import load_checkpoint
from onetake.run.folder.seen import Seen
from onetake.run.folder.updates import seen_after_update
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say
from onetake.system.storage import atomic_folder, surviving_folder
from onetake.training.checkpoints import has_checkpoint
from onetake.training.examples import INTERVAL_ROWS, Examples
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.task import Batch, Replayable
from onetake.training.tuning import carried_columns, transfer_weights
from onetake.workflows.stages.gaussian import fit_mask_regression

logger = logging.getLogger(__name__)

VALIDATION_ROWS = 64
PREVIEW_CLIPS, WATCHED_BATCHES = 8, 4
FEWEST_UPDATES = 100
PLAIN_EPOCHS = 50  # after so many passes over the clips, half of the rows may be augmented copies
JUMPS_FROM = 0.4  # of the budget


class GeneratorTask:
    name = "generator"
    memory_settings = (
        "Raise train.accumulate or set model.recompute_activations=true, which this run allows, or start "
        "a run with a lower train.batch_size, --size, --frames or model.width."
    )

    def __init__(self, run: Run, products: Products, validator: SampleValidator | None) -> None:
        assert products.spec is not None
        config, spec, clips = run.config, products.spec, products.latents
        self.config, self.spec, self.tokenizer = config, spec, products.tokenizer
        # Without the validator only the held-out error could choose, which is lowest before clips look best.
        self.settings = config.train if validator else config.train.model_copy(update={"keep": "last"})
        self.examples = Examples(spec, run.latents, config.data.sample_posterior, bool(products.sketcher))
        self.run, self.devices = run, run.devices
        self.segmenter, self.sketcher = products.segmenter, products.sketcher
        self.flow, self.validator = build_flow(spec.flow), validator
        # Such a jump takes three more passes, which serve many rows as fast as a few.
        self.jump_period = 2 if spec.flow.tangent == "predicted" and spec.flow.instant_share >= 0.75 else 1
        self.has_jumped = False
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
        chosen = [(self.clips[members[row]], rng_at(*position, row)) for row in rows]
        epochs = step * self.settings.batch_size / len(self.clips)
        turn = (step % self.jump_period, self.jump_period)
        return self.examples.load(chosen, turn, epochs / (epochs + PLAIN_EPOCHS))

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        batch = self._scheduled(batch, progress)
        data, draws = self.examples.on_device(batch, self.flow, learner.module, self.devices.device)
        if learner.sharded and not len(draws.interval_rows):
            # Each pass gathers shards, so all processes make the same passes. At h = 0 this one adds 0.
            draws = replace(draws, interval_rows=draws.interval_rows.new_zeros(1))
        if self.config.compile and self.devices.count == 1:
            self.compiled = self.compiled or Compiled(learner.module)
        # A compiled graph drops tangents, and shards need the same passes in every process.
        joint = None if self.compiled or learner.sharded else learner.module.joint_pass(learner.wrapped)
        loss = self.flow.loss(self.compiled or learner.wrapped, data, draws, learner.module, joint)
        return {"objective": loss.total, "loss": loss.error}

    def _scheduled(self, batch: Batch, progress: float) -> Batch:
        """No row jumps at first: the flow is learned much faster alone, and jumps only follow it."""
        self.has_jumped = self.jump_period == 1 or progress >= JUMPS_FROM
        if self.has_jumped or INTERVAL_ROWS in batch:
            return batch
        return batch | {"uniforms": batch["uniforms"].index_fill(1, torch.tensor(self.flow.JUMP_COLUMN), 0)}

    def replayable(self, batch: Batch, progress: float) -> Replayable | None:
        if not self.may_replay:
            return None
        batch = self._scheduled(batch, progress)
        return Replayable(batch | {INTERVAL_ROWS: self.flow.interval_rows(batch["uniforms"])}, {}, None)

    @torch.no_grad()
    def validate(self, network: Any) -> dict[str, float]:
        """The instantaneous velocity's error on fixed draws. MeanFlow's own target moves with the network."""
        if not self.held_out:
            return {}
        flow, errors = FlowMatching(self.spec.flow), []
        repeats = max(1, min(VALIDATION_ROWS, 4 * self.settings.batch_size) // len(self.held_out))
        rows = sorted(enumerate(self.held_out * repeats), key=lambda row: row[1].cells)
        most = max(1, self.settings.batch_size // (self.devices.count * self.settings.accumulate))
        for _, group in groupby(rows, key=lambda row: (row[1].cells, row[0] // most)):
            batch = self.examples.load(
                [(clip, rng_at(self.config.seed, "validation", i)) for i, clip in group]
            )
            with self.devices.autocast():
                given = self.examples.on_device(batch, flow, network, self.devices.device)
                errors.append(flow.loss(network, *given).error)
        watched = {}
        if not self.has_jumped:  # these weights cannot make a clip in one step, however low their error
            watched = {"val_score": math.inf}
        elif self.validator:
            watched = self.validator(self.pipeline(network, self.spec.without_observed()))
        return {"val_loss": torch.cat(errors).mean().item(), **watched}

    def preview(self, network: nn.Module) -> tuple[np.ndarray, float | None] | None:
        pipe = self.pipeline(network, self.spec.without_observed(), self.segmenter)
        return preview_of(pipe, self.config.seed) if self.tokenizer else None

    def publish(self, network: nn.Module) -> None:
        if not has_checkpoint(self.run.folder, "finishing"):  # `_keep_finishing` chooses its weights
            publish_model(self.pipeline(network, self.spec, self.segmenter), self.run)

    def pipeline(self, network: Any, spec: ModelSpec, segmenter: Segmenter | None = None) -> VideoPipeline:
        if self.sketcher:
            network.add_sketcher(copy.deepcopy(self.sketcher).to(network.device))
        return VideoPipeline(network, self.tokenizer, spec, segmenter)


def preview_of(pipe: VideoPipeline, seed: int) -> tuple[np.ndarray, float | None]:
    made = pipe(PREVIEW_CLIPS, seed=seed)
    assert made.frames is not None
    overlaid = [] if made.masks is None else list(overlay(made.frames, made.masks))
    return tile([*made.frames, *overlaid], PREVIEW_CLIPS // 2), pipe.spec.fps


def publish_model(pipe: VideoPipeline, run: Run) -> None:
    if not run.keeps_model:  # otherwise `train` replaces it, once every stage has ended
        with atomic_folder(run.folder / "model") as partial:
            pipe.write(partial)


def untrained_generator(settings: ModelSettings, spec: ModelSpec) -> Backbone:
    network = build_generator(settings, spec.flow, spec.input_shape)
    if spec.gaussian_shape:
        network.add_gaussian(spec.gaussian_shape)
    if spec.mask_channels:
        network.add_mask_input(spec.mask_channels)
    spec.builder.check_taken_by(network)
    columns = list(spec.builder.label_columns)
    if spec.text and network.LABELS:  # from zero, a short run would hardly begin to follow them
        network.condition.randomise(columns.index(spec.text.COLUMN), MEASURES)
    return network


def fit_generator(run: Run, products: Products) -> None:
    config = run.config
    validator = _validator(run, products, run.devices.on_first(lambda: seen_after_update(run, products)))
    task = GeneratorTask(run, products, validator)
    spec, columns = task.spec, list(task.spec.builder.label_columns)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        network = untrained_generator(config.model, spec)
        if not has_checkpoint(run.folder, task.name):
            if initial := run.initial():
                carried = carried_columns(initial.spec, spec)
                moved = transfer_weights(initial.generator, network, carried, columns)
                say(f"Generator from {config.init}. {moved}")
            if products.gaussian:
                network.gaussian.load_state_dict(products.gaussian.state_dict())
                if spec.mask_channels:
                    fit_mask_regression(run, products, network)
        learner = Learner(network, config.train, run.devices, sharded=config.parallel == "fsdp")
    loop = Loop(task, learner, run.budget(config.train.steps, 1 - config.detail.time_share), run)
    products.pipe = task.pipeline(loop.train().to(run.devices.device), spec, products.segmenter)
    if has_checkpoint(run.folder, "finishing"):
        _keep_finishing(run, products.pipe)
    updates = loop.position.step
    if config.minutes and updates < FEWEST_UPDATES:  # reading and encoding can leave almost no time
        logger.warning(
            "The budget ended at the generator's update %d, which is too early for good clips. "
            "Run the same command with more --minutes to continue.",
            updates,
        )


def _keep_finishing(run: Run, pipe: VideoPipeline) -> None:
    """In a run of format version 2, the finished weights stay the model until its generator trains on."""
    if weights_digest(pipe.generator.state_dict()) == run.record.finishing_start:
        if (published := surviving_folder(run.folder / "model") / "generator").exists():
            pipe.generator.load_state_dict(load_network(published).state_dict())
        else:
            load_checkpoint(pipe, run.folder, "finishing/last")
    run.devices.on_first(lambda: publish_model(pipe, run))


def _validator(run: Run, products: Products, seen: Seen) -> SampleValidator | None:
    config = run.config
    if not products.clips or config.train.keep == "last":
        return None
    real = seen.applied_to(RealClips(products.clips, run.frames, config.data))
    if (held_out := len(real.split("val"))) >= FEWEST_HELD_OUT:
        return SampleValidator(real, WATCHED_BATCHES * config.train.batch_size, config.seed)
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
    return [f"Its held-out error went from {errors[0]:.3g} to {errors[-1]:.3g}.", *copy_summary(rows)]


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
            "so compare their trends and not their heights. The held-out line may rise while clips improve.",
        ),
        *COPY_CURVES,
    ],
    _summary,
)
