"""Find the real clips of a finished run again."""

from collections.abc import Sequence
from pathlib import Path

from onetake.config.schema import RunConfig
from onetake.data.frame_cache import FrameCache
from onetake.data.windows import WindowedClip, plan_windows
from onetake.echolvfm.latents import is_latent_folder
from onetake.errors import ConfigError, DataError, OnetakeError
from onetake.evaluation.real_clips import RealClips
from onetake.pipeline import VideoPipeline
from onetake.run.findings import run_around
from onetake.run.folder import Record, cache_folder, clip_digests, clip_treatments
from onetake.run.opening import read_catalog
from onetake.run.relabelling import check_kinds
from onetake.run.seen import Seen
from onetake.run.settings import read_stored


def read_run_config(run: Path, cure: str) -> RunConfig:
    if not (run / "config.yaml").is_file() or not (run / "record.json").is_file():
        raise ConfigError(f"{run} is not a run, and only a run knows its real clips. {cure}")
    return read_stored(run / "config.yaml")


def clips_of_run(
    run: Path, config: RunConfig, pipe: VideoPipeline, *, with_labels: bool = True
) -> RealClips | None:
    """Split by what the model has really seen. None for a run that was trained on latents."""
    if (real := _present_clips(run, config, pipe)) is None:
        return None
    if with_labels:
        check_kinds(pipe.spec.labels, [clip.entry.labels for clip in real.clips], run)
    return (Seen.read(run) or _seen_without_list(run, config, real.clips)).applied_to(real)


def _seen_without_list(run: Path, config: RunConfig, clips: Sequence[WindowedClip]) -> Seen:
    seen = Seen.from_record(Record.read(run).clips, [clip.entry for clip in clips], config)
    keys = {clip.entry.digest: clip.key for clip in clips}
    located = [clip.model_copy(update={"key": keys.get(clip.digest)}) for clip in seen.clips]
    return seen.model_copy(update={"clips": located})


def _present_clips(run: Path, config: RunConfig, pipe: VideoPipeline) -> RealClips | None:
    data, cache = config.data, cache_folder(config.cache, run)
    if not pipe.tokenizer or is_latent_folder(Path(data.path)):
        return None
    if not Path(data.path).exists():
        raise DataError(
            f"{run} was trained on {data.path}, which is gone. Put the clips back, or give their new "
            f"place as data.path in {run / 'config.yaml'}."
        )
    entries = read_catalog(data, cache).entries
    record = Record.read(run)
    changed = {name for name, _ in clip_digests(entries).items() ^ record.clips.items()}
    changed |= {name for name, _ in clip_treatments(entries).items() ^ record.treatments.items()}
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
        if not (seen := Seen.read(run)):
            real = _present_clips(run, config, initial)
            seen = _seen_without_list(run, config, real.clips if real else [])
    except OnetakeError:
        return Seen(initial="unknown")
    return seen.handed_on(frames)
