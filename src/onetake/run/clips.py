"""Find the real clips of a finished run again."""

import logging
from pathlib import Path

from onetake.config.schema import RunConfig
from onetake.data.frame_cache import FrameCache
from onetake.data.windows import plan_windows
from onetake.echolvfm.latents import is_latent_folder
from onetake.errors import ConfigError, DataError
from onetake.evaluation.copies import CopyScreen
from onetake.evaluation.copy_findings import screen_caveats
from onetake.evaluation.real_clips import RealClips
from onetake.pipeline import VideoPipeline
from onetake.run.folder import Record, cache_folder, clip_digests
from onetake.run.opening import read_catalog
from onetake.run.settings import read_stored

logger = logging.getLogger(__name__)


def read_run_config(run: Path, cure: str) -> RunConfig:
    if not (run / "config.yaml").is_file() or not (run / "record.json").is_file():
        raise ConfigError(f"{run} is not a run, and only a run knows its real clips. {cure}")
    return read_stored(run / "config.yaml")


def clips_of_run(run: Path, config: RunConfig, pipe: VideoPipeline) -> RealClips | None:
    """None for a run that was trained on latents."""
    data, cache = config.data, cache_folder(config.cache, run)
    if not pipe.tokenizer or is_latent_folder(Path(data.path)):
        return None
    if not Path(data.path).exists():
        raise DataError(
            f"{run} was trained on {data.path}, which is gone. Put the clips back, or give their new "
            f"place as data.path in {run / 'config.yaml'}."
        )
    entries = read_catalog(data, cache).entries
    changed = {name for name, _ in clip_digests(entries).items() ^ Record.read(run).clips.items()}
    # Training plans its buckets without the test clips. The same plan finds the same cache entries.
    factor = pipe.tokenizer.grid.space_factor
    clips = plan_windows([each for each in entries if each.split != "test"], data, factor)
    if any(each.split == "test" for each in entries):
        clips += [clip for clip in plan_windows(entries, data, factor) if clip.entry.split == "test"]
    return RealClips(clips, FrameCache(cache / "frames"), data, len(changed))


def screen_of_run(run: Path, pipe: VideoPipeline) -> CopyScreen:
    cure = "Give the run, or leave --no-copies out."
    run = run.expanduser()
    if (real := clips_of_run(run, read_run_config(run, cure), pipe)) is None:
        raise ConfigError(f"{run} was trained on latents, so it has no clips for --no-copies to search.")
    if (screen := real.screen(real.split("train"), real.split("val", "test"))) is None:
        raise ConfigError(f"{run} has one clip, and --no-copies needs others to set its threshold.")
    caveats = screen_caveats(screen.calibration_clips, screen.calibrated_on_held_out, screen.threshold)
    for caveat in (*real.doubts(), *caveats):
        logger.warning("%s", caveat)
    return screen
