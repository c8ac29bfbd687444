"""How well a phantom run's masks and clips fit each other, by the phantom's geometry and not by the model.

python benchmarks/masks.py write phantom [--two-frames]
onetake train phantom --out runs/masks --condition ef --minutes 10
python benchmarks/masks.py score runs/masks
"""

import argparse
from pathlib import Path

import numpy as np
from harness import print_table
from scipy import ndimage

import onetake
from onetake.data import phantom
from onetake.media import tile, write_picture
from onetake.media.overlay import overlay

NAMES = {1: "chamber", 2: "wall"}
WALL_LEVEL = (phantom.TISSUE + phantom.WALL) / 2


def read_geometry(clip: np.ndarray) -> np.ndarray:
    """Classes (T, H, W) from brightness alone: the dark centre, and the bright ring around it."""
    masks = np.zeros(clip.shape[:3], np.uint8)
    for frame, mask in zip(clip[..., 0] / 255, masks, strict=True):
        chamber = _central(frame < (phantom.BLOOD + phantom.WALL) / 2)
        bright = ndimage.gaussian_filter(np.where(ndimage.binary_dilation(chamber), phantom.WALL, frame), 0.8)
        mask[_central(ndimage.binary_fill_holes(bright > WALL_LEVEL))] = 2
        mask[chamber] = 1
    return masks


def _central(inside: np.ndarray) -> np.ndarray:
    regions, _ = ndimage.label(ndimage.binary_opening(inside))
    return (regions == regions[36, 32]) & (regions > 0)


def fit(clips: list[np.ndarray], masks: list[np.ndarray], frames: list | None = None) -> list[str]:
    """The mean Dice of each class, and of both."""
    scores = []
    for clip, mask, kept in zip(clips, masks, frames or [slice(None)] * len(clips), strict=True):
        pairs = [(read_geometry(clip[kept]) == each, mask[kept] == each) for each in NAMES]
        scores.append([2 * (a & b).sum() / max(a.sum() + b.sum(), 1) for a, b in pairs])
    return [f"{score:.3f}" for score in (*np.mean(scores, axis=0), np.mean(scores))]


def extremes(masks: np.ndarray) -> list[int]:
    """End-diastole and end-systole."""
    areas = (masks == 1).sum((1, 2))
    return [int(areas.argmax()), int(areas.argmin())]


def only_extremes(masks: np.ndarray) -> np.ndarray:
    return masks * np.isin(np.arange(len(masks)), extremes(masks))[:, None, None]


def score(run: Path, count: int, picture: Path | None) -> None:
    pipe, rng = onetake.load(run, device="cpu"), np.random.default_rng(2**32)
    fresh = [
        phantom.draw_with_masks(rng, rng.uniform(*phantom.EF_RANGE), pipe.spec.window, rng.random())
        for _ in range(count)
    ]
    real, true = map(list, zip(*fresh, strict=True))
    made = pipe(count)
    fitted = [pipe(mask=mask, seed=seed).frames[0] for seed, mask in enumerate(true)]
    sparse = [pipe(mask=only_extremes(mask), seed=seed).frames[0] for seed, mask in enumerate(true)]
    rows = [
        ["real clips and their masks: the judge's ceiling", *fit(real, true)],
        ["generated clips and their masks", *fit(list(made.frames), list(made.masks))],
        ["clips for given masks", *fit(fitted, true)],
        ["clips for two given frames, in those frames", *fit(sparse, true, list(map(extremes, true)))],
        ["generated clips and unrelated masks: chance", *fit(list(made.frames), true)],
    ]
    print_table(["Dice", *NAMES.values(), "mean"], rows)
    if picture:
        shown = [
            made.frames[0],
            overlay(made.frames[0], made.masks[0]),
            fitted[0],
            overlay(fitted[0], true[0]),
        ]
        write_picture(picture, tile([frame[None] for clip in shown for frame in clip[:16:2]], 8)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("verb", choices=["write", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--two-frames", action="store_true", help="blank all masks but those of ED and ES")
    parser.add_argument("--count", type=int, default=64, help="clips to score")
    parser.add_argument("--picture", type=Path, help="write some frames here")
    options = parser.parse_args()
    if options.verb == "score":
        return score(options.folder, options.count, options.picture)
    options.folder.mkdir()
    phantom.write_phantom(options.folder, 800)
    for path in options.folder.glob("masks/*.npz") if options.two_frames else []:
        np.savez_compressed(path, only_extremes(np.load(path)["arr_0"]))


if __name__ == "__main__":
    main()
