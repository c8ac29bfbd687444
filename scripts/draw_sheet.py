"""Draw a run's real frames above its generated ones: python scripts/draw_sheet.py RUN PICTURE"""

import sys
from pathlib import Path

import numpy as np

import onetake
from onetake.data.batches import spread_evenly
from onetake.media import tile, write_picture
from onetake.run.evidence.clips import clips_of_run, read_run_config

COLUMNS = 8


def main(run: Path, picture: Path) -> None:
    """A row of real clips' middle frames, two of generated ones', and one generated clip over time."""
    pipe = onetake.load(run)
    real, made = clips_of_run(run, read_run_config(run, ""), pipe), pipe(2 * COLUMNS).frames
    clips = [*real.pictures((spread_evenly(real.clips, COLUMNS) * COLUMNS)[:COLUMNS]), *made]
    over_time = made[0][np.linspace(0, len(made[0]) - 1, COLUMNS).astype(int)]
    frames = [*(clip[len(clip) // 2] for clip in clips), *over_time]
    write_picture(picture, tile([frame[None] for frame in frames], COLUMNS)[0])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
