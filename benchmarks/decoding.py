"""Time `read_frames` against a plain PyAV loop that converts each frame and then resizes it.

python benchmarks/decoding.py FOLDER [--size 64] [--rounds 5]
"""

import argparse
import time
from pathlib import Path
from statistics import median

import av
import numpy as np

from onetake.media import ClipInfo, Source, discover, probe, read_frames

SUFFIXES = {".mp4", ".mov", ".mkv", ".webm", ".avi", ".mpeg", ".mpg"}


def plain_loop(source: Source, info: ClipInfo, side: int, channels: int) -> np.ndarray:
    with av.open(str(source.path)) as container:
        converted = (frame.reformat(format="rgb24") for frame in container.decode(video=0))
        return np.stack([frame.reformat(side, side).to_ndarray() for frame in converted])


def onetake_loop(source: Source, info: ClipInfo, side: int, channels: int) -> np.ndarray:
    return read_frames(source, info, range(info.frames), fps=None, size=(side, side), channels=channels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    videos = [source for source in discover(options.folder)[0] if source.path.suffix.lower() in SUFFIXES]
    clips = [(source, probe(source)) for source in videos]
    if not clips:
        parser.error(f"{options.folder} holds no video file")
    channels = max(info.channels for _, info in clips)
    frames = sum(info.frames for _, info in clips)
    print(f"{len(clips)} clips, {frames:,} frames, to {options.size} px and {channels} channel(s)")

    ratios = []
    for turn in range(options.rounds):
        seconds = {plain_loop: 0.0, onetake_loop: 0.0}
        for source, info in clips:
            # Clip by clip and in changing order, so that load and caches touch both alike.
            for loop in list(seconds)[:: 1 if turn % 2 else -1]:
                start = time.perf_counter()
                loop(source, info, options.size, channels)
                seconds[loop] += time.perf_counter() - start
        ours, plain = seconds[onetake_loop], seconds[plain_loop]
        ratios.append(ours / plain)
        print(f"read_frames {frames / ours:,.0f} frames/s, plain loop {frames / plain:,.0f} frames/s")
    print(f"time of read_frames / plain loop: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
