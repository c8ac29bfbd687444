"""From the catalog to what is trained on: each clip's bucket and its windows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, median_low

import numpy as np

from onetake.config.schema import DataSettings
from onetake.data.buckets import BucketConfig, buckets_for_data, side_multiple
from onetake.data.catalog.building import Entry
from onetake.data.randomness import rng_at
from onetake.data.wording import counted
from onetake.errors import DataError
from onetake.media import ClipInfo, frame_count, read_frames

CACHE_FORMAT_VERSION = 1  # part of every key, so entries of different formats never meet
_RUINOUS = 4  # times fewer or more frames


@dataclass(frozen=True, slots=True)
class WindowedClip:
    entry: Entry
    size: tuple[int, int]
    frames: int  # in each window
    starts: tuple[int, ...]  # on the resampled timeline
    key: str  # changes with all that changes its pixels, and with nothing else

    def indices(self) -> list[int]:
        """The frames that some window holds. They are stored once, however windows overlap."""
        return sorted({start + offset for start in self.starts for offset in range(self.frames)})

    def read(self, indices: Sequence[int], data: DataSettings, *, resampled: bool = True) -> np.ndarray:
        """uint8 (T, H, W, C) as training sees them. Unless `resampled`, `indices` count stored frames."""
        source, info, fps = self.entry.source, self.entry.info, data.fps if resampled else None
        return read_frames(
            source, info, indices, fps=fps, size=self.size, channels=data.channels, crop=data.crop
        )

    @property
    def stored_frames(self) -> int:
        return self.offset(len(self.starts) - 1) + self.frames

    def offset(self, window: int) -> int:
        """Where a window starts among the stored frames."""
        starts = self.starts[: window + 1]
        return sum(min(later - start, self.frames) for start, later in pairwise(starts))


def cache_key(*parts: object) -> str:
    return hashlib.blake2b(repr((CACHE_FORMAT_VERSION, *parts)).encode(), digest_size=16).hexdigest()


def common_rate(infos: Sequence[ClipInfo], window: int) -> float | None:
    """The rate to resample to, so that windows of equal length span equal time.

    None for gated cine loops: all have the same few frames, which are phases and not seconds.
    """
    if len({info.frames for info in infos}) == 1 and infos[0].frames <= window:
        return None
    return typical_rate(infos)


def typical_rate(infos: Sequence[ClipInfo]) -> float | None:
    rates = [info.fps for info in infos if info.fps and info.frames > 1]
    return median_low(rates) if rates else None


def playback_rate(data: DataSettings, clips: Sequence[WindowedClip]) -> float | None:
    return data.fps or typical_rate([clip.entry.info for clip in clips])


def resampling_notes(entries: Sequence[Entry], fps: float | None, window: int) -> list[str]:
    """The clips that would lose nearly all of their frames at `fps`, or show each many times."""
    ruined = []
    for entry in entries:
        own, kept = entry.info.frames, frame_count(entry.info, fps)
        if 1 == kept < own or _RUINOUS * kept < min(own, window) or kept > _RUINOUS * own:
            ruined.append(f"{entry.name} ({own:,} frames become {kept:,})")
    if not ruined:
        return []
    found = counted("clip", f"that resampling to {fps:.4g} fps ruins", ruined)
    return [f"{found} Choose another --fps, or leave them out with --exclude."]


def window_starts(length: int, frames: int, most: int) -> tuple[int, ...]:
    """Evenly spread from the first frame to the last, overlapping by about half where `most` allows."""
    spare = length - frames
    if spare <= 0:
        return (0,)
    count = min(most, 1 + -(-spare // max(frames // 2, 1)))
    return tuple(np.linspace(0, spare, count).round().astype(int).tolist())


def plan_windows(entries: Sequence[Entry], data: DataSettings, space_factor: int) -> list[WindowedClip]:
    multiple = side_multiple(data.size, space_factor)
    sources = [_source_size(entry, data) for entry in entries]
    if data.buckets:
        buckets = BucketConfig.from_class_name(data.buckets, {"multiple": multiple})
    else:
        buckets = buckets_for_data({height / width for height, width in sources}, data.size, multiple)
    clips = []
    for entry, source in zip(entries, sources, strict=True):
        length = frame_count(entry.info, data.fps)
        # Drawn from the content, so that a clip keeps its bucket whatever else changes.
        shape = buckets(length, *source, rng_at(entry.digest))
        size, frames = (shape.height, shape.width), min(length, data.frames)
        starts = window_starts(length, frames, data.max_windows)
        rate = data.fps if entry.info.fps not in (None, data.fps) else None
        info = entry.info  # a clip that is decoded by no special rule has the same key in every release
        rules = (info.decoding_rules, info.fps, info.window, info.within, *info.blanked)
        parts = (entry.digest, size, frames, starts, rate, data.crop, data.channels)
        key = cache_key(*parts, *rules) if info.decoding_rules else cache_key(*parts)
        clips.append(WindowedClip(entry, size, frames, starts, key))
    return clips


def _source_size(entry: Entry, data: DataSettings) -> tuple[int, int]:
    if data.crop is None:
        return entry.info.height, entry.info.width
    x, y, width, height = data.crop
    if x + width > entry.info.width or y + height > entry.info.height:
        raise DataError(
            f"The crop {x},{y},{width},{height} reaches outside {entry.name}, which is "
            f"{entry.info.width} wide and {entry.info.height} high. Give --crop X,Y,W,H within every "
            "clip, or --crop none."
        )
    return height, width


def typical_pixel_size(clips: Sequence[WindowedClip], data: DataSettings) -> float | None:
    """The median side in millimetres, after resizing. None unless every training clip's is known."""
    sizes = []
    for clip in clips:
        info = clip.entry.info
        if clip.entry.split == "train":
            if info.pixel_size is None:
                return None
            width, height = data.crop[2:] if data.crop else (info.width, info.height)
            sizes.append(info.pixel_size / max(clip.size[0] / height, clip.size[1] / width))
    return float(f"{median(sizes):.4g}") if sizes else None
