"""The latent cache, and the statistics that standardise it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from onetake.config.schema import DataSettings
from onetake.data.caches.frames import FrameCache
from onetake.data.caches.parallel import MOST_CORES, map_clips
from onetake.data.caches.store import Cache, prefetch
from onetake.data.labels import Labels
from onetake.data.labels.splits import Split
from onetake.data.randomness import normal, rng_at
from onetake.data.windows import WindowedClip, cache_key
from onetake.models.pixels import to_unit_range
from onetake.models.tokenizers.base import PIXELS_PER_PASS, Tokenizer
from onetake.system.progress import bar

MAX_ZOOM = 1.15


@dataclass(frozen=True, slots=True)
class LatentClip:
    name: str
    digest: str  # of the source's content
    labels: Labels = field(hash=False)
    split: Split
    keys: tuple[str, ...]  # the clip's entry, then those of its augmentations
    windows: int
    frames: int  # pixel frames in each window
    cells: tuple[int, int]  # latent height and width
    group: str = ""
    mask_keys: tuple[str, ...] = ()  # beside each of `keys`, the entry with its frames' classes
    text: Tensor | None = field(default=None, compare=False)  # its caption, as the generator is told it


class LatentCache(Cache):
    """An entry holds, in fp16 and not standardised:

    stills   (C, T, H, W)            each stored frame encoded alone
    starts   (windows,)              where each window starts among them
    latents  (windows, C, T', H, W)  absent if the tokenizer works frame by frame
    std      (C, T, H, W)            the stills' posterior spread, in imported latents only

    An entry of `mask_keys` holds `starts` too, and the stored frames' `classes`, uint8 (T, H, W).
    """

    def window(
        self, clip: LatentClip, augmentation: int, window: int, posterior: np.random.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """One window's latents (C, T', H, W) and its stills (C, T, H, W)."""
        with self.open(clip.keys[augmentation]) as file:
            names, start = file.keys(), int(file.get_tensor("starts")[window])
            frames = (slice(None), slice(start, start + clip.frames))
            stills = file.get_slice("stills")[frames].float()
            if posterior is not None and "std" in names:
                stills += file.get_slice("std")[frames] * torch.from_numpy(normal(posterior, *stills.shape))
            return file.get_slice("latents")[window].float() if "latents" in names else stills, stills

    def classes(self, clip: LatentClip, augmentation: int, window: int) -> Tensor:
        with self.open(clip.mask_keys[augmentation]) as file:
            start = int(file.get_tensor("starts")[window])
            return file.get_slice("classes")[start : start + clip.frames]

    def statistics(self, clips: Sequence[LatentClip]) -> tuple[Tensor, Tensor]:
        """Each channel's mean and standard deviation. Padding is never stored, so it never counts."""
        count, sums = 0, torch.zeros((), dtype=torch.float64)
        for clip in clips:
            with self.open(clip.keys[0]) as file:
                has_windows = "latents" in file.keys()  # noqa: SIM118
                values = (
                    file.get_tensor("latents").movedim(1, 0) if has_windows else file.get_tensor("stills")
                )
            values = values.double().flatten(1)
            count += values.shape[1]
            sums = sums + torch.stack([values.sum(1), values.square().sum(1)])
        mean, squares = sums / count
        return mean.float(), (squares - mean.square()).clamp(min=1e-8).sqrt().float()

    def fill(
        self,
        clips: Sequence[tuple[WindowedClip, LatentClip]],
        frames: FrameCache,
        tokenizer: Tokenizer,
        data: DataSettings,
    ) -> int:
        """Encode the entries that are not here yet. Returns how many those were."""
        present = self.intact(key for _, coded in clips for key in coded.keys)
        missing = {
            key: (clip, augmentation)
            for clip, coded in clips
            for augmentation, key in enumerate(coded.keys)
            if key not in present
        }

        def encode(key: str) -> None:
            clip, augmentation = missing[key]
            self.write(
                key, _encoded(tokenizer, *augmented_frames(clip, augmentation, frames, data), clip.frames)
            )

        if missing:
            largest = max(clip.frames * math.prod(clip.size) for clip, _ in missing.values())
            if tokenizer.device.type == "cuda" and tokenizer.THREAD_SAFE:  # most of the work is on the host
                encoded = prefetch(encode, missing, MOST_CORES)
            else:
                encoded = map_clips(encode, missing, tokenizer.device, largest, tokenizer)
            with bar("Encoding") as advance:
                for done, _ in enumerate(encoded, start=1):
                    advance(done, len(missing))
        return len(missing)


def plan_latents(clips: Sequence[WindowedClip], tokenizer: Tokenizer, data: DataSettings) -> list[LatentClip]:
    encoder, factor = tokenizer.digest(with_decoder=False), tokenizer.grid.space_factor
    planned = []
    for clip in clips:
        entry = clip.entry
        copies = range(1, 1 + data.views * (entry.split == "train"))
        augmented = (cache_key(clip.key, encoder, i, data.flip_views, data.reverse_views) for i in copies)
        keys = (cache_key(clip.key, encoder), *augmented)
        about = (entry.name, entry.digest, entry.labels, entry.split)
        cells = (clip.size[0] // factor, clip.size[1] // factor)
        planned.append(LatentClip(*about, keys, len(clip.starts), clip.frames, cells, entry.group))
    return planned


def augmented_frames(
    clip: WindowedClip, augmentation: int, frames: FrameCache, data: DataSettings
) -> tuple[Tensor, list[int]]:
    """The stored frames, uint8 (C, T, H, W), and where each window starts. Augmentation 0 is none."""
    pixels, starts = frames.read(clip), [clip.offset(i) for i in range(len(clip.starts))]
    return _augmented(pixels, starts, clip, augmentation, data) if augmentation else (pixels, starts)


def _encoded(tokenizer: Tokenizer, pixels: Tensor, starts: list[int], frames: int) -> dict[str, Tensor]:
    """A few windows at a time, which bounds the memory. Together they cover all the stored frames."""
    count = max(1, PIXELS_PER_PASS // pixels[:, :frames].numel())
    stills = torch.empty(0)
    windows: list[Tensor] = []
    for some in (starts[i : i + count] for i in range(0, len(starts), count)):
        span = slice(min(some), max(some) + frames)
        video = to_unit_range(pixels[:, span].to(tokenizer.device))
        alone, together = tokenizer.encode_windows(video, [start - span.start for start in some], frames)
        if not windows:
            stills = torch.zeros(len(alone), pixels.shape[1], *alone.shape[2:], dtype=torch.float16)
        stills[:, span] = alone.half().cpu()
        windows.append(together.half().cpu())
    entry = {"starts": torch.tensor(starts), "stills": stills}
    return entry | ({"latents": torch.cat(windows)} if tokenizer.grid.time_factor > 1 else {})


def _augmented(
    pixels: Tensor, starts: list[int], clip: WindowedClip, augmentation: int, data: DataSettings
) -> tuple[Tensor, list[int]]:
    """Zoomed and shifted, in pixels: a flipped latent is not the flipped clip's latent."""
    rng = rng_at(clip.key, augmentation)
    pixels = zoomed(pixels, rng)
    mirror, reverse = rng.random(2) < 0.5
    if data.flip_views and mirror:
        pixels = pixels.flip(-1)
    if data.reverse_views and reverse:
        return pixels.flip(1), [pixels.shape[1] - clip.frames - start for start in starts]
    return pixels, starts


def zoomed(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """uint8 (C, T, H, W), enlarged a little and cut to its size again at a random place."""
    size, zoom = pixels.shape[2:], rng.uniform(1, MAX_ZOOM)
    larger = [round(side * zoom) for side in size]
    top, left = (int(rng.integers(0, big - side + 1)) for big, side in zip(larger, size, strict=True))
    pixels = torch.nn.functional.interpolate(pixels, larger, mode="bicubic", antialias=True)
    return pixels[..., top : top + size[0], left : left + size[1]]
