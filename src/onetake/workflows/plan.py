"""What a run is about to do, in words."""

from collections import Counter
from collections.abc import Sequence

from onetake.data.latent_cache import LatentClip
from onetake.data.windows import WindowedClip
from onetake.processors import cores
from onetake.progress import duration
from onetake.workflows.opening import Run
from onetake.workflows.tokenizer_stage import trains_tokenizer


def describe_plan(run: Run, clips: Sequence[WindowedClip] | Sequence[LatentClip], *, generator: bool) -> str:
    config, devices, data = run.config, run.devices, run.config.data
    videos = [clip for clip in clips if isinstance(clip, WindowedClip)]
    latents = [clip for clip in clips if isinstance(clip, LatentClip)]
    splits = Counter([clip.entry.split for clip in videos] + [clip.split for clip in latents])
    sizes = Counter([clip.size for clip in videos] + [clip.cells for clip in latents])
    kind = "latents" if latents else "grey (1 channel)" if data.channels == 1 else "colour (3 channels)"
    rate = f"at {data.fps:.4g} fps" if data.fps else "at their own rates"
    rows = {
        "Data": f"{splits['train']:,} clips to train on, {splits['val']:,} held out; {kind}",
        "Shapes": ", ".join(f"{height}x{width} ({count:,})" for (height, width), count in sizes.most_common())
        + f"; up to {data.frames} frames {rate}",
    }

    tokenizer = config.tokenizer
    if videos and (trains_tokenizer(run) or not generator):
        shape = f"{tokenizer.time_factor}x{tokenizer.space_factor}x{tokenizer.space_factor}"
        rows["Tokenizer"] = f"trained here, {shape} pixels to {tokenizer.latent_channels} numbers"
    elif run.tokenizer:
        rows["Tokenizer"] = tokenizer.source or "already trained"
    else:
        rows["Tokenizer"] = "none, so samples are latents. Pictures need --tokenizer"
    if generator:
        flow = "MeanFlow (one step)" if config.flow.type == "mean" else "linear flow"
        rows["Generator"] = f"{config.model.type}, {flow}; conditions: {', '.join(data.condition) or 'none'}"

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
        steps = config.train.steps if generator else tokenizer.train.steps or config.train.steps
        rows["Time"] = f"{steps:,} steps; the time left shows as soon as the first ones are timed"
    return "\n".join(f"{title:<10} {text}" for title, text in rows.items())
