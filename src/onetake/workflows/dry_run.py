"""`train --dry-run`: what a run would do and take. It keeps no weights and no settings."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import psutil

from onetake.data.batches import spread_evenly
from onetake.data.catalog.contact_sheet import captioned
from onetake.data.windows import WindowedClip
from onetake.media import tile, write_picture
from onetake.pipeline.output import describe_label
from onetake.run.setup.forecast import Forecast, forecast
from onetake.run.setup.opening import SECONDS_FOR_DRY_READING, Run
from onetake.run.setup.plan import split_rows
from onetake.run.stage import Stage
from onetake.system.progress import amount, duration
from onetake.system.terminal import columns

SHEET, SHEET_CLIPS, SHEET_FRAMES, SHEET_SIDE = "plan.png", 12, 4, 128
FEW_UPDATES = 1000


def dry_run(run: Run, clips: Sequence[WindowedClip], stages: Sequence[Stage]) -> str:
    unread = run.data.unread
    read = [clip for clip in clips if clip.entry.name not in unread]
    reading = SECONDS_FOR_DRY_READING * len(unread) / max(len(read), 1)
    found = forecast(run, clips, stages, run.clock() + reading)
    seconds = {"reading": reading} | found.seconds
    rows = [
        [name.capitalize(), duration(each), f"{found.updates[name]:,}" if name in found.updates else ""]
        for name, each in seconds.items()
        if each >= 0.5 or name in found.updates
    ]
    on_device = f", and {amount(found.device_memory)} on the GPU" * bool(found.device_memory)
    rows = [["Stage", "time", "updates"], *rows, ["In all", duration(sum(seconds.values())), ""]]
    lines = [
        f"\n{columns(split_rows(run))}\n\n{columns(rows)}\n",
        f"Memory     about {amount(found.memory)} of {amount(psutil.virtual_memory().total)}{on_device}",
        f"Disk       about {amount(found.disk)}",
    ]
    if read:
        _write_sheet(run, read)
        lines.append(f"Sheet      {run.folder / SHEET} shows clips as the model will see them")
    if unread:
        lines.append(
            f"{len(unread):,} clips were not opened, and count as like the others. If some of them turn out "
            "damaged, or no clips, the split will differ. `onetake inspect` opens them all."
        )
    return "\n".join([*lines, *_advice(run, found)])


def _advice(run: Run, found: Forecast) -> Iterator[str]:
    if (updates := found.updates.get("generator", FEW_UPDATES)) < FEW_UPDATES:
        cure = f"Give --steps {FEW_UPDATES} or more"
        if run.config.minutes:
            cure = f"Lower --size or --frames, or give --steps {FEW_UPDATES} to see how long those take"
        yield f"The budget is too small: good clips take more than {updates:,} generator updates. {cure}."


def _write_sheet(run: Run, clips: Sequence[WindowedClip]) -> None:
    """Some frames of each clip's first window, enlarged without smoothing."""
    strips = []
    for clip in spread_evenly(clips, SHEET_CLIPS):
        frames = clip.read(spread_evenly(range(clip.frames), SHEET_FRAMES), run.config.data)
        zoom = math.ceil(SHEET_SIDE / max(clip.size))
        labels = (
            f"{name} {describe_label(clip.entry.labels.get(name))}" for name in run.config.data.condition
        )
        strip = np.hstack(list(frames.repeat(zoom, 1).repeat(zoom, 2)))
        strips.append(captioned(strip, ", ".join([clip.entry.name, *labels]))[None])
    write_picture(run.folder / SHEET, tile(strips, 2)[0])
