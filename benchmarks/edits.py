"""How well a phantom run with the label `ef` edits fresh clips and closes loops, by their geometry."""

import argparse
from pathlib import Path

import numpy as np
from control import ANATOMY, r_squared
from harness import print_table

import onetake
from onetake.data.phantom import EF_RANGE, draw_clip, measure
from onetake.media import tile, write_picture


def steps_of(clips: np.ndarray) -> np.ndarray:
    """(N, T): the mean change into each frame. The first is the closing step."""
    return np.abs(clips.astype(float) - np.roll(clips, 1, axis=1)).mean((2, 3, 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--count", type=int, default=64)
    parser.add_argument("--strength", type=float, nargs="+", default=[0.25, 0.5, 0.75])
    parser.add_argument("--picture", type=Path, help="write a clip, its edits and a loop here")
    options = parser.parse_args()
    pipe, rng = onetake.load(options.run, device="cpu"), np.random.default_rng(2**32)
    efs, asked = rng.uniform(*EF_RANGE, (2, options.count)).clip(21, 74).tolist()
    clips = [draw_clip(rng, ef, pipe.spec.window, rng.random()) for ef in efs]
    real, shown, rows = [measure(clip) for clip in clips], [clips[0]], []
    for strength in options.strength:
        edited = [
            pipe(source=clip, strength=strength, conditions={"ef": ef}, seed=seed).frames[0]
            for seed, (clip, ef) in enumerate(zip(clips, asked, strict=True))
        ]
        made = [measure(clip) for clip in edited]
        kept = [r_squared(*([getattr(m, name) for m in side] for side in (made, real))) for name in ANATOMY]
        rows.append([f"{strength:g}", r_squared([each.ef for each in made], asked), *kept])
        shown.append(edited[0])
    print_table(["strength", "R² of the new ef", *(f"R² of the {name}" for name in ANATOMY)], rows)

    rows = []
    for loop in (False, True):
        made = pipe(conditions=[{"ef": ef} for ef in asked], loop=loop).frames
        steps = steps_of(made)
        closes = np.mean(steps[:, 0] <= steps[:, 1:].max(1))
        figures = (f"{each.mean():.2f}" for each in (steps[:, 0], steps[:, 1:].max(1), steps[:, 1:]))
        rows.append([str(loop), f"{closes:.0%}", *figures, r_squared([measure(c).ef for c in made], asked)])
    print_table(["loop", "clips that close", "closing step", "largest other", "mean step", "R² of ef"], rows)
    if options.picture:
        write_picture(options.picture, tile([f[None] for clip in [*shown, made[0]] for f in clip[::2]], 9)[0])


if __name__ == "__main__":
    main()
