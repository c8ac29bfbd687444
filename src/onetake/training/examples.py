"""Batches of cached latents with their conditions and noise, as a flow trains on them."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch

from onetake.conditioning import Example
from onetake.conditioning.builder import SKETCH, VALID, shows_layout
from onetake.conditioning.masks import Masks
from onetake.conditioning.observed import pad_in_time
from onetake.data.caches.latents import LatentCache, LatentClip
from onetake.data.randomness import normal
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.objectives import FlowMatching, build_flow
from onetake.models.generators import Backbone
from onetake.models.generators.gaussian import SKETCHED_COMPONENTS
from onetake.models.generators.sketcher import sketch_of
from onetake.pipeline import ModelSpec
from onetake.training.task import Batch, to_device

CACHED_NUMBERS = 2**26  # of recent windows, since opening a file for each row slows a small model by a tenth
FRAMING_NOISE = 2  # t / (1 - t). A sample's zoom and position are decided at more noise than this
PREFIX = "condition/"  # of the conditions' values in a batch
INTERVAL_ROWS = "interval_rows"  # a batch that is moved to the device whole must name its rows with h > 0


class Examples:
    def __init__(
        self, spec: ModelSpec, cache: LatentCache, sample_posterior: bool, sketched: bool = False
    ) -> None:
        self.spec, self.builder, self.cache = spec, spec.builder, cache
        self.sample_posterior, self.sketched = sample_posterior, sketched
        largest = 2 * spec.latent_channels * spec.window * max(rows * columns for rows, columns in spec.cells)
        self._window = lru_cache(CACHED_NUMBERS // largest)(self._read)

    def load(
        self,
        rows: Sequence[tuple[LatentClip, np.random.Generator]],
        turn: tuple[int, int] = (0, 1),
        augmented: float = 0,
    ) -> Batch:
        """A random window of each clip, on the host. The clips have one size, and any lengths.

        The derivative of a jump (h > 0) costs about as much for a few rows as for many. So the jumps of n
        updates are gathered in the last of them, and `turn` is (this update's place among them, n).
        `augmented` is the share of the rows at low noise that may be zoomed and shifted copies.
        """
        latents, values, noises = [], [], []
        uniforms = torch.stack([_uniforms(rng) for _, rng in rows])
        uniforms[:, FlowMatching.JUMP_COLUMN].add_(turn[0]).div_(turn[1])  # still uniform, over the updates
        times = build_flow(self.spec.flow).times(uniforms).tolist()
        for (clip, rng), t in zip(rows, times, strict=True):
            example = self.example(clip, rng, _is_augmented(t, rng) and rng.random() < augmented)
            latents.append(example.latents)
            values.append(self.builder.of_example(example, rng))
            noises.append(torch.from_numpy(normal(rng, *example.latents.shape)))
        lengths = [each.shape[1] for each in latents]
        x, noise = (
            torch.stack([pad_in_time(row, max(lengths)) for row in each]) for each in (latents, noises)
        )
        conditions = {PREFIX + name: value for name, value in self.builder.collate(values, lengths).items()}
        batch = {"x": x, "noise": noise, "uniforms": uniforms, **conditions}
        if self.sketched:
            batch["sketch_noise"] = torch.from_numpy(
                np.stack([normal(rng, SKETCHED_COMPONENTS) for _, rng in rows])
            )
        return batch

    def on_device(
        self, batch: Batch, flow: FlowMatching, network: Backbone, device: torch.device
    ) -> tuple[FlowBatch, Draws]:
        moved = to_device(batch, device)
        values = {name.removeprefix(PREFIX): each for name, each in moved.items() if name.startswith(PREFIX)}
        observed = self.spec.observe
        loss_mask = observed.loss_mask(values[observed.NAME], self.spec.layout) & values.get(VALID, True)
        x = moved["x"]
        if self.sketched:
            has_none = shows_layout(values, self.spec.layout)[:, None, None, None, None]
            sketch = network.gaussian.with_errors(sketch_of(x, values.get(VALID)), moved["sketch_noise"])
            values[SKETCH] = sketch.masked_fill(has_none, torch.nan)
        if gaussian := network.prior(x, *map(values.get, (observed.NAME, VALID, SKETCH, Masks.NAME))):
            x = gaussian.whiten(x)
        data = FlowBatch(x, *self.builder.inputs(values), loss_mask[:, None, :, None, None])
        return data, flow.draw(moved["noise"], batch["uniforms"], batch.get(INTERVAL_ROWS)).to(device)

    def example(self, clip: LatentClip, rng: np.random.Generator, augmented: bool) -> Example:
        augmentation = int(rng.integers(len(clip.keys) if augmented else 1))
        window = int(rng.integers(clip.windows))
        if self.sample_posterior:
            return self._read(clip, augmentation, window, rng)
        return self._window(clip, augmentation, window)

    def _read(
        self, clip: LatentClip, augmentation: int, window: int, posterior: np.random.Generator | None = None
    ) -> Example:
        spec, (latents, stills) = self.spec, self.cache.window(clip, augmentation, window, posterior)
        return Example(
            clip,
            clip.keys[augmentation],
            spec.standardise(latents),
            lambda shown: spec.standardise(stills[:, shown]),
            spec.layout,
            spec.flow.label_dropout,
            partial(self.cache.classes, clip, augmentation, window) if clip.mask_keys else None,
        )


def _uniforms(rng: np.random.Generator) -> torch.Tensor:
    return torch.from_numpy(rng.random(FlowMatching.UNIFORMS, dtype=np.float32))


def _is_augmented(t: float, rng: np.random.Generator) -> bool:
    """Seldom at high noise, or samples would be zoomed. The odds against: (t / (1 - t) / FRAMING_NOISE)³."""
    against = (FRAMING_NOISE * (1 - t)) ** 3
    return rng.random() * (t**3 + against) < against
