"""From a checked request to clips: batch by batch, and window by window."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.conditioning.masks import Masks
from onetake.conditioning.observed import Stills
from onetake.data.caches.parallel import map_clips
from onetake.data.labels import Label
from onetake.data.randomness import normal, rng_at
from onetake.errors import ConfigError
from onetake.models.generators import Backbone
from onetake.models.pixels import from_pictures, to_pictures
from onetake.models.segmenter import Segmenter
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import loops
from onetake.pipeline.completion import decode_with_observed
from onetake.pipeline.edits import Edit, EditStart, decode_with_detail, there_and_back
from onetake.pipeline.given_masks import with_given
from onetake.pipeline.limits import finite
from onetake.pipeline.output import VideoOutput
from onetake.pipeline.regions import blended
from onetake.pipeline.sampling import Sampler

ACCELERATOR_BATCH = 16


@dataclass(frozen=True)
class Order:
    """What all the clips of a call share."""

    seed: int
    frames: int
    size: tuple[int, int]
    pictures: Mapping[int, Tensor] = field(default_factory=dict)  # observed, each (C, 1, H, W)
    masks: Tensor | None = None  # from `fitted_masks`
    further: Mapping[str, Any] = field(default_factory=dict)  # the other conditions, by name
    edit: Edit | None = None
    loop: bool = False


@dataclass(frozen=True)
class Maker:
    generator: Backbone
    tokenizer: Tokenizer | None
    segmenter: Segmenter | None
    sampler: Sampler
    device: torch.device
    dtype: torch.dtype
    order: Order

    def __call__(self, conditions: list[dict[str, Label]], indices: Sequence[int]) -> VideoOutput:
        # A clip has its own passes on the CPU, so that no batch can change its rounding.
        batch, spec = 1 if self.device.type == "cpu" else ACCELERATOR_BATCH, self.sampler.spec

        @torch.no_grad()  # each thread has its own such mode
        def make(start: int) -> tuple[np.ndarray, np.ndarray | None]:
            rngs = [rng_at(self.order.seed, "noise", index) for index in indices[start : start + batch]]
            parts, classes = [], []
            for part in self._parts(rngs, conditions[start : start + batch]):
                parts.append(to_pictures(part) if self.tokenizer else part.transpose(1, 2).cpu().numpy())
                classes += [self.segmenter.segment(part).cpu().numpy()] if self.segmenter else []
            return np.concatenate(parts, 1), np.concatenate(classes, 1) if classes else None

        networks = (self.generator, self.tokenizer, self.segmenter)
        starts, pixels = range(0, len(indices), batch), self.order.frames * math.prod(self.order.size)
        pieces, drawn = zip(*map_clips(make, starts, self.device, pixels, *networks), strict=True)
        result, masks = np.concatenate(pieces), None
        if not self.tokenizer:
            return VideoOutput(
                None, torch.from_numpy(result.swapaxes(1, 2).copy()), conditions, spec.fps, list(indices)
            )
        if self.segmenter and spec.masks:
            masks = with_given(np.concatenate(drawn), self.order.masks, spec.masks.numbers)
        return VideoOutput(result, None, conditions, spec.fps, list(indices), masks)

    def _parts(self, rngs: list[np.random.Generator], labels: list[dict[str, Label]]) -> Iterator[Tensor]:
        """The clips (B, C, T, H, W) in consecutive parts, so that a long one is never whole as floats."""
        order, frames = self.order, self.order.frames
        if order.loop and not order.edit:
            frames = loops.frames_to_make(frames, self.sampler.spec.window)
        parts = map(finite, self._windows(rngs, labels, frames))
        if order.loop:
            yield torch.stack([loops.closed(clip, order.frames) for clip in torch.cat([*parts], dim=2)])
        else:
            yield from parts

    def _windows(
        self, rngs: list[np.random.Generator], labels: list[dict[str, Label]], frames: int
    ) -> Iterator[Tensor]:
        """Each window is shown the end of the one before, and fades in over it."""
        spec, order = self.sampler.spec, self.order
        overlap = min(max(spec.window // 4 + 1, 2), spec.window - 1)
        if frames > spec.window and not ((overlap and spec.observe.share) or order.edit):
            raise ConfigError(f"This model cannot continue a clip, so it makes at most {spec.window} frames.")
        encoded = torch.tensor([spec.labels.encode(row) for row in labels], device=self.device).float()
        cells = [-(-side // self._cell) for side in order.size]
        tail, start = torch.empty(0), 0
        while True:
            # A length that it was trained on, cut afterwards.
            length = next((known for known in spec.lengths if known >= frames - start), spec.window)
            wanted, faded = min(length, frames - start), overlap if start else 0
            shown = {i: tail[:, :, i : i + 1] for i in range(faded) if spec.observe.share}
            shown |= {
                i - start: each.expand(len(rngs), *each.shape)
                for i, each in order.pictures.items()
                if 0 <= i - start < length
            }
            shape = (spec.latent_channels, spec.grid.latent_frames(length), *cells)
            noise = torch.from_numpy(np.stack([normal(rng, *shape) for rng in rngs])).to(self.device)
            window = self.window(noise, length, shown, encoded, start)[:, :, :wanted]
            if faded:
                ramp = torch.arange(1, faded + 1, device=self.device)[:, None, None] / (faded + 1)
                window = torch.cat([tail.lerp(window[:, :, :faded], ramp), window[:, :, faded:]], dim=2)
            if start + wanted == frames:
                yield window
                return
            done, tail = window.split([wanted - overlap, overlap], dim=2)
            yield done
            start += wanted - overlap

    def window(
        self, noise: Tensor, frames: int, shown: Mapping[int, Tensor], labels: Tensor, start: int = 0
    ) -> Tensor:
        """Noise to pixels, or to latents without a tokenizer. Shown frames are (B, C, 1, H, W)."""
        tokenizer, order = self.tokenizer, self.order
        given = {**order.further, "labels": labels}
        if order.masks is not None:
            height, width = (-side % self._cell for side in order.size)
            given[Masks.NAME] = F.pad(order.masks[start : start + frames], (0, width, 0, height), "replicate")
        stills = [tokenizer.encode(frame) if tokenizer else frame for frame in shown.values()]
        observed = Stills(list(shown), torch.cat(stills, dim=2)) if shown else None
        sample = partial(self.sampler, self.generator, self.dtype, noise, frames, observed, **given)
        if not tokenizer:
            return sample()
        if order.edit:
            return self._edited(
                order.edit, tokenizer, sample, noise, there_and_back(len(order.edit.source), start, frames)
            )
        if shown and self.sampler.spec.observe.exact:
            return decode_with_observed(tokenizer, sample(), noise, frames, shown)
        return tokenizer.decode(sample(), frames, order.size, noise)

    def _edited(
        self,
        edit: Edit,
        tokenizer: Tokenizer,
        sample: Callable[..., Tensor],
        noise: Tensor,
        frames: np.ndarray,
    ) -> Tensor:
        source = from_pictures(edit.source[None, frames]).to(self.device)
        if not edit.strength:
            return source.expand(len(noise), -1, -1, -1, -1)
        inside = kept = None
        if edit.region:
            inside = torch.from_numpy(edit.region.small[None, None, frames]).to(source)
            shares = F.adaptive_avg_pool2d(inside.mean(2), (noise.shape[3], noise.shape[4]))[0, 0]
            kept = (1 - shares / shares.max().clamp(min=1e-6)).square()  # a small region frees its cell too
        stills, latents = tokenizer.encode_windows(source[0], [0], len(frames))
        start = EditStart(latents, stills, edit.strength, kept)
        new = decode_with_detail(tokenizer, sample(start), noise, source, start)
        return new if inside is None else blended(new, source, inside)

    @property
    def _cell(self) -> int:
        return self.tokenizer.grid.space_factor if self.tokenizer else 1
