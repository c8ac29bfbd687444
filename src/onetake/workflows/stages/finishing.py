"""The stage that trains the one-step generator on its own decoded clips, until they match the real ones.

It may first distil the generator's path into its one step. The matching is after representation distribution
matching (vita-epfl/RDM and neu-vi/ViRDM). The tokenizer stays as it is: a decoder that learned too would
match the views by drawing a grid.
"""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import mode
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.conditioning.builder import LABELS, VALID
from onetake.conditioning.observed import FirstFrame, pad_in_time
from onetake.conditioning.text_reading import MEASURES, OTHERS
from onetake.data.batches import spread_evenly
from onetake.data.buckets import Shape
from onetake.data.latent_cache import LatentClip
from onetake.data.randomness import rng_at
from onetake.errors import ModelError, RunError
from onetake.evaluation.report import Curve
from onetake.evaluation.watch import WATCH_CURVES, watch_summary
from onetake.flows.batch import Conditions, FlowBatch
from onetake.flows.distillation import Distillation
from onetake.flows.objectives import FlowLoss, LinearFlow
from onetake.flows.samplers import jump
from onetake.flows.straying import straying
from onetake.models.generators import Backbone
from onetake.models.network import Network
from onetake.models.pixels import to_unit_range
from onetake.models.weights import weights_digest
from onetake.pipeline import VideoPipeline
from onetake.run.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.transfers import send
from onetake.training import views
from onetake.training.checkpoints import has_checkpoint, remove_checkpoints
from onetake.training.examples import JUMPING, PREFIX, Examples
from onetake.training.label_reader import LabelReader
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.matching import Matcher
from onetake.training.task import Batch, Replayable
from onetake.workflows.stages.generator import GeneratorTask
from onetake.workflows.stages.guide import distillation_of

logger = logging.getLogger(__name__)

REFERENCE_WINDOWS, FEWEST_REFERENCE_WINDOWS = 768, 32  # in all, and of each shape
READER_CLIPS, READER_NOISE = 384, 0.2
LEAST_STRAYING = 0.01  # below this its loss fades
FIRST_FRAME_SHARE, REST_SHARE = 0.25, 0.25
MOST_DEFAULT_STEPS = 2000
ONE_STEP = "one_step/"  # the prefix in a batch of the rows that are generated in one step
PLACE = "place"  # of each row: its number, the global batch's size, and which kind of shape that has


class InOneCall(Network):
    """A generator whose several passes go through one call, as averaging gradients over devices requires."""

    def __init__(self, generator: Backbone) -> None:
        super().__init__()
        self.generator = copy.deepcopy(generator)
        self.HIDDEN = tuple(f"generator.{part}" for part in generator.HIDDEN)  # type: ignore[misc]

    def forward(self, work: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        return work()


class FinishingTask(GeneratorTask):
    name = "finishing"
    memory_settings = (
        "Raise finishing.train.accumulate, which this run allows, or start a run with a lower "
        "finishing.train.batch_size, or with finishing.time_share=0."
    )

    def __init__(
        self,
        run: Run,
        products: Products,
        distillation: Distillation,
        pretrained: nn.Module | None,
        steps: int | None,
    ) -> None:
        super().__init__(run, products, run.config.finishing.train)
        assert products.pipe is not None and products.tokenizer is not None
        self.start, self.frames, self.publishes = products.pipe.generator, run.frames, True
        self.sampling_steps, self.jump_period, share = None, 1, run.config.finishing.distil_share
        self.matches_from = int(share * steps) / steps if steps else share  # the last update always matches
        self.distillation = distillation
        self.render = products.tokenizer.requires_grad_(False).render
        self.windowed = {clip.entry.name: clip for clip in products.clips}
        flow = self.spec.flow.model_copy(update={"label_dropout": 0})
        plain = self.spec.without_observed().model_copy(update={"flow": flow})
        self.from_noise = Examples(plain, run.latents, sample_posterior=False)
        self.views = views.weight_free_views(run.config.data.channels, run.devices.device)
        if run.config.finishing.shift_weight:
            self.views["shifts"] = views.shifts
        if pretrained:
            self.views["pretrained"] = pretrained.to(run.devices.device)
        if self.segmenter:
            self.views["classes"] = partial(views.classes, self.segmenter.requires_grad_(False))
        self.matcher, self.reader = cache(self._describe_real), cache(self._fit_reader)
        self.kinds = sorted(set(self.shapes))
        self.may_replay &= products.tokenizer.REPLAYABLE
        self.one_step = self.from_noise
        if self.spec.observe.share and run.devices.from_first(self._reads_labels(mode(self.shapes))):
            # A frame does not tell the phase of the motion, so one pass from it moves too little.
            rest = self.spec.observe.rest and self.spec.observe.rest.model_copy(update={"share": REST_SHARE})
            first = FirstFrame(share=FIRST_FRAME_SHARE, rest=rest)
            self.one_step = Examples(plain.model_copy(update={"observe": first}), run.latents, False)

    def load(self, step: int, rows: range) -> Batch:
        members, position = self.plan.batch(step), (self.config.seed, self.name, step, ONE_STEP)
        batch = _load(self.one_step, [(self.clips[members[row]], rng_at(*position, row)) for row in rows])
        kind = self.kinds.index(self.shapes[members[0]])
        place = {PLACE: torch.tensor([(row, len(members), kind) for row in rows])}
        return super().load(step, rows) | place | {ONE_STEP + name: value for name, value in batch.items()}

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        generator = self._generator(learner.module)
        if progress < self.matches_from:
            return learner.wrapped(partial(self._distilling_losses, generator, batch))
        return learner.wrapped(partial(self._matching_losses, generator, batch))

    def replayable(self, batch: Batch, progress: float) -> Replayable | None:
        if not self.may_replay:
            return None
        distils = progress < self.matches_from
        jumping = (self.distillation if distils else self.flow).jumping_rows(batch["uniforms"])
        inputs = {name: each for name, each in batch.items() if name != PLACE}
        # Of the one-step rows' draws only the noise is used.
        inputs |= {JUMPING: jumping, ONE_STEP + JUMPING: jumping[:0]}
        return Replayable(inputs, {PLACE: batch[PLACE]}, distils)

    def _distilling_losses(self, generator: Backbone, batch: Batch) -> dict[str, Tensor]:
        loss = self._flow_loss(self.distillation, generator, batch)
        objective = loss.total
        if count := self.config.finishing.whole_jumps:
            data, draws = self.one_step.on_device(_one_step_rows(batch), self.flow, self.devices.device)
            objective = objective + self.distillation.whole_jumps(generator, data, draws.noise, count)
        return {"objective": objective, "distilled": loss.error}

    def _flow_loss(self, flow: LinearFlow, generator: Backbone, batch: Batch) -> FlowLoss:
        trained = {name: each for name, each in batch.items() if not name.startswith((ONE_STEP, PLACE))}
        return flow.loss(generator, *self.examples.on_device(trained, flow, self.devices.device))

    def _matching_losses(self, generator: Backbone, batch: Batch) -> dict[str, Tensor]:
        settings, device = self.config.finishing, self.devices.device
        own = _one_step_rows(batch)
        data, draws = self.one_step.on_device(own, self.flow, device)
        latents = jump(self.flow.field(generator, data.conditions), draws.noise, 1, 1)
        unfinished = replace(data, x=self._unfinished(draws.noise, data.conditions))
        before, after = (_layout(each, data, settings.anchor_cells) for each in (unfinished.x, latents))
        anchor = (after - before).square().mean(1) / before.square().mean(1).clamp(min=0.1)

        clips, labels, (_, total, kind) = self._decode(latents, own), self._labels(data), batch[PLACE][0]
        shape, gather = self.kinds[kind], partial(self._gather, batch[PLACE][:, 0], int(total))
        matching, distance = self.matcher(shape).losses(clips, labels, gather)
        objective = matching + settings.anchor_weight * anchor
        if self._reads_labels(shape):
            reading = self.reader(shape).losses(views.swing(clips), self._read(data), gather)
            objective = objective + settings.label_weight * reading
            if settings.straying_weight:
                noise, uniforms = _unrelated(draws.noise), send(own["uniforms"][:, 1], device)
                strayed = straying(self.flow, self.start, latents, unfinished, noise, uniforms)
                typical = gather(strayed[:, None])[0].mean() + LEAST_STRAYING
                objective = objective + settings.straying_weight * strayed / typical
        if settings.flow_weight:  # not the distilling loss, which would hold the clips as still as they were
            objective = objective + settings.flow_weight * self._flow_loss(self.flow, generator, batch).total
        return {"objective": objective, "loss": distance.expand_as(anchor), "anchor": anchor}

    @torch.no_grad()
    def _unfinished(self, noise: Tensor, conditions: Conditions) -> Tensor:
        if not self.config.finishing.distil_share:
            return jump(self.flow.field(self.start, conditions), noise, 1, 1)
        whole = noise.new_ones(len(noise))
        return noise - self.distillation.mean_velocity(noise, whole, whole, conditions)

    def _reads_labels(self, shape: Shape) -> bool:
        is_wanted = self.config.finishing.label_weight and (self.spec.labels.names or self.spec.text)
        return bool(is_wanted and self.reader(shape).readers)

    def _labels(self, data: FlowBatch) -> Tensor:
        return data.conditions[LABELS][:, : len(self.spec.labels.names)]  # without cluster and phase

    def _read(self, data: FlowBatch) -> Tensor:
        """What must stay readable: the labels, and the measures that a text tells."""
        told = [data.conditions[LABELS][:, -MEASURES - OTHERS : -OTHERS]] if self.spec.text else []
        return torch.cat([self._labels(data), *told], dim=1)

    def _decode(self, latents: Tensor, batch: Batch) -> views.Clips:
        """Whitening depends on a clip's mean over time, so padding is set to that mean."""
        if (valid := batch.get(PREFIX + VALID)) is not None:
            valid = send(valid, latents.device)[:, None, :, None, None]
            mean = latents.where(valid, 0).sum(2, keepdim=True) / valid.sum(2, keepdim=True)
            latents = latents.where(valid, mean)
        video = self.render(self.spec.restore(latents), send(batch["noise"], latents.device)).clamp(-1, 1)
        return views.Clips.of(video, batch["lengths"], batch["uniforms"][:, 0])

    def _gather(self, rows: Tensor, total: int, values: Tensor) -> tuple[Tensor, Tensor]:
        """See `Gather`. Each device fills its `rows` of a table, and a last column counts who did."""
        if self.devices.count == 1:  # a selection by `held` would wait for the device
            return values.detach(), torch.arange(len(values), device=values.device)
        rows, table = send(rows, values.device), values.new_zeros(total, values.shape[1] + 1)
        table[rows] = F.pad(values.detach(), (0, 1), value=1)
        table = self.devices.sum(table)
        held = table[:, -1] > 0
        return table[held, :-1] / table[held, -1:], (held.cumsum(0) - 1)[rows]

    def _describe_real(self, shape: Shape) -> Matcher:
        """From random windows of the training clips of one shape."""
        clips, device = self._of_shape(shape), self.devices.device
        share = REFERENCE_WINDOWS * len(clips) // len(self.clips)
        count = max(FEWEST_REFERENCE_WINDOWS, min(share, 4 * len(clips)))
        clips = spread_evenly(clips * -(-count // len(clips)), count)
        rng, schema = rng_at(self.config.seed, self.name, "reference"), self.spec.labels

        def real(some: Sequence[LatentClip]) -> views.Clips:
            windows = (self.frames.window(self.windowed[c.name], int(rng.integers(c.windows))) for c in some)
            video = to_unit_range(torch.stack([pad_in_time(each, shape.frames) for each in windows]))
            lengths = torch.tensor([clip.frames for clip in some])
            return views.Clips.of(video.to(device), lengths, torch.from_numpy(rng.random(len(some))))

        return Matcher(
            {
                name: view
                for name, view in self.views.items()
                if name not in views.OF_TIME or shape.frames > 1
            },
            map(real, self._in_batches(clips)),
            torch.tensor([schema.encode(clip.labels) for clip in clips], device=device).float(),
            schema.category_counts,
            {"shifts": self.config.finishing.shift_weight},
        )

    @torch.no_grad()
    def _fit_reader(self, shape: Shape) -> LabelReader:
        """On reconstructions, or the generator would have to make up for what the tokenizer changes.

        Their latents are a little off, as generated ones are, which rules out the cues that this upsets.
        """
        rng, features, labels = rng_at(self.config.seed, self.name, "reader"), [], []
        for some in self._in_batches(spread_evenly(self._of_shape(shape), READER_CLIPS)):
            batch = _load(self.from_noise, [(clip, rng) for clip in some])
            data, draws = self.from_noise.on_device(batch, self.flow, self.devices.device)
            features.append(views.swing(self._decode(data.x + READER_NOISE * _unrelated(draws.noise), batch)))
            labels.append(self._read(data))
        measures = MEASURES * bool(self.spec.text)
        categories = self.spec.labels.category_counts + [0] * measures
        return LabelReader(torch.cat(features), torch.cat(labels), categories, exact=measures)

    def _of_shape(self, shape: Shape) -> list[LatentClip]:
        return [clip for clip, each in zip(self.clips, self.shapes, strict=True) if each == shape]

    def _in_batches(self, clips: Sequence[LatentClip]) -> Iterator[Sequence[LatentClip]]:
        size = self.settings.batch_size
        return (clips[start : start + size] for start in range(0, len(clips), size))

    def _generator(self, trained: Any) -> Backbone:
        return trained.generator


def _load(examples: Examples, rows: Sequence[tuple[LatentClip, np.random.Generator]]) -> Batch:
    return examples.load(rows) | {"lengths": torch.tensor([clip.frames for clip, _ in rows])}


def _one_step_rows(batch: Batch) -> Batch:
    return {name.removeprefix(ONE_STEP): each for name, each in batch.items() if name.startswith(ONE_STEP)}


def _unrelated(noise: Tensor) -> Tensor:
    """Mirrored in channels and space, so that each number meets another draw than its own."""
    return noise.flip(1, 3, 4)


def _layout(latents: Tensor, data: FlowBatch, cells: int) -> Tensor:
    """(B, numbers): the mean over the valid frames, and over squares of `cells` a side."""
    valid = data.conditions.get(VALID, torch.ones_like(latents[:, 0, :, 0, 0]))
    valid = valid.float()[:, None, :, None, None]
    return F.avg_pool2d((latents * valid).sum(2) / valid.sum(2), cells, ceil_mode=True).flatten(1)


def finish(run: Run, products: Products) -> None:
    config, record, pipe = run.config, run.record, products.pipe
    assert pipe is not None
    if not config.finishing.time_share:
        return
    start = weights_digest(pipe.generator.state_dict())
    if record.finishing_start != start:  # the generator has trained on, so what was finished is outdated
        outdated = run.folder / "checkpoints" / FinishingTask.name
        run.devices.on_first(lambda: remove_checkpoints(outdated))
    has_begun = has_checkpoint(run.folder, FinishingTask.name)  # if so, it goes on with the views it had
    name = record.finishing_network if has_begun else config.finishing.network
    pretrained = _pretrained_view(run, name, has_begun) if name else None
    record.finishing_start, record.finishing_network = start, name if pretrained else None
    run.save_record()

    steps = config.finishing.train.steps
    if not (steps or config.minutes):
        steps = min(-(-(config.train.steps or 1) // 10), MOST_DEFAULT_STEPS)
    task = FinishingTask(run, products, distillation_of(run, products), pretrained, steps)
    learner = Learner(InOneCall(pipe.generator), config.finishing.train, run.devices, sharded=False)
    finished = Loop(task, learner, run.budget(steps), run).train().to(run.devices.device)
    products.pipe = VideoPipeline(finished.generator, pipe.tokenizer, pipe.spec, pipe.segmenter)


def _pretrained_view(run: Run, name: str, is_needed: bool) -> nn.Module | None:
    try:
        view, problem = views.PretrainedView(name), "Another process cannot load it."
    except ModelError as error:
        view, problem = None, str(error)
    if run.devices.all_agree(view is not None):
        return view
    if is_needed:
        raise RunError(f"Finishing began with the network {name}, and needs it to go on. {problem}")
    logger.warning("%s Finishing goes on with its weight-free views alone.", problem)
    return None


def _plan(run: Run) -> str:
    settings = run.config.finishing
    if not settings.time_share:
        return "off"
    return f"weight-free views and {settings.network}" if settings.network else "weight-free views only"


FINISHING = Stage(
    FinishingTask.name,
    finish,
    _plan,
    [
        Curve(
            "distance to the training clips",
            {"loss": "training"},
            caption="What this stage lowers. It should fall, and then level off.",
        ),
        *WATCH_CURVES,
    ],
    watch_summary,
)
