"""How many planted copies the copy screen finds, and how many independent phantom clips it flags."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import print_table
from scipy import ndimage

from onetake.data import phantom
from onetake.evaluation.copies import CopyScreen
from onetake.media import fit_frames, read_video, write_video

WINDOW, LENGTH = 17, 24


def draw(rng: np.random.Generator, count: int, frames: int) -> list[np.ndarray]:
    return [phantom.draw_clip(rng, rng.uniform(*phantom.EF_RANGE), frames) for _ in range(count)]


def re_encode(clip: np.ndarray) -> np.ndarray:
    with TemporaryDirectory() as folder:
        write_video(path := Path(folder, "clip.mp4"), clip, phantom.FPS)
        return read_video(path).frames


def blur(clip: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(clip, (0, 1, 1, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="reduced sizes, to check that it runs")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    counts, rng = (20, 10, 10) if arguments.quick else (500, 128, 200), np.random.default_rng(arguments.seed)
    training, held_out, fresh = map(draw, [rng] * 3, counts, (LENGTH, WINDOW, WINDOW))
    screen, originals = CopyScreen(training, held_out), training[: len(fresh)]
    first = [clip[:WINDOW] for clip in originals]
    shifted = [clip[rng.integers(1, LENGTH - WINDOW + 1) :][:WINDOW] for clip in originals]
    sets = {
        "copies, re-encoded": map(re_encode, first),
        "copies, shifted in time": shifted,
        "copies, mirrored": (clip[:, :, ::-1] for clip in first),
        "copies, all three": (re_encode(clip[:, :, ::-1].copy()) for clip in shifted),
        "copies, blurred": map(blur, first),
        "copies, at half the size": (fit_frames(clip, (32, 32), 1) for clip in first),
        "copies, moved by 2 pixels": (np.roll(clip, 2, axis=2) for clip in first),
        "independent": fresh,
        "independent, blurred": map(blur, fresh),
    }
    print(f"{counts[0]} training clips, {counts[1]} held out, threshold {screen.threshold:.3f}\n")
    shares = {name: np.mean([*map(screen.flags, screen.nearest(clips))]) for name, clips in sets.items()}
    print_table(
        [f"{len(fresh)} clips", "flagged"], [[name, f"{share:.1%}"] for name, share in shares.items()]
    )


if __name__ == "__main__":
    main()
