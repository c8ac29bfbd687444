"""The real clips that an evaluation or the copy screen compares with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onetake.config import DataSettings, RunConfig
from onetake.data.batches import evenly
from onetake.data.frame_cache import FrameCache
from onetake.data.windows import WindowedClip, plan_windows
from onetake.echolvfm.latents import is_latent_folder
from onetake.errors import ConfigError, DataError
from onetake.evaluation.copies import MOST_CALIBRATION_CLIPS, CopyScreen
from onetake.evaluation.results import Copies, Pair
from onetake.pipeline import VideoPipeline
from onetake.workflows.opening import cache_folder, read_catalog
from onetake.workflows.run_folder import Record, clip_digests
from onetake.workflows.settings import read_stored

CLOSEST_PAIRS = 6


@dataclass(frozen=True)
class RealClips:
    clips: list[WindowedClip]
    cache: FrameCache
    data: DataSettings
    changed: int = 0  # clips that are not as the run's record has them

    def split(self, *names: str) -> list[WindowedClip]:
        return [clip for clip in self.clips if clip.entry.split in names]

    def pictures(self, clips: Sequence[WindowedClip], *, whole: bool = False) -> Iterator[np.ndarray]:
        """Each one's first window, or all its stored frames, as uint8 (T, H, W, C)."""
        self.cache.fill(clips, self.data)
        for clip in clips:
            yield (self.cache.read(clip) if whole else self.cache.window(clip)).movedim(0, -1).numpy()

    def doubts(self) -> Iterator[str]:
        """Why these clips may not be all that the model has seen."""
        if self.changed:
            yield f"{self.changed:,} clips were added, removed or changed since the training."
        if self.data.views:
            yield "The model also trained on zoomed and shifted views, whose copies the screen can miss."

    def screen(self, training: Sequence[WindowedClip], held_out: Sequence[WindowedClip]) -> CopyScreen | None:
        """None if there is nothing to calibrate it on."""
        if not training or (not held_out and len(training) < 2):
            return None
        own = None if held_out else evenly(range(len(training)), MOST_CALIBRATION_CLIPS)
        unseen = [training[index] for index in own] if own else evenly(held_out, MOST_CALIBRATION_CLIPS)
        return CopyScreen(self.pictures(training, whole=True), self.pictures(unseen), own)


def read_run_config(run: Path, cure: str) -> RunConfig:
    if not (run / "config.yaml").is_file() or not (run / "record.json").is_file():
        raise ConfigError(f"{run} is not a run, and only a run knows its real clips. {cure}")
    return read_stored(run / "config.yaml")


def clips_of_run(run: Path, config: RunConfig, pipe: VideoPipeline) -> RealClips | None:
    """None for a run that was trained on latents."""
    data, cache = config.data, cache_folder(config, run)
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


def find_copies(
    screen: CopyScreen,
    searched: Sequence[WindowedClip],
    made: Sequence[np.ndarray],
    names: Sequence[int | str],
) -> Copies:
    matches = screen.nearest(made)
    ranked = sorted(enumerate(matches), key=lambda item: -item[1].similarity)
    closest = [
        Pair(
            generated=names[place],
            frames=len(made[place]),
            size=made[place].shape[1:3],
            real=searched[match.index].entry.name,
            similarity=match.similarity,
            shift=match.shift,
            mirrored=match.mirrored,
        )
        for place, match in ranked[:CLOSEST_PAIRS]
    ]
    return Copies(
        share=sum(map(screen.flags, matches)) / len(matches),
        threshold=screen.threshold,
        calibration_clips=screen.calibration_clips,
        calibrated_on_held_out=screen.calibrated_on_held_out,
        searched_clips=len(searched),
        closest=closest,
    )
