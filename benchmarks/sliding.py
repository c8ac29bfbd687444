"""Do a model's lung clips slide, or only fade? It is measured on the pixels, beside real clips.

    python benchmarks/sliding.py RUN CLIPS --sheet sliding.png

In a band at the pleura's depth, each patch is compared with itself some frames later. The figure is the share
of that change which the best sideways shift explains. The sheet shows that depth over time, downwards: what
fades gives straight bars, and what slides gives bent ones.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import onetake
from onetake.data.batches import spread_evenly
from onetake.data.catalog import build_catalog

SIDE, FRAMES, COUNT, LAG = 128, 33, 96, 8
BAND, PATCH, REACH = slice(24, 56), 32, 6  # pixels


def real_clips(folder: Path) -> np.ndarray:
    clips = []
    training = [entry for entry in build_catalog(folder).entries if entry.split == "train"]
    for entry in spread_evenly(training, COUNT):
        frames = onetake.read_video(folder / entry.name).frames[:FRAMES]
        pictures = [Image.fromarray(frame.mean(-1).astype(np.uint8)) for frame in frames]
        clips.append([ImageOps.fit(each, (SIDE, SIDE), Image.Resampling.BILINEAR) for each in pictures])
    return np.array([clip for clip in clips if len(clip) == FRAMES], float)


def explained(clips: np.ndarray) -> np.ndarray:
    """(N, T, H, W) to each clip's share."""
    earlier, later = clips[:, :-LAG:4, BAND], clips[:, LAG::4, BAND]
    errors = []
    for shift in range(-REACH, REACH + 1):
        squares = np.square(later - np.roll(earlier, shift, axis=-1))[..., PATCH // 2 : -PATCH // 2]
        errors.append(squares.sum(2).reshape(*squares.shape[:2], -1, PATCH).sum(3))
    return 1 - np.min(errors, axis=0).sum((1, 2)) / errors[REACH].sum((1, 2))


def strips(clips: np.ndarray) -> np.ndarray:
    over_time = clips[:, :, 32:38].mean(2).repeat(2, axis=1)
    brightened = 255 * over_time / over_time.max((1, 2), keepdims=True).clip(min=1)
    return np.hstack(np.concatenate([clips[:, FRAMES // 2], brightened], axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("clips", type=Path)
    parser.add_argument("--sheet", type=Path)
    options = parser.parse_args()
    made = onetake.load(options.model)(count=COUNT, frames=FRAMES, size=(SIDE, SIDE), seed=0).frames.mean(-1)
    real = real_clips(options.clips)
    for name, shares in (("training clips", explained(real)), ("generated", explained(made))):
        print(f"{name}: a shift explains {shares.mean():.0%}, over a tenth in {np.mean(shares > 0.1):.0%}")
    if options.sheet:
        rows = [strips(each) for each in (real[::9][:10], made[:10], made[10:20], made[20:30])]
        Image.fromarray(np.vstack(rows).astype(np.uint8)).save(options.sheet)


if __name__ == "__main__":
    main()
