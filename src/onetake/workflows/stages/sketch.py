"""The stage that trains the sketcher, which draws a clip's mean picture and where it moves."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onetake.conditioning.builder import LABELS
from onetake.conditioning.text_projection import MEASURES
from onetake.config.presets import encoding_work
from onetake.data.batches import spread_evenly
from onetake.data.caches.latents import LatentClip
from onetake.data.caches.parallel import map_clips
from onetake.data.randomness import normal, rng_at
from onetake.data.warps import WARP_NUMBERS, draw_warps, warped
from onetake.data.windows import WindowedClip
from onetake.evaluation.report import Curve
from onetake.flows.batch import FlowBatch
from onetake.flows.objectives import FlowLoss, FlowMatching, build_flow
from onetake.models.generators.backbone import find_backbone
from onetake.models.generators.sketcher import Sketcher, sketch_of
from onetake.models.pixels import to_unit_range
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.training.checkpoints import has_checkpoint
from onetake.training.examples import INTERVAL_ROWS, Examples
from onetake.training.learner import Learner
from onetake.training.loop import SCORE_NOISE, Loop
from onetake.training.task import Batch, Replayable, to_device
from onetake.training.tuning import carried_columns, transfer_weights

# Of the sketches that are made before training: how many batches, at most for a clip, and the pixels encoded.
POOLED_BATCHES, MOST_OF_A_CLIP, MOST_PIXELS = 32, 64, 2**28
PLAIN_SHARE = 0.1  # of a clip's sketches, those without a warp
WARPED_FRAMES = 4  # spread over a window, which they stand for
VALIDATION_CLIPS, VALIDATION_ROWS = 128, 1024
LARGEST_RISE = 0.01  # of the held-out error over its lowest. Beyond it, samples begin to copy training clips
# The sketcher's times. The exact relations among its numbers, and with a label, show only at low noise.
LOW_NOISE = {"time_mean": -0.8, "time_std": 1.4}
MOST_DEFAULT_STEPS = 16_000


class SketchTask:
    name = "sketch"
    memory_settings = "Raise sketch.train.accumulate, or start a run with a lower sketch.train.batch_size."

    def __init__(self, run: Run, products: Products, sketcher: Sketcher) -> None:
        assert products.spec and products.gaussian
        config, spec, self.gaussian = run.config, products.spec, products.gaussian
        self.run, self.spec, self.seed, self.framing = run, spec, config.seed, sketcher.framing
        steps = config.sketch.train.steps or min(config.train.steps or MOST_DEFAULT_STEPS, MOST_DEFAULT_STEPS)
        self.settings = config.sketch.train.in_full(
            steps=steps, keep="best", validations=1, weight_decay=0.1, ema=0.1
        )
        # Jumps cost little here, so more rows make them.
        flow = {"instant_share": min(spec.flow.instant_share, 0.5)}
        self.flow = build_flow(spec.flow.model_copy(update=flow | LOW_NOISE))
        self.examples = Examples(spec.without_observed(), run.latents, config.data.sample_posterior)
        # A pretrained VAE would take hours to encode the warped frames.
        self.tokenizer = products.tokenizer if isinstance(products.tokenizer, FrameAutoencoder) else None
        self.videos = dict(zip(products.latents, products.clips, strict=False)) if self.tokenizer else {}
        training, held_out = ([c for c in products.latents if c.split == each] for each in ("train", "val"))
        pixels = sum(WARPED_FRAMES * math.prod(c.size) for c in products.clips if c.entry.split == "train")
        pixels = encoding_work(pixels, self.tokenizer.grid.space_factor) if self.tokenizer else pixels
        count = POOLED_BATCHES * self.settings.batch_size // len(training)
        count = max(min(count, MOST_OF_A_CLIP, MOST_PIXELS // max(pixels, 1)), 2)
        plain = math.ceil(PLAIN_SHARE * count) if self.videos else count
        self.pools = self._pools(training, plain, count - plain)
        self.held_out = self._pools(spread_evenly(held_out, VALIDATION_CLIPS), 4, 0)

    def _pools(self, clips: Sequence[LatentClip], plain: int, warps: int) -> list[Batch]:
        """So many plain and warped sketches of each clip, with their conditions. A pool for each size."""
        device = self.tokenizer.device if self.tokenizer else torch.device("cpu")
        pixels = (
            warps * WARPED_FRAMES * max((math.prod(clip.size) for clip in self.videos.values()), default=1)
        )
        sketched = map_clips(
            lambda clip: self._sketches(clip, plain, warps), clips, device, pixels, self.tokenizer
        )
        sizes = defaultdict(list)
        for clip, rows in zip(clips, sketched, strict=True):
            sizes[clip.cells].append(rows)
        return [
            {name: torch.cat([each[name] for each in rows]) for name in rows[0]} for rows in sizes.values()
        ]

    def _sketches(self, clip: LatentClip, plain: int, count: int) -> Batch:
        rng, builder = rng_at(self.seed, self.name, clip.name), self.spec.builder
        examples = [self.examples.example(clip, rng, augmented=False) for _ in range(plain)]
        sketches, warps = (
            [sketch_of(torch.stack([each.latents for each in examples]))],
            draw_warps(rng, count),
        )
        if count:
            sketches.append(self._warped_sketches(self.videos[clip], warps, rng))
        warps = torch.cat([torch.zeros(plain, WARP_NUMBERS), warps])
        values = [builder.of_example(examples[row % plain], rng) for row in range(len(warps))]
        inputs, unlabelled = builder.inputs(builder.collate(values, [examples[0].latents.shape[1]]))
        return {
            "x": self.gaussian.outlined(torch.cat(sketches)),
            "framing": self.framing(examples[0].latents.shape[1:], warps),
            "labels": inputs[LABELS],
            "unlabelled": unlabelled.get(LABELS, inputs[LABELS]),
        }

    def _warped_sketches(self, clip: WindowedClip, warps: Tensor, rng: np.random.Generator) -> Tensor:
        assert self.tokenizer is not None
        starts = np.array(
            [clip.offset(int(each)) for each in rng.integers(len(clip.starts), size=len(warps))]
        )
        within = (np.arange(WARPED_FRAMES) + rng.random((len(warps), 1))) * clip.frames / WARPED_FRAMES
        pixels = self.run.frames.read(clip)[:, starts[:, None] + within.astype(int)].transpose(0, 1)
        video = warped(to_unit_range(pixels).flatten(1, 2), warps).view(pixels.shape)
        return sketch_of(self.spec.standardise(self.tokenizer.encode(video.to(self.tokenizer.device)).cpu()))

    def rows(self, step: int) -> int:
        return self.settings.batch_size

    def load(self, step: int, rows: range) -> Batch:
        rng, sizes = rng_at(self.seed, self.name, step), np.array([len(pool["x"]) for pool in self.pools])
        batch = _drawn(self.pools[rng.choice(len(sizes), p=sizes / sizes.sum())], self.rows(step), rng)
        return {name: each[rows.start : rows.stop] for name, each in batch.items()}

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        loss = self._loss(self.flow, learner.wrapped, learner.module, batch)
        return {"objective": loss.total, "loss": loss.error}

    def _loss(self, flow: FlowMatching, network: nn.Module, sketcher: Any, batch: Batch) -> FlowLoss:
        device = self.run.devices.device
        moved = to_device(batch, device)
        conditions = {name: moved[name] for name in ("labels", "framing")}
        data = FlowBatch(
            sketcher.prior(moved["x"]).whiten(moved["x"]), conditions, {"labels": moved["unlabelled"]}
        )
        draws = flow.draw(moved["noise"], batch["uniforms"], batch.get(INTERVAL_ROWS)).to(device)
        return flow.loss(network, data, draws, sketcher)

    def replayable(self, batch: Batch, progress: float) -> Replayable | None:
        return Replayable(batch | {INTERVAL_ROWS: self.flow.interval_rows(batch["uniforms"])}, {}, None)

    @torch.no_grad()
    def validate(self, network: nn.Module) -> dict[str, float]:
        """The instantaneous velocity's error on fixed draws, weighted so that no odd clip decides alone."""
        if not self.held_out:
            return {}
        flow, rng = FlowMatching(self.flow.settings), rng_at(self.seed, "validation")
        total = sum(len(pool["x"]) for pool in self.held_out)
        batches = (_drawn(pool, 1 + VALIDATION_ROWS * len(pool["x"]) // total, rng) for pool in self.held_out)
        losses = [self._loss(flow, network, network, batch) for batch in batches]
        error, weighted = (
            torch.cat([getattr(each, n) for each in losses]).mean().item() for n in ("error", "weighted")
        )
        return {"val_loss": error, "val_score": math.log(weighted) * SCORE_NOISE / LARGEST_RISE}

    def preview(self, network: nn.Module) -> None:
        return None

    def publish(self, network: nn.Module) -> None:
        """It is stored with the generator."""


def _drawn(pool: Batch, count: int, rng: np.random.Generator) -> Batch:
    chosen = torch.from_numpy(rng.integers(len(pool["x"]), size=count))
    noise = normal(rng, count, *pool["x"].shape[1:])
    uniforms = rng.random((count, FlowMatching.UNIFORMS), dtype=np.float32)
    drawn = {name: each[chosen] for name, each in pool.items()}
    return drawn | {"noise": torch.from_numpy(noise), "uniforms": torch.from_numpy(uniforms)}


def fit_sketcher(run: Run, products: Products) -> None:
    config, spec = run.config, products.spec
    assert spec is not None
    # A sketch that is drawn without a condition of the user's own could contradict it.
    if not (config.sketch.time_share and spec.gaussian_shape) or spec.further:
        return
    columns = spec.builder.label_columns
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        sketcher = Sketcher(
            spec.latent_channels, spec.gaussian_shape, [*columns.values()], config.sketch.width
        )
        if spec.text:  # from zero, a short run would hardly begin to follow them
            sketcher.condition.randomise(list(columns).index(spec.text.COLUMN), MEASURES)
        task = SketchTask(run, products, sketcher)
        if not has_checkpoint(run.folder, task.name):
            initial = run.initial()
            if initial and initial.generator.sketcher and initial.spec.latent_mean == spec.latent_mean:
                carried = carried_columns(initial.spec, spec)
                transfer_weights(initial.generator.sketcher, sketcher, carried, list(columns))
            else:
                sketcher.gaussian.fit(_at_size(task.pools, spec.gaussian_shape[1:]))
    learner = Learner(sketcher, task.settings, run.devices, sharded=False)
    budget = run.budget(task.settings.steps, config.sketch.time_share)
    # With few patients it memorises within a few hundred updates. Later stages get the rest of its time.
    trained: Any = Loop(task, learner, budget, run, stops_early=True).train()
    products.sketcher = trained


def _at_size(pools: Sequence[Batch], cells: Sequence[int]) -> Tensor:
    """The sketches of the commonest size, stretched to `cells` where the initial model had another."""
    commonest = max((pool["x"] for pool in pools), key=len)
    return nn.functional.interpolate(commonest, (1, *cells), mode="trilinear")


def _plan(run: Run) -> str:
    config = run.config
    draws = (
        config.sketch.time_share and find_backbone(config.model).HAS_GAUSSIAN and not config.model.conditions
    )
    return "a small network draws each clip's mean picture first" if draws else ""


SKETCH = Stage(
    SketchTask.name,
    fit_sketcher,
    _plan,
    [
        Curve(
            "squared error",
            {"loss": "training", "val_loss": "held out"},
            "log",
            "How well the sketcher finds the way from noise to a clip's mean picture. A held-out line that "
            "rises shows memorising, and the weights from before that are kept.",
        )
    ],
    most_clips=3 * MOST_OF_A_CLIP,
)
