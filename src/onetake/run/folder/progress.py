"""`progress.json`: how far a run is, for other commands to read while it trains."""

import math
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from onetake.run.setup.opening import Run
from onetake.system.storage import atomic_file

PROGRESS_FILE, FINISHED = "progress.json", "finished"
SECONDS_BETWEEN_WRITES = 2


class Progress(BaseModel, allow_inf_nan=False):
    stage: str
    share: float = 0  # of that stage
    seconds_left: float | None = None  # of the whole run

    @classmethod
    def read(cls, run: Path) -> "Progress | None":
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((run / PROGRESS_FILE).read_bytes())
        return None


class StageProgress:
    """Follows one stage's bars. `seconds` is what this stage and then the later ones should take."""

    def __init__(self, run: Run, stage: str, seconds: tuple[float, float] | None = None) -> None:
        self.run, self.stage, self.seconds, self.written = run, stage, seconds, -math.inf
        self(0, None)

    def __call__(self, share: float, bar_left: float | None) -> float | None:
        left, run = None, self.run
        if run.config.minutes:
            left = max(60 * run.config.minutes - run.clock(), 0)
        elif self.seconds:
            left = (self.seconds[0] if bar_left is None else bar_left) + self.seconds[1]
        if run.devices.is_first and time.monotonic() - self.written >= SECONDS_BETWEEN_WRITES:
            self.written = time.monotonic()
            write_progress(run.folder, Progress(stage=self.stage, share=share, seconds_left=left))
        return left


def write_progress(run: Path, progress: Progress) -> None:
    with suppress(OSError), atomic_file(run / PROGRESS_FILE, durable=False) as partial:  # no reason to stop
        partial.write_text(progress.model_dump_json())
