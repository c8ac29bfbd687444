"""The stage that decodes the clips into the frame cache."""

from onetake.run.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say


def decode_clips(run: Run, products: Products) -> None:
    devices, clips = run.devices, products.clips
    if clips:
        decoded = run.frames.fill(clips[devices.rank :: devices.count], run.config.data)
        say(f"Decoded {devices.total(decoded):,} of {len(clips):,} clips.")


FRAMES = Stage("frames", decode_clips)
