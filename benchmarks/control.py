"""How well a demo run follows observed frames, on phantom clips that it never saw."""

import argparse
from pathlib import Path

import numpy as np
from harness import print_table

import onetake
from onetake.data.phantom import EF_RANGE, draw_clip, measure
from onetake.evaluation.realism.fidelity import psnr
from onetake.media import tile, write_picture
from onetake.models.pixels import from_pictures, to_pictures

ANATOMY = ("x", "y", "area", "elongation", "tilt")


def r_squared(measured: list[float], asked: list[float]) -> str:
    return f"{1 - np.mean(np.subtract(measured, asked) ** 2) / np.var(asked):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--count", type=int, default=64)
    parser.add_argument("--picture", type=Path, help="write a long clip's frames here, to look for seams")
    options = parser.parse_args()
    pipe, rng = onetake.load(options.run, device="cpu"), np.random.default_rng(2**32)
    window, tokenizer = pipe.spec.window, pipe.tokenizer
    efs, asked = rng.uniform(*EF_RANGE, (2, options.count)).clip(21, 74).tolist()
    clips = [draw_clip(rng, ef, window, rng.random()) for ef in efs]

    real = [measure(clip) for clip in clips]
    made = [
        measure(pipe(conditions={"ef": ef}, observed={0: clip[0]}, seed=seed).frames[0])
        for seed, (clip, ef) in enumerate(zip(clips, asked, strict=True))
    ]
    rows = [["the new ejection fraction", r_squared([each.ef for each in made], asked)]]
    for name in ANATOMY:
        rows.append(
            [f"the frame's {name}", r_squared(*([getattr(m, name) for m in side] for side in (made, real)))]
        )
    print_table(["first frame and a new label", "R²"], rows)

    shown = np.arange(0, window, 4)
    hidden = np.setdiff1d(np.arange(window), shown)
    nearest = shown[np.abs(hidden[:, None] - shown).argmin(1)]
    scores = {"generated": [], "nearest observed frame": [], "the whole clip's reconstruction": []}
    for seed, clip in enumerate(clips):
        stills = tokenizer.decode(tokenizer.encode(from_pictures(clip[nearest, None])))
        results = (
            pipe(observed={index: clip[index] for index in shown}, seed=seed).frames[0, hidden],
            to_pictures(stills)[:, 0],
            to_pictures(tokenizer.decode(tokenizer.encode(from_pictures(clip[None])), window))[0, hidden],
        )
        for name, result in zip(scores, results, strict=True):
            scores[name].append(psnr(from_pictures(result[None]), from_pictures(clip[None, hidden])).item())
    rows = [[name, f"{np.mean(values):.2f}"] for name, values in scores.items()]
    print_table(["every fourth frame given, through the tokenizer", "PSNR of the others (dB)"], rows)

    long = pipe(count=16, frames=3 * window).frames
    jumps = np.abs(np.diff(long.astype(float), axis=1)).mean((2, 3, 4))
    ratio = jumps[:, window - 1 :].max(1).mean() / jumps[:, : window // 2].max(1).mean()
    print(
        f"Largest change between frames of a continued clip, over that within its first window: {ratio:.2f}x"
    )
    if options.picture:
        write_picture(options.picture, tile(list(long[0, :, None]), window)[0])


if __name__ == "__main__":
    main()
