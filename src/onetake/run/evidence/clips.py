"""Find the real clips of a run again, and all that its model has seen."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from onetake.config.schema import DataSettings, RunConfig
from onetake.data.caches.frames import FrameCache
from onetake.data.catalog import Catalog, build_catalog
from onetake.data.labels.stored_copy import CopiedRow, LabelCopy
from onetake.data.windows import WindowedClip, cache_key, plan_windows
from onetake.data.wording import listed
from onetake.echolvfm.latents import is_latent_folder
from onetake.errors import ConfigError, DataError, OnetakeError
from onetake.evaluation.real_clips import RealClips
from onetake.pipeline import VideoPipeline
from onetake.run.folder.places import moved_along, relocated, run_around
from onetake.run.folder.record import Record, cache_folder, clip_digests, decoding_rules_of
from onetake.run.folder.seen import Seen
from onetake.run.setup.relabelling import check_kinds
from onetake.run.setup.settings import read_stored
from onetake.system.ownership import is_run
from onetake.system.progress import bar


def read_run_config(run: Path, cure: str) -> RunConfig:
    if not is_run(run):
        raise ConfigError(f"{run} is not a run, and only a run knows its real clips. {cure}")
    return relocated(read_stored(run / "config.yaml"), run, Record.read(run))


def read_catalog(
    data: DataSettings,
    cache: Path,
    record: Record | None = None,
    *,
    leaves_index: bool = True,
    **options: Any,
) -> Catalog:
    """With the split of the run's `record`, and with its labels if their tables are gone."""
    if record:
        options |= {"kept": record.kept, "earlier": record.splits(options.get("earlier", {}))}
    with bar("Reading") as advance:
        index = cache / f"catalog-{cache_key(data.path)}.json"
        options |= {"index": index if leaves_index or index.exists() else None, "on_progress": advance}
        return build_catalog(**data.model_dump(), columns=data.condition, **options)


def clips_of_run(
    run: Path, config: RunConfig, pipe: VideoPipeline, *, with_labels: bool = True
) -> RealClips | None:
    """Split by what the model has really seen. None for a run that was trained on latents."""
    if (real := present_clips(run, config, pipe, with_labels=with_labels)) is None:
        return None
    if with_labels:
        check_kinds(pipe.spec.labels, [clip.entry.labels for clip in real.clips], run)
    seen = read_seen(run) or _seen_without_list(run, config, real.clips)
    for parent, its_config in _ancestors(config):
        if lost := {clip.digest for clip in seen.find_earlier(real)[1]}:
            with suppress(OnetakeError):  # its clips are gone too, which is said below
                seen = _decoded_again(seen, lost, present_clips(parent, its_config, pipe, with_labels=False))
    real, lost_clips = seen.applied_to(real), seen.find_earlier(real)[1]
    if not lost_clips:
        return real
    caches = {clip.cache or str(real.cache.folder) for clip in lost_clips}
    named = listed([clip.name for clip in lost_clips], 3)
    return replace(real, cure=f"Put back {named} where they were trained on, or restore {listed([*caches])}.")


def read_seen(run: Path) -> Seen | None:
    if not (seen := Seen.read(run)):
        return None
    record = Record.read(run)
    caches = {old: moved_along(old, run, record) for old in {clip.cache for clip in seen.clips} if old}
    clips = [clip.model_copy(update={"cache": caches.get(clip.cache or "")}) for clip in seen.clips]
    return seen.model_copy(update={"clips": clips})


def _ancestors(config: RunConfig) -> Iterator[tuple[Path, RunConfig]]:
    visited = set()
    with suppress(OnetakeError):  # one that is gone, damaged or an export ends the line
        while config.init and (run := run_around(Path(config.init))) not in visited:
            visited.add(run)
            yield run, (config := read_run_config(run, ""))


def _decoded_again(seen: Seen, lost: set[str], parent: RealClips | None) -> Seen:
    """Put the `lost` digests back in the cache of the run that trained on them."""
    if not parent:
        return seen
    found = {clip.entry.digest: clip for clip in parent.clips if clip.entry.digest in lost}
    parent.cache.fill([*found.values()], parent.data)
    places = {digest: {"key": clip.key, "cache": str(parent.cache.folder)} for digest, clip in found.items()}
    return seen.model_copy(update={"clips": [c.model_copy(update=places.get(c.digest)) for c in seen.clips]})


def _seen_without_list(run: Path, config: RunConfig, clips: Sequence[WindowedClip]) -> Seen:
    seen = Seen.from_record(Record.read(run).clips, [clip.entry for clip in clips], config)
    keys = {clip.entry.digest: clip.key for clip in clips}
    located = [clip.model_copy(update={"key": keys.get(clip.digest)}) for clip in seen.clips]
    return seen.model_copy(update={"clips": located})


def present_clips(
    run: Path, config: RunConfig, pipe: VideoPipeline, *, with_labels: bool = True, **options: Any
) -> RealClips | None:
    data, cache, record = config.data, cache_folder(config.cache, run), Record.read(run)
    if not pipe.tokenizer or is_latent_folder(Path(data.path)):
        return None
    if not Path(data.path).exists():
        raise DataError(
            f"{run} was trained on {data.path}, which is gone. Put the clips back, or give their new "
            f"place as data.path in {run / 'config.yaml'}, or to `onetake train CLIPS --out {run}`."
        )
    try:
        entries = read_catalog(data, cache, record, **options).entries
    except DataError as error:
        if record.kept:
            raise
        if with_labels:
            raise DataError(
                f"{error} An earlier release made {run}, and kept no copy of its labels."
            ) from None
        # Without its table, what the run has not trained on is held out.
        names = {clip.name for clip in (Seen.read(run) or Seen.from_record(record.clips, [], config)).clips}
        rows = {
            name: CopiedRow(split="train" if name in names else "val", group=name) for name in record.clips
        }
        bare = data.model_copy(update={"labels": None, "joined_labels": []})
        entries = read_catalog(
            bare, cache, kept=LabelCopy(tables=["Its table"], rows=rows), **options
        ).entries
    compared = slice(None if with_labels else 1)  # a clip's digests are of its content, then of its labels
    then, now = (
        {(n, d[compared]) for n, d in each.items()} for each in (record.clips, clip_digests(entries))
    )
    changed = {name for name, _ in then ^ now}
    changed |= {name for name, _ in decoding_rules_of(entries).items() ^ record.decoding_rules.items()}
    # Training plans its buckets without the test clips. The same plan finds the same cache entries.
    factor = pipe.tokenizer.grid.space_factor
    clips = plan_windows([each for each in entries if each.split != "test"], data, factor)
    if any(each.split == "test" for each in entries):
        clips += [clip for clip in plan_windows(entries, data, factor) if clip.entry.split == "test"]
    return RealClips(clips, FrameCache(cache / "frames"), data, len(changed))


def seen_by_initial(init: str | None, initial: VideoPipeline | None) -> Seen:
    """What a run has seen before its first update. Only a run, unlike its export, knows its clips."""
    if not (init and initial):
        return Seen()
    run = run_around(Path(init))
    try:
        config = read_run_config(run, "")
        frames = FrameCache(cache_folder(config.cache, run) / "frames")
        if not (seen := read_seen(run)):
            real = present_clips(run, config, initial, with_labels=False, leaves_index=False)
            seen = _seen_without_list(run, config, real.clips if real else [])
    except OnetakeError:
        return Seen(initial="unknown")
    return seen.handed_on(frames)
