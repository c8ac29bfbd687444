"""What a user waits for, as ratios from one run. Both sides of a ratio are timed in turn, on the CPU.

The models have the default sizes and a single update, since their time does not depend on their weights.
"""

import argparse
import logging
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import torch
from harness import CLOCK, Work, describe_machine, interleave, interleave_apart, print_table
from unet import Task, our_sample, stock_sample

import onetake
from onetake.data.phantom import FPS, draw_clip
from onetake.media import fit_frames, write_video
from onetake.media.clip import Stream

CPU, RELEASE = torch.device("cpu"), "45e92ac"
ONE_UPDATE = ("--device=cpu", "--preset=cpu", "--steps=1", "--tokenizer-steps=1")
# Runs a command. It ends with the seconds that it took without its imports, and the peak of memory in KiB.
MEASURED = f"""
import sys, time
from onetake.cli.startup import loading_torch
with loading_torch():
    import onetake.workflows.sample
from onetake.cli import main
start = time.{CLOCK.__name__}()
try:
    main(sys.argv[1:])
finally:
    print(time.{CLOCK.__name__}() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""

Row = tuple[str, float, float, str]  # the work, the two sides of its ratio, and the target


def python(*arguments: object, source: Path | None = None) -> str:
    environment = dict(os.environ) | ({"PYTHONPATH": str(source)} if source else {})
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def whole(*arguments: object) -> float:
    def now() -> float:  # processor time is that of this process alone
        return CLOCK() if CLOCK.__name__ == "perf_counter" else sum(os.times()[2:4])

    start = now()
    python(*arguments)
    return now() - start


def sampled(run: Path, *options: object, source: Path | None = None) -> list[float]:
    command = ("sample", run, f"--out={mkdtemp(dir=run.parent)}", "--device=cpu", *options)
    return [float(each) for each in python("-c", MEASURED, *command, source=source).split()[-2:]]


def trained(
    scratch: Path, side: int, frames: int, *, masks: bool = False, source: Path | None = None
) -> Path:
    """On 12 phantom clips. Their masks are their bright parts."""
    clips, run = Path(mkdtemp(dir=scratch)), Path(mkdtemp(dir=scratch))
    for index in range(12):
        clip = fit_frames(draw_clip(np.random.default_rng(index), 50, frames), (side, side), 1)
        write_video(clips / f"{index}.mkv", clip, FPS)
        if masks:
            write_video(clips / f"{index}_gt.mkv", np.uint8(clip > 128), FPS)
    options = (f"--size={side}", f"--frames={frames}", *ONE_UPDATE, *["--masks={stem}_gt"] * masks)
    python("-m", "onetake", "train", clips, "--out", run, *options, source=source)
    return run


def in_turn(repeats: int, *works: Callable[[], float]) -> Iterator[float]:
    return map(statistics.median, zip(*[[work() for work in works] for _ in range(repeats)], strict=True))


def commands(scratch: Path, run: Path, repeats: int) -> Iterator[Row]:
    def first_clip() -> float:
        return whole("-m", "onetake", "sample", run, f"--out={mkdtemp(dir=scratch)}", "--device=cpu")

    first, bare = in_turn(repeats, first_clip, partial(whole, "-c", "import torch"))
    yield "`sample --count 1`, over `import torch` (s)", first, bare, "at most 3"
    git = [
        "git",
        "-C",
        Path(__file__).parents[1],
        "archive",
        "--output",
        scratch / "release.tar",
        RELEASE,
        "src",
    ]
    if subprocess.run(git, check=False).returncode:
        print("The last release is not in this checkout's history, so its row is left out.", file=sys.stderr)
        return
    subprocess.run(["tar", "-xf", "release.tar"], cwd=scratch, check=True)
    old = trained(scratch, 64, 17, source=scratch / "src")
    ours, theirs = in_turn(
        repeats,
        lambda: sampled(run, "--count=256")[0],
        lambda: sampled(old, "--count=256", source=scratch / "src")[0],
    )
    yield "256 clips of 17 frames at 64x64 to mp4, over the last release (s)", ours, theirs, "at most 1"


def conditions(scratch: Path, run: Path, repeats: int) -> Iterator[Row]:
    with_masks = trained(scratch, 64, 17, masks=True)
    plain, masked = (onetake.load(each, device="cpu") for each in (run, with_masks))
    clip, inside = draw_clip(np.random.default_rng(99), 50, 17), np.zeros((64, 64), bool)
    inside[16:48, 16:48] = True
    for name, pipe, keywords in (
        ("a clip for a given mask", masked, {"mask": np.uint8(clip[..., 0] > 128)}),
        ("an edit", plain, {"source": clip}),
        ("an edit of a region", plain, {"source": clip, "region": inside}),
    ):
        ours, other = interleave({name: partial(pipe, **keywords), "plain": pipe}, 5 * repeats, CPU).values()
        yield f"{name}, over a plain clip of that model (s)", ours.median, other.median, "at most 2"


def memory(scratch: Path, run: Path) -> Iterator[Row]:
    frames = fit_frames(draw_clip(np.random.default_rng(99), 50, 6), (1080, 1920), 3)
    for count in (600, 60):
        stream = Stream((count, *frames.shape[1:]), lambda n=count: (frames[t % 6] for t in range(n)))
        write_video(scratch / f"{count}.mp4", stream, FPS, lossless=True)
    for options in ("--keep=first", "--strength=0.5", "--region=800,400,320,280"):
        long, short = (
            sampled(run, f"--from={scratch}/{count}.mp4", options)[1] / 2**20 for count in (600, 60)
        )
        name = f"memory of `--from {options.partition('=')[0]}`, 600 frames of 1080p over 60 (GiB)"
        yield name, long, short, "at most 1.2"


def one_clip(run: Path) -> Work:
    return onetake.load(run, device="cpu")


def stock_network(scratch: Path, repeats: int) -> Iterator[Row]:
    works = {
        "stock": partial(stock_sample, Task(CPU, 32)),
        "ours": partial(one_clip, trained(scratch, 112, 32)),
    }
    stock, ours = interleave_apart(works, 1, CPU)[0].values()
    yield (
        "the stock U-Net on 32 frames, over our decoded clip of 112x112 (s)",
        stock.median,
        ours.median,
        "at least 50",
    )
    works = {"stock": partial(stock_sample, Task(CPU, 16)), "ours": partial(our_sample, Task(CPU, 16))}
    stock, ours = interleave_apart(works, repeats, CPU)[0].values()
    yield "the stock U-Net on 16 frames in fp32, over ours (s)", stock.median, ours.median, "at least 2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["commands", "conditions", "memory", "unet"], action="append")
    options, _ = parser.parse_known_args()  # `make bench` passes --device too
    logging.disable(logging.WARNING)  # these models have learned nothing
    with TemporaryDirectory() as folder:
        run = trained(scratch := Path(folder), 64, 17)
        parts = {
            "commands": commands(scratch, run, options.repeats),
            "conditions": conditions(scratch, run, options.repeats),
            "memory": memory(scratch, run),
            "unet": stock_network(scratch, options.repeats),
        }
        rows = [row for name in options.only or parts for row in parts[name]]
    print(f"{describe_machine(CPU)}. Medians of `time.{CLOCK.__name__}`.\n")
    table = [[name, f"{a:.3g}", f"{b:.3g}", f"{a / b:.3g}", target] for name, a, b, target in rows]
    print_table(["work", "figure", "over", "ratio", "target"], table)


if __name__ == "__main__":
    main()
