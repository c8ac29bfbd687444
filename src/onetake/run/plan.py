"""What a run is about to do, in words."""

from collections import Counter
from collections.abc import Sequence

from onetake.data.windows import WindowedClip
from onetake.echolvfm.latents import LatentFolder
from onetake.run.opening import Run
from onetake.run.stage import Stage
from onetake.system.processors import cores
from onetake.system.progress import duration
from onetake.system.terminal import printable


def describe_plan(
    run: Run, videos: Sequence[WindowedClip], stages: Sequence[Stage], steps: int | None
) -> str:
    config, devices, data = run.config, run.devices, run.config.data
    latents = run.data.clips if isinstance(run.data, LatentFolder) else []
    splits = Counter([clip.entry.split for clip in videos] + [clip.split for clip in latents])
    sizes = Counter([clip.size for clip in videos] + [clip.cells for clip in latents])
    kind = "latents" if latents else "grey (1 channel)" if data.channels == 1 else "colour (3 channels)"
    rate = f"at {data.fps:.4g} fps" if data.fps else "at their own rates"
    clips = run.data.clips if isinstance(run.data, LatentFolder) else run.data.entries
    tests = sum(clip.split == "test" for clip in clips)
    for_testing = f", {tests:,} kept for testing" * bool(tests)
    rows = {
        "Data": f"{splits['train']:,} clips to train on, {splits['val']:,} held out{for_testing}; {kind}",
        "Shapes": ", ".join(f"{height}x{width} ({count:,})" for (height, width), count in sizes.most_common())
        + ("; stills" if data.frames == 1 else f"; up to {data.frames} frames {rate}"),
    }

    rows |= {stage.name.capitalize(): line for stage in stages if stage.plan and (line := stage.plan(run))}
    where = (
        f"{cores()} CPU core{'s' * (cores() > 1)}" if devices.device.type == "cpu" else devices.device.type
    )
    processes = f", {devices.count} processes ({config.parallel})" * (devices.count > 1)
    rows["Hardware"] = (
        f"{where}{processes}, {str(devices.dtype).removeprefix('torch.')}; preset {config.preset}"
    )
    if config.minutes:
        left = max(60 * config.minutes - run.clock(), 0)
        rows["Time"] = f"{duration(left)} from now, of a budget of {config.minutes:g} minutes"
    else:
        rows["Time"] = f"{steps:,} steps; the time left shows as soon as the first ones are timed"
    readings = [] if isinstance(run.data, LatentFolder) else run.data.readings
    return printable("\n".join([*readings, *(f"{title:<10} {text}" for title, text in rows.items())]))
