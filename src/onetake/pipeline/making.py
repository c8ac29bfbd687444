"""From a checked request to clips: batch by batch, and window by window."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
from onetake.models.pixels import to_pictures
from onetake.models.segmenter import Segmenter
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import loops
from onetake.pipeline.completion import decode_with_observed
from onetake.pipeline.edits import Edit, decode_with_detail, window_of
from onetake.pipeline.given_masks import with_given
from onetake.pipeline.limits import finite
from onetake.pipeline.output import VideoOutput
from onetake.pipeline.sampling import Sampler
from onetake.system.hardware import autocast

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
            clips = finite(self._clips(rngs, conditions[start : start + batch]))
            classes = self.segmenter.segment(clips).cpu().numpy() if self.segmenter else None
            return to_pictures(clips) if self.tokenizer else clips.cpu().numpy(), classes

        networks = (self.generator, self.tokenizer, self.segmenter)
        starts, pixels = range(0, len(indices), batch), self.order.frames * math.prod(self.order.size)
        pieces, drawn = zip(*map_clips(make, starts, self.device, pixels, *networks), strict=True)
        result, masks = np.concatenate(pieces), None
        if not self.tokenizer:
            return VideoOutput(None, torch.from_numpy(result), conditions, spec.fps, list(indices))
        if self.segmenter and spec.masks:
            masks = with_given(np.concatenate(drawn), self.order.masks, spec.masks.numbers)
        return VideoOutput(result, None, conditions, spec.fps, list(indices), masks)

    def _clips(self, rngs: list[np.random.Generator], labels: list[dict[str, Label]]) -> Tensor:
        order, frames = self.order, self.order.frames
        if order.loop and not order.edit:
            frames = loops.frames_to_make(frames, self.sampler.spec.window)
        clips = self._generate(rngs, labels, frames)
        return (
            torch.stack([loops.closed(clip, order.frames) for clip in finite(clips)]) if order.loop else clips
        )

    def _generate(
        self, rngs: list[np.random.Generator], labels: list[dict[str, Label]], frames: int
    ) -> Tensor:
        """Each window is shown the end of the one before, and fades in over it."""
        spec, order = self.sampler.spec, self.order
        overlap = min(max(spec.window // 4 + 1, 2), spec.window - 1)
        if frames > spec.window and not (overlap and spec.observe.share):
            raise ConfigError(f"This model cannot continue a clip, so it makes at most {spec.window} frames.")
        encoded = torch.tensor([spec.labels.encode(row) for row in labels], device=self.device).float()
        cells = [-(-side // self._cell) for side in order.size]
        clips, start = torch.empty(0), 0
        while True:
            # A length that it was trained on, cut afterwards.
            length = next((known for known in spec.lengths if known >= frames - start), spec.window)
            wanted, faded = min(length, frames - start), overlap if start else 0
            shown = {i: clips[:, :, start + i : start + i + 1] for i in range(faded)}
            shown |= {
                i - start: each.expand(len(rngs), *each.shape)
                for i, each in order.pictures.items()
                if 0 <= i - start < length
            }
            shape = (spec.latent_channels, spec.grid.latent_frames(length), *cells)
            noise = torch.from_numpy(np.stack([normal(rng, *shape) for rng in rngs])).to(self.device)
            window = self.window(noise, length, shown, encoded, start)[:, :, :wanted]
            if not start:
                clips = window.new_empty(*window.shape[:2], frames, *window.shape[3:])
            ramp = torch.arange(1, faded + 1, device=self.device)[:, None, None] / (faded + 1)
            clips[:, :, start : start + faded].lerp_(window[:, :, :faded], ramp)
            clips[:, :, start + faded : start + wanted] = window[:, :, faded:]
            if start + wanted == frames:
                return clips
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
        edit = source = None
        if order.edit and tokenizer:
            source = window_of(order.edit.source, start, frames).expand(len(noise), -1, -1, -1, -1)
            if not order.edit.strength:
                return source
            alone, coded = tokenizer.encode_windows(source[0], [0], frames)
            edit = Edit(coded, order.edit.strength, alone)
        with autocast(self.device, self.dtype):
            latents = self.sampler(self.generator, noise, frames, observed, edit, **given)
        if not tokenizer:
            return latents
        if edit and source is not None:
            return decode_with_detail(tokenizer, latents, noise, source[:1], edit.source, edit.strength)
        if shown and self.sampler.spec.observe.exact:
            return decode_with_observed(tokenizer, latents, noise, frames, shown)
        return tokenizer.decode(latents, frames, order.size, noise)

    @property
    def _cell(self) -> int:
        return self.tokenizer.grid.space_factor if self.tokenizer else 1
