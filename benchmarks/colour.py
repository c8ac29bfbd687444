"""Write a colour data set: three small balls that bounce over one fixed, detailed scene.

    python benchmarks/colour.py VIDEO colour
    onetake train colour --out runs/colour --minutes 10

The scene is the centre of VIDEO's first frame. Nearly all of a clip is shared with every other, so a model
must keep the scene's fine detail, and still spend its effort on the little that moves.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import onetake
from onetake.data.labels.tables import write_table
from onetake.media import write_video

SIDE, FRAMES, FPS = 64, 24, 12.0
BALLS = ((230, 40, 30, 5.0), (40, 80, 235, 6.0), (250, 220, 40, 4.0))  # red, green, blue and radius


def draw(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    clip, pixels = np.repeat(scene[None], FRAMES, axis=0), np.mgrid[:SIDE, :SIDE] + 0.5
    for *colour, radius in BALLS:
        room = SIDE - 2 * radius
        straight = rng.uniform(0, room, 2) + np.arange(FRAMES)[:, None] * rng.uniform(-1, 1, 2)
        centres = radius + room - np.abs(straight % (2 * room) - room)  # folded back at the walls
        distance = np.linalg.norm(pixels - centres[:, :, None, None], axis=1)[..., None]
        clip += (colour - clip) * np.clip(radius + 0.5 - distance, 0, 1)
    return clip.round().astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()
    frame = Image.fromarray(onetake.read_video(options.video).frames[0])
    scene, rows = np.asarray(ImageOps.fit(frame, (SIDE, SIDE)), float), []
    options.folder.mkdir()
    for index in range(options.count):
        write_video(options.folder / f"{index:04}.mp4", draw(scene, np.random.default_rng(index)), FPS)
        rows.append({"path": f"{index:04}.mp4", "split": "train" if index % 8 else "val"})
    write_table(options.folder / "labels.csv", rows)


if __name__ == "__main__":
    main()
