"""A run's copy screen, for `--no-copies`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onetake.errors import ConfigError, RunError
from onetake.evaluation.copies.filter import SOURCE, CopyFilter
from onetake.evaluation.copies.findings import MEANINGLESS_THRESHOLD, screen_caveats
from onetake.evaluation.copies.screen import CopyScreen
from onetake.evaluation.copies.searching import open_screen
from onetake.pipeline import VideoPipeline
from onetake.pipeline.output import Make
from onetake.run.evidence.clips import clips_of_run, read_run_config

logger = logging.getLogger(__name__)


class RunScreen:
    """It refuses to exist where it could not find a copy, since what it passes is taken as clean."""

    def __init__(self, run: Path, pipe: VideoPipeline) -> None:
        config = read_run_config(run, "Give the run, or leave --no-copies out.")
        if (real := clips_of_run(run, config, pipe, with_labels=False)) is None:
            raise ConfigError(f"{run} was trained on latents, so it has no clips for --no-copies to search.")
        if real.unsearchable:
            raise RunError(
                f"Whether clips of {run} are copies is unknown. {' '.join(real.unsearchable)} "
                f"{real.cure or 'Leave --no-copies out.'} `onetake evaluate SAMPLES --against CLIPS` "
                "searches the clips that you have."
            )
        if (screen := open_screen(real)) is None:
            raise ConfigError(f"{run} has one clip, and --no-copies needs others to set its threshold.")
        if screen.threshold > MEANINGLESS_THRESHOLD:
            raise RunError(
                f"Some real clips of {run} nearly duplicate others, which raises the screen's threshold so "
                "far that copies would pass. Remove the duplicates from the data, or leave --no-copies out."
            )
        self.screen: CopyScreen = screen
        caveats = screen_caveats(screen.calibration_clips, screen.calibrated_on_held_out, screen.threshold)
        self.caveats = [*real.doubts(), *real.unsearched, *caveats]
        for caveat in self.caveats:
            logger.warning("%s", caveat)

    def __call__(self, make: Make, source: Sequence[np.ndarray]) -> Make:
        """`make` without copies of training clips, or of the `source` frames."""
        return CopyFilter(
            self.screen.including(np.stack(source), SOURCE) if len(source) else self.screen, make
        )

    def sentences(self, kept: int, dropped: int) -> list[str]:
        screen = self.screen
        return [
            f"Screened {kept + dropped:,} clips, and dropped {dropped:,} that looked like copies, or were "
            "in a sweep with one.",
            f"Each was compared with {len(screen.names):,} training clips: moved, zoomed, turned, mirrored, "
            "and in any order of frames.",
            f"A similarity above {screen.threshold:.3f} counted as a copy. At most 5% of the "
            f"{screen.calibration_clips:,} real clips that set this threshold exceed it.",
            *self.caveats,
        ]
