"""The stage that learns to read the labels from real latents, so that the generator can be held to them.

The weights that do best on held-out clips are kept. So a label that the clips do not show is read as its
average, and asks nothing of the generator.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onetake.conditioning.observed import pad_in_time
from onetake.conditioning.text_projection import MEASURES
from onetake.config.schema import TrainSettings
from onetake.data.batches import RepeatingBatchPlan, spread_evenly
from onetake.data.buckets import Shape
from onetake.data.caches.latents import LatentClip
from onetake.data.randomness import normal, rng_at
from onetake.models.probe import LabelProbe
from onetake.pipeline import ModelSpec
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.task import Batch, to_device

TIME_SHARE, MOST_STEPS = 0.06, 1000
NOISE = 0.15  # on the latents, since generated ones are a little off
VALIDATION_CLIPS = 128


class ProbeTask:
    name = "probe"
    memory_settings = "Start a run with model.label_weight=0."
    settings = TrainSettings(lr=3e-3, weight_decay=0.3, validations=10, previews=0)

    def __init__(self, run: Run, spec: ModelSpec, clips: Sequence[LatentClip]) -> None:
        self.run, self.spec, self.seed = run, spec, run.config.seed
        self.clips = [clip for clip in clips if clip.split == "train"]
        self.held_out = spread_evenly([clip for clip in clips if clip.split == "val"], VALIDATION_CLIPS)
        shapes = [Shape(1, *clip.cells) for clip in self.clips]
        self.plan = RepeatingBatchPlan(shapes, self.settings.batch_size, self.seed)

    def rows(self, step: int) -> int:
        return len(self.plan.batch(step))

    def load(self, step: int, rows: range) -> Batch:
        members = self.plan.batch(step)
        return self._batch(
            [(self.clips[members[row]], rng_at(self.seed, self.name, step, row)) for row in rows]
        )

    def _batch(self, rows: Sequence[tuple[LatentClip, np.random.Generator]]) -> Batch:
        spec, windows, labels = self.spec, [], []
        for clip, rng in rows:
            latents = spec.standardise(self.run.latents.window(clip, 0, int(rng.integers(clip.windows)))[0])
            windows.append(latents + NOISE * rng.random() * torch.from_numpy(normal(rng, *latents.shape)))
            told = [np.nan] * MEASURES if clip.text is None else clip.text[:MEASURES].tolist()
            labels.append(
                [*spec.labels.encode(spec.labels.within_range(clip.labels)), *told * bool(spec.text)]
            )
        lengths = torch.tensor([each.shape[1] for each in windows])
        latents = torch.stack([pad_in_time(each, int(lengths.max())) for each in windows])
        valid = torch.arange(latents.shape[2]) < lengths[:, None]
        return {"latents": latents, "valid": valid, "labels": torch.tensor(labels).float()}

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        error = self._error(learner.wrapped, learner.module, batch)
        return {"objective": error, "loss": error}

    def _error(self, read: nn.Module, probe: Any, batch: Batch) -> Tensor:
        latents, valid, labels = to_device(batch, self.run.devices.device).values()
        return probe.error(read(latents, valid), probe.targets(labels))

    @torch.no_grad()
    def validate(self, network: nn.Module) -> dict[str, float]:
        errors = []
        for cells in {clip.cells for clip in self.held_out}:
            rows = [(clip, rng_at(self.seed, clip.name)) for clip in self.held_out if clip.cells == cells]
            errors.append(self._error(network, network, self._batch(rows)))
        return {"val_loss": torch.cat(errors).mean().item()} if errors else {}

    def preview(self, network: nn.Module) -> None:
        return None

    def publish(self, network: nn.Module) -> None:
        """It serves training alone."""


def fit_probe(run: Run, products: Products) -> None:
    config, spec = run.config, products.spec
    assert spec is not None
    categories = spec.labels.category_counts + [0] * (MEASURES * bool(spec.text))
    if not (
        categories and config.model.label_weight and config.flow.end_share and config.flow.type == "mean"
    ):
        return
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        probe = LabelProbe(spec.latent_channels, categories)
    task = ProbeTask(run, spec, products.latents)
    steps = MOST_STEPS if config.minutes else min(config.train.steps or 1, MOST_STEPS)
    learner = Learner(probe, task.settings, run.devices, sharded=False)
    trained: Any = Loop(task, learner, run.budget(steps, TIME_SHARE), run).train()
    products.probe = trained.requires_grad_(False).to(run.devices.device)


PROBE = Stage(ProbeTask.name, fit_probe)
