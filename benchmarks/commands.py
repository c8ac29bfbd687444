"""What a user waits for: a first clip, many clips, encoding, and training beside a busy process.

Each work runs in a process of its own.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import torch
from harness import describe_machine, print_table

from onetake.data.phantom import FPS, draw_clip
from onetake.media import write_video

# Runs a command, and prints the seconds that it spent in one function.
WITHIN = """
import importlib, os, sys, time
from onetake.cli import main
from onetake.cli.startup import loading_torch  # as the command would load it
module, _, path = sys.argv[1].partition(":")
*parents, name = path.split(".")
with loading_torch(sys.argv[2] == "train"):
    owner = importlib.import_module(module)
for parent in parents:
    owner = getattr(owner, parent)
function = getattr(owner, name)
def timed(*arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    print(time.perf_counter() - start, flush=True)
    os._exit(0)
setattr(owner, name, timed)
main(sys.argv[2:])
"""


def python(*arguments: object) -> str:
    command, environment = [sys.executable, *map(str, arguments)], dict(os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def whole(*arguments: object) -> float:
    start = time.perf_counter()
    python(*arguments)
    return time.perf_counter() - start


def within(function: str, *arguments: object) -> float:
    return float(python("-c", WITHIN, function, *arguments).split()[-1])


def beside_a_busy_process(work: Callable[[], float]) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return work()
        finally:
            busy.kill()


def write_clips(folder: Path, count: int, frames: int, colour: bool) -> Path:
    """A trailing `free` box, which decoders skip, gives each file a content of its own."""
    clip = draw_clip(np.random.default_rng(0), 50, frames)
    if colour:
        clip = np.pad(clip * [1, 0.8, 0.5], [(0, 0), (0, 0), (8, 8), (0, 0)]).astype(np.uint8)
    write_video(template := folder.with_suffix(".mp4"), clip, FPS)
    folder.mkdir()
    for index in range(count):
        (folder / f"{index}.mp4").write_bytes(template.read_bytes() + b"\0\0\0\x10free" + index.to_bytes(8))
    return folder


def compare(ours: Callable[[], float], other: Callable[[], float], repeats: int) -> list[str]:
    """In turn, so that a slow spell of the machine falls on both."""
    first, second = map(statistics.median, zip(*[(ours(), other()) for _ in range(repeats)], strict=True))
    return [f"{first:.3g} s", f"{second:.3g} s", f"{first / second:.2f}"]


def measure(scratch: Path, repeats: int, quick: bool) -> list[list[str]]:
    made, encoded = (8, 8) if quick else (256, 1000)
    grey, colour = (
        write_clips(scratch / "grey", 40, 17, False),
        write_clips(scratch / "rgb", encoded, 75, True),
    )
    common, run = ("--device=cpu", "--preset=cpu", "--tokenizer-steps=1"), scratch / "run"
    python("-m", "onetake", "train", grey, "--out", run, "--steps=1", *common)

    def out() -> str:
        return f"--out={mkdtemp(dir=scratch)}"

    def first_clip() -> float:
        return whole("-m", "onetake", "sample", run, out(), "--count=1", "--device=cpu")

    def sampling() -> float:
        command = ("sample", run, out(), f"--count={made}", "--device=cpu")
        return within("onetake.workflows.sample:sample", *command)

    def encoding() -> float:
        command = ("train", colour, out(), "--steps=1", *common)
        return within("onetake.data.caches.latents:LatentCache.fill", *command)

    def training() -> float:
        command = ("train", grey, out(), f"--steps={5 if quick else 50}", f"--tokenizer={run}")
        return within("onetake.training.loop:Loop.train", *command, *common[:2])

    pairs = {
        "`sample --count 1`, against `import torch`": (first_clip, partial(whole, "-c", "import torch")),
        "training beside a busy process, against alone": (partial(beside_a_busy_process, training), training),
    }
    alone = {
        f"{made} clips to mp4 files": statistics.median(sampling() for _ in range(repeats)),
        f"encoding {encoded:,} colour clips of 75 frames at 64x80 (one run)": encoding(),
    }
    rows = [[name, *compare(*pair, repeats)] for name, pair in pairs.items()]
    return rows + [[name, f"{seconds:.3g} s", "", ""] for name, seconds in alone.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="reduced sizes, to check that it runs")
    options, _ = parser.parse_known_args()  # `make bench` passes --device too, and these are all on the CPU
    with TemporaryDirectory() as scratch:
        rows = measure(Path(scratch), options.repeats, options.quick)
    print(f"{describe_machine(torch.device('cpu'))}. Medians of {options.repeats}.\n")
    print_table(["work", "time", "against", "ratio"], rows)


if __name__ == "__main__":
    main()
