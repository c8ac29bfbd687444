"""How often an edit of a region to another category is read as that category.

    python benchmarks/regions.py RUN DATA --label digit --split test --picture edits.png

The region is a box around the place where a clip moves most. The reader is a small network that learns from
DATA's training clips, and shares nothing with the model. DATA's clips have one size and length.
What moves outside the region still tells the old category. A real clip that is pasted in shows how much.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from harness import print_table
from scipy import ndimage
from torch import nn

import onetake
from onetake.media import tile, write_picture

BOXES = ((0.6, 0.45), (0.8, 0.6))  # width and height over the frame's
READ_SIDE, UPDATES, BATCH = 32, 800, 32


def reader_inputs(clips: np.ndarray) -> torch.Tensor:
    """(N, 2, T, 32, 32): each grey frame, and how it differs from its clip's mean."""
    grey = torch.stack([F.adaptive_avg_pool2d(torch.tensor(c).float().mean(3), READ_SIDE) for c in clips])
    return torch.stack([grey / 128 - 1, (grey - grey.mean(1, keepdim=True)) / 24], dim=1)


def train_reader(clips: np.ndarray, classes: np.ndarray) -> nn.Module:
    torch.manual_seed(0)
    inputs, targets, network = reader_inputs(clips), torch.tensor(classes), nn.Sequential()
    for narrow, wide, stride in ((2, 16, (1, 2, 2)), (16, 32, 2), (32, 64, 2)):
        network.extend([nn.Conv3d(narrow, wide, 3, stride, 1), nn.BatchNorm3d(wide), nn.SiLU()])
    network.extend([nn.AdaptiveMaxPool3d((4, 1, 1)), nn.Flatten(), nn.Linear(256, classes.max() + 1)])
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=UPDATES)
    for _ in range(UPDATES):
        rows, shift = torch.randint(len(inputs), (BATCH,)), torch.randint(-3, 4, (2,)).tolist()
        optimizer.zero_grad()
        scores = network(inputs[rows].roll(shift, (3, 4)))
        F.cross_entropy(scores, targets[rows], label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    return network.eval().requires_grad_(False)


def moving_box(clip: np.ndarray, shares: tuple[float, float]) -> np.ndarray:
    """Boolean (H, W)."""
    motion = clip.mean(3).var(0)
    sides = [round(share * side) for share, side in zip(shares[::-1], motion.shape, strict=True)]
    density = ndimage.gaussian_filter(motion, np.divide(sides, 6), mode="constant")
    centre, inside = np.unravel_index(density.argmax(), motion.shape), np.zeros(motion.shape, bool)
    inside[tuple(slice(max(c - s // 2, 0), c + s // 2) for c, s in zip(centre, sides, strict=True))] = True
    return inside


def edge_step(clips: np.ndarray, regions: np.ndarray) -> float:
    """The mean difference between two neighbouring pixels, of which one is inside the region."""
    steps = [
        np.abs(np.diff(clip.astype(float), axis=axis + 1))[:, np.diff(inside, axis=axis)].ravel()
        for clip, inside in zip(clips, regions, strict=True)
        for axis in (0, 1)
    ]
    return float(np.concatenate(steps).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--label", required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--picture", type=Path, help="write some clips, each above its edit, here")
    options = parser.parse_args()
    with (options.data / "labels.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    names = sorted({row[options.label] for row in rows})

    def read(split: str) -> tuple[np.ndarray, np.ndarray]:
        own = [row for row in rows if row["split"] == split]
        clips = [onetake.read_video(options.data / row["path"]).frames for row in own]
        return np.stack(clips), np.array([names.index(row[options.label]) for row in own])

    reader, (clips, true) = train_reader(*read("train")), read(options.split)
    pipe = onetake.load(options.run, device="cpu")
    asked = (true + np.random.default_rng(0).integers(1, len(names), len(true))) % len(names)
    # Of the asked category, the clip with the nearest first frame. The reader has not seen it.
    gaps = np.stack([np.abs(clips[:, 0] - clip[0].astype(np.int16)).mean((1, 2, 3)) for clip in clips])
    nearest, table = clips[np.where(true == asked[:, None], gaps, np.inf).argmin(1)], []
    for box in BOXES:
        regions = np.stack([moving_box(clip, box) for clip in clips])
        edits = np.concatenate(
            [
                pipe(source=clip, region=inside, conditions={options.label: names[wanted]}, seed=seed).frames
                for seed, (clip, inside, wanted) in enumerate(zip(clips, regions, asked, strict=True))
            ]
        )
        inside = regions[:, None, :, :, None]
        pasted = np.where(inside, nearest, clips)
        for name, each in (("the sources", clips), ("edits", edits), ("a real clip pasted in", pasted)):
            found = reader(reader_inputs(each)).argmax(1).numpy()
            shares = (f"{(found == wanted).mean():.1%}" for wanted in (asked, true))
            step, changed = edge_step(each, regions), ((each != clips) & ~inside).sum()
            table.append([f"{regions.mean():.0%}", name, *shares, f"{step:.2f}", str(changed)])
    columns = ["read as asked", "read as before", "step across the edge", "changed outside"]
    print_table(["region", f"{len(clips)} clips", *columns], table)
    if options.picture:
        frames = [frame[None] for i in range(6) for clip in (clips[i], edits[i]) for frame in clip[::2]]
        write_picture(options.picture, tile(frames, len(clips[0, ::2]))[0])


if __name__ == "__main__":
    main()
