"""Compare a folder of real clips with another folder, or with a model that does not know its clips."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any

from onetake.config.schema import DataSettings
from onetake.data.batches import spread_evenly
from onetake.data.buckets import size_that_gives
from onetake.data.caches.frames import FrameCache
from onetake.data.catalog import Entry, build_catalog
from onetake.data.labels.tables import header_key
from onetake.data.windows import common_rate, plan_windows, typical_rate
from onetake.errors import DataError
from onetake.evaluation.adherence import Measure
from onetake.evaluation.judge import RunJudge
from onetake.evaluation.network_features import NetworkFeatures
from onetake.evaluation.real_clips import RealClips, find_copies
from onetake.evaluation.realism import FEWEST, compare, extract
from onetake.evaluation.results import Evaluation
from onetake.evaluation.usefulness.learners import Predictor
from onetake.media import frame_count
from onetake.pipeline import VideoPipeline
from onetake.system.progress import bar
from onetake.system.scratch import temporary_folder

logger = logging.getLogger(__name__)

LARGEST_SIDE, MOST_FRAMES = 128, 33


@contextmanager
def open_folders(made: Path, real: Path) -> Iterator[tuple[RealClips, RealClips]]:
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
    with temporary_folder() as scratch:
        cache = FrameCache(scratch)
        yield RealClips(clips[:first], cache, data), RealClips(clips[first:], cache, data)


def compare_folders(
    found: Evaluation, made: RealClips, real: RealClips, count: int, network: NetworkFeatures | None
) -> None:
    judged, reference = spread_evenly(made.clips, count), spread_evenly(real.clips, count)
    found.reference, found.generated_clips, found.real_clips = "folder", len(judged), len(reference)
    pictures = list(made.pictures(judged))
    sets = {"generated": extract(pictures, network)}
    found.realism = compare(sets, extract(real.pictures(reference), network), found.seed)
    if screen := real.screen(real.clips, []):
        found.copies = find_copies(screen, pictures, [clip.entry.name for clip in judged])
    if len(judged) < len(made.clips):
        found.notes.append(f"{count:,} of {len(made.clips):,} clips were judged and screened. Raise --count.")


def judge_against(
    found: Evaluation,
    pipe: VideoPipeline,
    folder: Path,
    table: Path | str | None,
    scratch: Path,
    count: int,
    network: NetworkFeatures,
    measure: Measure | None,
    predictor: Predictor | None,
) -> None:
    """A model against clips that are read as its training clips were. Which it has seen is unknown."""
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
    real = RealClips(plan_windows(entries, data, factor), FrameCache(scratch / "frames"), data)
    found.notes.append(
        "The model may have trained on the clips that count as held out here, which would flatter it. "
        "Copies are searched for among the given clips alone."
    )
    RunJudge(found, pipe, replace(real, searches_all=True), count, network).judge(measure, predictor)


def _entries(folder: Path, columns: Sequence[str] | None = (), **options: Any) -> Sequence[Entry]:
    if not folder.exists():
        raise DataError(f"There is no folder {folder}. Check the path.")
    with bar("Reading") as advance:
        catalog = build_catalog(folder, columns=columns, on_progress=advance, **options)
    if catalog.skipped:
        logger.warning("Skipped %d in %s. `onetake inspect` lists them.", len(catalog.skipped), folder)
    if len(catalog.entries) < FEWEST:
        raise DataError(f"{folder} holds one clip. Comparing takes at least {FEWEST} on each side.")
    return catalog.entries
