"""Read folders of clips that belong to no run, so that they can be compared."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any

from onetake.config.schema import DataSettings
from onetake.data.buckets import size_that_gives
from onetake.data.caches.frames import FrameCache
from onetake.data.catalog import Entry, build_catalog
from onetake.data.labels.tables import header_key
from onetake.data.windows import common_rate, plan_windows, typical_rate
from onetake.errors import DataError
from onetake.evaluation.real_clips import RealClips
from onetake.media import frame_count
from onetake.pipeline import VideoPipeline
from onetake.system.progress import bar

logger = logging.getLogger(__name__)

LARGEST_SIDE, MOST_FRAMES = 128, 33


def read_alike(made: Path, real: Path, scratch: Path) -> tuple[RealClips, RealClips]:
    """Both at the size and length of the smaller and shorter, or those alone would tell them apart."""
    folders = [_entries(made), _entries(real)]
    infos = [[entry.info for entry in entries] for entries in folders]
    gated = not any(common_rate(each, MOST_FRAMES) for each in infos)
    # Generated clips have their model's rate, to which training brought the real ones too.
    fps = None if gated else typical_rate(infos[0]) or typical_rate(infos[1])
    side = min(math.isqrt(median_low(info.height * info.width for info in each)) for each in infos)
    settings: dict[str, Any] = {
        "size": max(min(side, LARGEST_SIDE), 8),
        "frames": min(MOST_FRAMES, *(median_low(frame_count(info, fps) for info in each) for each in infos)),
        "fps": fps,
        "channels": max(info.channels for each in infos for info in each),
    }
    data = DataSettings(**settings)
    clips, first = plan_windows([*folders[0], *folders[1]], data, space_factor=1), len(folders[0])
    cache = FrameCache(scratch / "frames")
    return RealClips(clips[:first], cache, data), RealClips(clips[first:], cache, data)


def read_for(pipe: VideoPipeline, folder: Path, table: Path | str | None, scratch: Path) -> RealClips:
    """As the model read its training clips. Which of them it has seen is unknown."""
    spec, tokenizer = pipe.spec, pipe.tokenizer
    if not tokenizer:
        raise DataError(
            "This model has no tokenizer. Make clips with `sample --tokenizer`, and compare those."
        )
    reading: dict[str, Any] = {
        "auto_crop": spec.auto_crop,
        "crop": spec.crop,
        "keep_text": spec.burned_in_text == "kept",
    }
    entries = []
    for entry in _entries(folder, columns=None, labels=table, **reading):
        own = {header_key(name): label for name, label in entry.labels.items()}
        entries.append(replace(entry, labels={name: own.get(header_key(name)) for name in spec.labels.names}))
    factor, channels = tokenizer.grid.space_factor, tokenizer.grid.channels
    shape = {"size": size_that_gives(pipe.sizes, factor), "frames": spec.window, "channels": channels}
    data = DataSettings(
        **reading, **shape, fps=common_rate([e.info for e in entries], spec.window) and spec.fps
    )
    clips = plan_windows(entries, data, factor)
    return RealClips(clips, FrameCache(scratch / "frames"), data, searches_all=True)


def _entries(folder: Path, columns: Sequence[str] | None = (), **options: Any) -> Sequence[Entry]:
    if not folder.exists():
        raise DataError(f"There is no folder {folder}. Check the path.")
    with bar("Reading") as advance:
        catalog = build_catalog(folder, columns=columns, on_progress=advance, **options)
    if catalog.skipped:
        logger.warning("Skipped %d in %s. `onetake inspect` lists them.", len(catalog.skipped), folder)
    if len(catalog.entries) < 2:
        raise DataError(f"{folder} holds one clip. Comparing takes at least 2 on each side.")
    return catalog.entries
