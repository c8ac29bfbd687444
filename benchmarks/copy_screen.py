"""How many planted copies the copy screen finds, how many unseen clips it flags, and how long it takes.

DATA's groups, such as patients, are dealt into training clips, clips that set the threshold, and unseen
clips. Each fold deals them anew, so that every group is unseen once. Without DATA, the phantom is used.
"""

import argparse
import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import print_table
from scipy import ndimage

from onetake.config.schema import DataSettings
from onetake.data import phantom
from onetake.data.caches.frames import FrameCache
from onetake.data.catalog import build_catalog
from onetake.data.windows import plan_windows
from onetake.evaluation.copies.screen import CopyScreen
from onetake.evaluation.real_clips import RealClips
from onetake.media import read_video, write_video

WINDOW, FOLDS = 17, 5
Clip, Random = np.ndarray, np.random.Generator


def window(clip: Clip, rng: Random, speed: float = 1) -> Clip:
    count = min(WINDOW, int((len(clip) - 1) / speed) + 1)
    return clip[
        (rng.uniform(0, len(clip) - 1 - speed * (count - 1)) + speed * np.arange(count)).round().astype(int)
    ]


def warped(clip: Clip, rng: Random, move: float = 0, zoom: float = 1, degrees: float = 0) -> Clip:
    """By the full amounts, in a random direction. What comes in from outside is black."""
    size, direction = np.array(clip.shape[1:3]), rng.uniform(0, 2 * math.pi)
    angle, scale = math.radians(degrees) * rng.choice([-1, 1]), 1 + (zoom - 1) * rng.choice([-1, 1])
    matrix = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) / scale
    centre = (size - 1) / 2
    offset = centre - matrix @ (centre + move * size * [math.sin(direction), math.cos(direction)])
    planes = [
        [ndimage.affine_transform(c, matrix, offset, order=1) for c in f] for f in clip.transpose(0, 3, 1, 2)
    ]
    return np.array(planes).transpose(0, 2, 3, 1)


def blurred(clip: Clip) -> Clip:
    return ndimage.gaussian_filter(clip, (0, 1.5, 1.5, 0))


def contrasted(clip: Clip, rng: Random) -> Clip:
    gamma, gain = rng.choice([0.7, 1.4]), rng.choice([0.7, 1.3])
    return (255 * gain * (clip / 255) ** gamma + 10).clip(0, 255).astype(np.uint8)


def re_encoded(clip: Clip) -> Clip:
    with TemporaryDirectory() as folder:
        write_video(path := Path(folder, "clip.mp4"), np.ascontiguousarray(clip), phantom.FPS)
        return read_video(path).frames


def all_at_once(clip: Clip, rng: Random) -> Clip:
    return contrasted(blurred(warped(window(clip, rng, 1.5)[::-1, :, ::-1], rng, 0.1, 1.15, 10)), rng)


PLANTED: dict[str, Callable[[Clip, Clip, Random], Clip]] = {
    "re-encoded": lambda clip, _, rng: re_encoded(window(clip, rng)),
    "moved by 10%": lambda clip, _, rng: warped(window(clip, rng), rng, move=0.1),
    "zoomed in or out by 15%": lambda clip, _, rng: warped(window(clip, rng), rng, zoom=1.15),
    "turned by 10 degrees": lambda clip, _, rng: warped(window(clip, rng), rng, degrees=10),
    "mirrored": lambda clip, _, rng: window(clip, rng)[:, :, ::-1],
    "reversed": lambda clip, _, rng: window(clip, rng)[::-1],
    "at half or twice the speed": lambda clip, _, rng: window(clip, rng, rng.choice([0.5, 2])),
    "blurred by 1.5 pixels": lambda clip, _, rng: blurred(window(clip, rng)),
    "changed in contrast and gamma": lambda clip, _, rng: contrasted(window(clip, rng), rng),
    "4 frames of a clip": lambda clip, _, rng: window(clip, rng)[:4],
    "8 frames, after 9 of an unseen clip": lambda clip, other, rng: np.concatenate(
        [other[:9], window(clip, rng)[:8]]
    ),
    "moved, zoomed, turned and all the rest at once": lambda clip, _, rng: all_at_once(clip, rng),
}


def read_groups(data: Path, group: str) -> list[list[Clip]]:
    """Each group's clips, as a run at 64 pixels would store them."""
    entries, settings = build_catalog(data, columns=[group]).entries, DataSettings(channels=1)
    clips, groups = plan_windows(entries, settings, 8), defaultdict(list)
    with TemporaryDirectory() as folder:
        pictures = RealClips(clips, FrameCache(Path(folder)), settings).pictures(clips, whole=True)
        for clip, frames in zip(clips, pictures, strict=True):
            groups[clip.entry.labels[group]].append(frames.copy())
    return list(groups.values())


def report_flags(groups: list[list[Clip]], planted: int, rng: Random) -> None:
    folds = [
        [clip for i in each for clip in groups[i]]
        for each in np.array_split(rng.permutation(len(groups)), FOLDS)
    ]
    flags, thresholds = defaultdict(list), []
    for fold in range(FOLDS):
        unseen, calibration, *rest = folds[fold:] + folds[:fold]
        training = [clip for each in rest for clip in each]
        screen = CopyScreen(training, [clip[:WINDOW] for clip in calibration])
        thresholds.append(screen.threshold)
        for name, plant in PLANTED.items():
            originals = [training[i] for i in rng.choice(len(training), planted, replace=False)]
            alike = [next((u for u in unseen if u.shape[1:] == c.shape[1:]), 0 * c) for c in originals]
            made = [plant(clip, other, rng) for clip, other in zip(originals, alike, strict=True)]
            flags[f"copies, {name}"] += [match.is_copy for match in screen.nearest(made)]
        flags["unseen groups"] += [match.is_copy for match in screen.nearest(window(c, rng) for c in unseen)]
    print(
        f"{len(groups)} groups in {FOLDS} folds, thresholds {min(thresholds):.2f} to {max(thresholds):.2f}\n"
    )
    print_table(["", "clips", "flagged"], [[k, str(len(v)), f"{np.mean(v):.1%}"] for k, v in flags.items()])


def report_times(clips: list[Clip], asked: int, known: int, rng: Random) -> None:
    """Each clip comes round again, rolled sideways, so that none is another's twin."""

    def many(count: int) -> list[Clip]:
        return [np.roll(clips[i % len(clips)], i // len(clips), axis=2) for i in range(count)]

    rows = []
    for training in (known // 10, known):
        searched, started = many(training), time.process_time()
        screen = CopyScreen(searched, [window(clips[0], rng)])
        prepared = time.process_time() - started
        for count in (asked // 10, asked):
            made, started = [window(clip, rng) for clip in many(count)], time.process_time()
            screen.nearest(made)
            rows.append(
                [f"{count:,}", f"{training:,}", f"{prepared:.1f}", f"{time.process_time() - started:.1f}"]
            )
    print_table(["screened", "against", "processor seconds to prepare", "to screen"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--group", default="patient", help="the column that tells who a clip is of")
    parser.add_argument("--quick", action="store_true", help="reduced sizes, to check that it runs")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, quick = np.random.default_rng(arguments.seed), arguments.quick
    if arguments.data:
        groups = read_groups(arguments.data, arguments.group)
    else:
        fractions = rng.uniform(*phantom.EF_RANGE, 20 if quick else 400)
        groups = [[phantom.draw_clip(rng, ef, 24, rng.random())] for ef in fractions]
    report_flags(groups, 2 if quick else 40, rng)
    report_times([clip for group in groups for clip in group], *((10, 20) if quick else (1000, 10_000)), rng)


if __name__ == "__main__":
    main()
