"""Kill training at seeded random moments in every stage, and compare the result with an unbroken run.

    python scripts/kill_and_resume.py [--kills 20] [--seed 0]

A killed process leaves nothing behind but its files, so the moments that differ are its file
operations. The unbroken run counts them in each stage. Each victim then gets a real SIGKILL just
before one of them, drawn at random, and the same command is started again.
"""

import argparse
import gc
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The function that is on the stack during each stage, in the stages' order.
STAGES = {
    "build_catalog": "reading",
    "decode_clips": "decoding",
    "read_masks": "masks",
    "obtain_tokenizer": "tokenizer",
    "_encode_clips": "encoding",
    "fit_segmenter": "segmenter",
    "fit_sketcher": "sketch",
    "fit_generator": "generator",
    "fit_detail": "detail",
    "report_run": "report",
}
OPTIONS = (
    *("--preset", "tiny", "--device", "cpu", "--condition", "ef", "--set", "precision=fp32"),
    *("--steps", "9", "--checkpoint-every", "3"),  # lines of metrics.jsonl span checkpoints
    *("--set", "detail.train.steps=5"),
)
PATIENCE = 300

# Children are forked from a server that has imported everything and computed nothing.
FORKS = multiprocessing.get_context("forkserver")
LOADED_LATE = ["matplotlib.backends.backend_svg", "torch._decomp.decompositions_for_jvp"]
FORKS.set_forkserver_preload(["onetake.cli", "onetake.workflows.train", *LOADED_LATE])


@dataclass(frozen=True)
class Ended:
    status: int  # minus the signal's number if one ended it
    output: str


class Child:
    """`work(*arguments)` in a process of its own, on one thread."""

    def __init__(self, work: Callable[..., None], *arguments: Any, env: dict[str, str] | None = None) -> None:
        self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = FORKS.Process(
            target=_child, args=(self.log.name, env or {}, work, arguments), daemon=True
        )
        self.process.start()

    def wait(self) -> Ended:
        self.process.join(PATIENCE)
        with self.log:
            status, output = self.process.exitcode, self.log.read().decode()
        if status is None:
            self.process.kill()
            raise TimeoutError(f"The process hangs. It said:\n{output}")
        return Ended(status, output)


def _child(log: str, env: dict[str, str], work: Callable[..., None], arguments: Sequence[Any]) -> None:
    import torch

    gc.freeze()  # or the collector would copy every page that it shares with the server
    torch.set_num_threads(1)
    os.environ.update(env, OMP_NUM_THREADS="1")
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    work(*arguments)


def train(data: Path, run: Path, *options: str) -> None:
    from onetake.cli import main

    main(["train", str(data), "--out", str(run), *options])


def watch_files(folders: Sequence[Path], notice: Callable[[str, str], None]) -> None:
    """From now on, call `notice(stage, operation)` before each file operation in these folders."""
    roots, lock = tuple(map(str, folders)), threading.RLock()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"):
            return
        is_in_rmtree = event in ("os.remove", "os.rmdir") and arguments[1] != -1  # by folder and bare name
        if is_in_rmtree or str(arguments[0]).startswith(roots):
            stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
            names = [frame.f_code.co_name for frame, _ in stack]
            # Progress is written by the clock, so no two runs would count the same operations.
            if "write_progress" not in names and (stages := [STAGES[n] for n in names if n in STAGES]):
                path = Path(arguments[event == "os.rename"])
                with lock:
                    notice(stages[-1], f"{event.removeprefix('os.')} {Path(*path.parts[-2:])}")

    sys.addaudithook(hook)


def train_counting(data: Path, run: Path) -> None:
    watch_files([data, run], lambda stage, _: print(f"@{stage}", flush=True))
    train(data, run, *OPTIONS)


def train_until_killed(data: Path, run: Path, stage: str, moment: int, workers: int) -> None:
    seen: Counter[str] = Counter()

    def notice(current: str, operation: str) -> None:
        seen[current] += 1
        if current == stage and seen[stage] == moment:
            print(operation, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

    watch_files([data, run], notice)
    train(data, run, *OPTIONS, "--set", f"workers={workers}")


def differences(run: Path, reference: Path) -> list[str]:
    """Of the models, the history, and each stage's last weights, EMA and optimizer state, byte for byte.

    An unfinished file that is still there counts too.
    """
    names = ["metrics.jsonl", *(str(path.relative_to(reference)) for path in reference.glob("model/**/*.*"))]
    for stage in reference.glob("checkpoints/*"):
        names += [str(path.relative_to(reference)) for path in max(stage.glob("step-*")).glob("shard-*")]
    leftovers = [path for pattern in (".partial-*", ".previous-*") for path in run.rglob(pattern)]
    return [str(path.relative_to(run)) for path in leftovers] + [
        name
        for name in names
        if not (run / name).exists() or (run / name).read_bytes() != (reference / name).read_bytes()
    ]


def unbroken(data: Path, run: Path) -> Counter[str]:
    """Train, and return the number of file operations in each stage."""
    ended = Child(train_counting, data, run).wait()
    assert ended.status == 0, ended.output
    return Counter(line[1:] for line in ended.output.splitlines() if line.startswith("@"))


def broken(
    data: Path, run: Path, stages: Sequence[str], operations: Counter[str], rng: random.Random
) -> Iterator[str]:
    """Train with a kill in each of `stages`, and describe each kill."""
    for stage in stages:
        moment, workers = rng.randint(1, operations[stage]), rng.choice([0, 1, 3])
        ended = Child(train_until_killed, data, run, stage, moment, workers).wait()
        assert ended.status == -signal.SIGKILL, ended.output
        yield f"{stage:<9} {moment:>3} of {operations[stage]:<3} before {ended.output.splitlines()[-1]}"
    ended = Child(train, data, run, *OPTIONS).wait()
    assert ended.status == 0 and (run / "report.html").exists(), ended.output


def draw_clips(folder: Path) -> None:
    import numpy as np

    from onetake.data.labels.tables import write_table
    from onetake.data.phantom import draw_with_masks
    from onetake.media import write_video

    rows = [{"path": f"{i}.mp4", "ef": 20 + 5 * i, "split": "train" if i % 4 else "val"} for i in range(10)]
    for index, row in enumerate(rows):
        frames, masks = draw_with_masks(np.random.default_rng(index), row["ef"], 5 + index)
        write_video(folder / row["path"], frames, 16)
        row["mask"] = f"{index}_gt.npy"
        np.save(folder / row["mask"], masks)
    write_table(folder / "labels.csv", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, stages, differing = random.Random(arguments.seed), list(STAGES.values()), []
    with tempfile.TemporaryDirectory() as temporary:
        data, reference = Path(temporary, "clips"), Path(temporary, "unbroken")
        draw_clips(data)
        operations = unbroken(data, reference)
        for done in range(0, arguments.kills, len(stages)):
            run = Path(temporary, f"broken-{done}")
            chosen = stages
            if (left := arguments.kills - done) < len(stages):  # these go where there is most to lose
                chosen = sorted(sorted(stages, key=operations.__getitem__)[-left:], key=stages.index)
            for number, kill in enumerate(broken(data, run, chosen, operations, rng), start=done + 1):
                print(f"kill {number:>2}  {kill}", flush=True)
            found = differences(run, reference)
            print(f"DIFFERENT: {', '.join(found)}" if found else "identical to the unbroken run", flush=True)
            differing += found
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
