"""Training the generator: cached latents, their labels and some of their frames, under a flow."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.data.batches import FilledPlan, evenly, length_bucket
from onetake.data.buckets import Shape
from onetake.data.latent_cache import LatentCache, LatentClip
from onetake.data.observation import draw_observed, known_latents, observation
from onetake.data.randomness import normal, rng_at
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.objectives import LinearFlow, build_flow
from onetake.media import tile
from onetake.models.compiling import Compiled
from onetake.models.generators import joint_form
from onetake.models.tokenizer import Tokenizer
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.storage import atomic_folder
from onetake.training.learner import Learner
from onetake.training.loop import Surroundings
from onetake.training.task import Batch

logger = logging.getLogger(__name__)

VALIDATION_ROWS = 64
PREVIEW_CLIPS = 8
NUMBERS_KEPT = 2**25  # of recent windows, since opening a file for each row slows a small model by a tenth


class GeneratorTask:
    name = "generator"
    memory_settings = (
        "Raise train.accumulate or set model.recompute_activations=true, which this run allows, or start "
        "a run with a lower train.batch_size, --size, --frames or model.width."
    )

    def __init__(
        self,
        run: Surroundings,
        spec: ModelSpec,
        tokenizer: Tokenizer | None,
        clips: Sequence[LatentClip],
        cache: LatentCache,
        clusters: Mapping[str, int],
    ) -> None:
        config = run.config
        self.config, self.settings, self.spec, self.tokenizer = config, config.train, spec, tokenizer
        self.cache, self.clusters = cache, clusters
        self.devices, self.destination = run.devices, run.folder / "model"
        self.flow = build_flow(spec.flow)
        self.label_count = len(spec.labels.conditions)
        self.compiled: Compiled | None = None
        if config.compile and run.devices.count > 1:
            logger.warning("torch.compile serves one process only, so the work goes on without it.")
        self.clips = [clip for clip in clips if clip.split == "train"]
        self.held_out = evenly([clip for clip in clips if clip.split == "val"], VALIDATION_ROWS)
        for clip in self.clips:  # a label that the run cannot take is refused now, and not hours in
            spec.labels.encode(clip.labels)
        shapes = [Shape(length_bucket(clip.frames, spec.window), *clip.cells) for clip in self.clips]
        largest = 2 * spec.latent_channels * max(shape.cost for shape in shapes)
        self._window = lru_cache(NUMBERS_KEPT // largest)(cache.window)
        self.plan = FilledPlan(shapes, self.settings.batch_size, config.seed)

    def rows(self, step: int) -> int:
        return len(self.plan.batch(step))

    def load(self, step: int, rows: range) -> Batch:
        members = self.plan.batch(step)
        position = (self.config.seed, self.name, step)
        return _collate([self._row(self.clips[members[row]], rng_at(*position, row)) for row in rows])

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        data, draws = self._on_device(batch, self.flow)
        if learner.sharded and not len(draws.jumping):
            # Each pass gathers shards, so all processes make the same passes. At h = 0 this one adds 0.
            draws = replace(draws, jumping=draws.jumping.new_zeros(1))
        if self.config.compile and self.devices.count == 1:
            self.compiled = self.compiled or Compiled(learner.module)
        # A compiled graph drops tangents, and shards need the same passes in every process.
        joint = None if self.compiled or learner.sharded else joint_form(learner.module, learner.wrapped)
        loss = self.flow.loss(self.compiled or learner.wrapped, data, draws, learner.module, joint)
        return {"objective": loss.total, "loss": loss.error}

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
            batch = _collate(
                [self._row(clip, rng_at(self.config.seed, "validation", i)) for i, clip in group]
            )
            with self.devices.autocast():
                errors.append(flow.loss(network, *self._on_device(batch, flow)).error)
        return {"val_loss": torch.cat(errors).mean().item()}

    def preview(self, network: nn.Module) -> tuple[np.ndarray, float | None] | None:
        if self.tokenizer is None:
            return None
        spec = self.spec.model_copy(update={"observe": self.spec.observe.model_copy(update={"share": 0})})
        clips = VideoPipeline(network, self.tokenizer, spec)(PREVIEW_CLIPS, seed=self.config.seed).frames
        assert clips is not None
        return tile(list(clips), PREVIEW_CLIPS // 2), self.spec.fps

    def publish(self, network: nn.Module) -> None:
        with atomic_folder(self.destination) as partial:
            VideoPipeline(network, self.tokenizer, self.spec).save_pretrained(partial)

    def _row(self, clip: LatentClip, rng: np.random.Generator) -> Batch:
        spec = self.spec
        view, window = int(rng.integers(len(clip.keys))), int(rng.integers(clip.windows))
        if self.config.data.sample_posterior:
            latents, stills = self.cache.window(clip, view, window, rng)
        else:
            latents, stills = self._window(clip, view, window)
        shown = draw_observed(clip.frames, spec.observe, rng)
        counted = torch.ones(latents.shape[1], dtype=torch.bool)
        if spec.observe.loss == "hidden":
            counted[known_latents(spec.grid, shown)] = False
        known = clip.labels if clip.split == "train" else spec.labels.within_range(clip.labels)
        labels = np.array(spec.labels.encode(known), dtype=np.float32)
        if len(labels) > 1:  # the flow drops all labels at once; this teaches any subset of them
            labels[rng.random(len(labels)) < spec.flow.label_dropout] = np.nan
        if spec.clusters:
            labels = np.append(labels, np.float32(np.nan if shown else self.clusters[clip.keys[view]]))
        return {
            "x": spec.standardise(latents),
            "noise": torch.from_numpy(normal(rng, *latents.shape)),
            "observed": observation(
                spec.grid, clip.frames, shown, spec.standardise(stills[:, shown]) if shown else stills[:, :0]
            ),
            "counted": counted,
            "labels": torch.from_numpy(labels),
            "uniforms": torch.from_numpy(rng.random(self.flow.UNIFORMS, dtype=np.float32)),
        }

    def _on_device(self, batch: Batch, flow: LinearFlow) -> tuple[FlowBatch, Draws]:
        def move(tensor: Tensor) -> Tensor:
            return tensor.to(self.devices.device, non_blocking=True)

        draws = flow.draw(move(batch["noise"]), batch["uniforms"])
        draws = replace(
            draws, **{name: move(value) for name, value in vars(draws).items() if value is not None}
        )
        conditions = {name: move(batch[name]) for name in batch if name in ("labels", "observed", "valid")}
        unlabelled = {"labels": conditions["labels"].clone()}
        unlabelled["labels"][:, : self.label_count] = torch.nan  # the cluster stays
        counted = move(batch["counted"])[:, None, :, None, None]
        return FlowBatch(move(batch["x"]), conditions, unlabelled, counted), draws


def _collate(rows: list[Batch]) -> Batch:
    """Pad to the longest row. Without padding there is no `valid`, since unmasked kernels are faster."""
    lengths = [len(row["counted"]) for row in rows]
    longest = max(lengths)
    for row, length in zip(rows, lengths, strict=True):
        if length < longest:
            row["counted"] = F.pad(row["counted"], (0, longest - length))
            row.update(
                {
                    name: F.pad(row[name], (0, 0, 0, 0, 0, longest - length))
                    for name in ("x", "noise", "observed")
                }
            )
    batch = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
    if min(lengths) < longest:
        batch["valid"] = torch.arange(longest) < torch.tensor(lengths)[:, None]
    return batch
