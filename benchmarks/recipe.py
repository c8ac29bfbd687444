"""The default recipe with one ingredient removed at a time, on one core each.

Budgets are in updates, so scores do not depend on the machine's pace. The table gives each arm's cost.

DATA's labels.csv has `path`, `split` and the group's column. Only its training clips are used, and every
fourth of their groups is held out, so the data's own held-out clips play no part in choosing a setting.

--judge is a script that shares no code with Onetake, since finishing trains on our own measures. It is
given a run and a folder, and each line that it prints is a name and then scores as JSON.
A finished arm is kept in --out, so a stopped command continues.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from harness import describe_machine, print_table

from onetake.data.labels.tables import write_table
from onetake.system.storage import atomic_folder, read_lines, write_json

TOKENIZER_UPDATES, UPDATES_PER_FINISHING_UPDATE = 500, 5

ARMS = {
    "the default": [],
    "no finishing": ["finishing.time_share=0"],
    "no distilling": ["finishing.distil_share=0", "finishing.train.lr=0.001"],
    "no pretrained view": ["finishing.network=null"],
    "no anchor": ["finishing.anchor_weight=0"],
    "no convolutions": ["model.type=transformer"],
    "no fitted speckle": ["tokenizer.type=lapped"],
    "no overlap or speckle": ["tokenizer.type=haar"],
    "no whitening": ["data.whitening=0"],
    "no preconditioning": ["flow.output=clean", "flow.weight_power=1"],
    "no phases": ["model.phases=0"],
    "another seed": ["seed=1"],
    "no gate": ["model.gated=false"],
    "no derivative limit": ["flow.derivative_limit=null"],
}
# These arms save much time, which their generators get back as so many times the updates.
MORE_UPDATES = {"no finishing": 2.0, "no convolutions": 1.8}


def split_training_clips(data: Path, group: str, folder: Path) -> None:
    with (data / "labels.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    held_out = sorted({row[group] for row in rows})[::4]
    with atomic_folder(folder) as unfinished:
        for row in rows:
            row["split"] = "val" if row[group] in held_out else "train"
            (unfinished / row["path"]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(data / row["path"], unfinished / row["path"])
        write_table(unfinished / "labels.csv", rows)


def python(*arguments: object) -> str:
    command, one_core = [sys.executable, *map(str, arguments)], os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=one_core, check=True, stdout=subprocess.PIPE, text=True).stdout


def train(options: argparse.Namespace, run: Path, *arguments: str) -> None:
    python(
        *("-m", "onetake", "train", options.out / "clips", "--out", run, "--preset", "cpu"),
        *(f"--condition={name}" for name in options.condition),
        *(f"--group={options.group}", f"--tokenizer-steps={TOKENIZER_UPDATES}"),
        *(f"--set=cache={options.out / 'cache'}", *arguments),
    )


def run_arm(options: argparse.Namespace, arm: str) -> dict[str, dict[str, object]]:
    """The judge's rows. Its last is the arm's, and the others are there to read it against."""
    run = options.out / arm.replace(" ", "-")
    if not (scores := run.with_suffix(".json")).exists():
        shutil.rmtree(run, ignore_errors=True)  # so that its minutes are those of a whole run
        started = time.monotonic()
        train(
            *(options, run, f"--steps={round(options.updates * MORE_UPDATES.get(arm, 1))}"),
            f"--set=finishing.train.steps={options.updates // UPDATES_PER_FINISHING_UPDATE}",
            *(f"--set={each}" for each in ARMS[arm]),
        )
        steps = {row["stage"]: row["step"] for row in read_lines(run / "metrics.jsonl")}
        cost = {
            "updates": f"{steps['generator']} + {steps.get('finishing', 0)}",
            "minutes": f"{(time.monotonic() - started) / 60:.1f}",
        }
        lines = [
            line.partition("{") for line in python(options.judge, run, options.out / "clips").splitlines()
        ]
        blank = dict.fromkeys(cost, "")
        rows = {name.strip(): blank | json.loads(brace + rest) for name, brace, rest in lines}
        rows[arm] = rows.popitem()[1] | cost
        write_json(scores, rows)
    return json.loads(scores.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--judge", type=Path, required=True)
    parser.add_argument("--group", required=True)
    parser.add_argument("--condition", action="append", default=[])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--updates", type=int, default=800, help="of each arm's generator")
    parser.add_argument("--jobs", type=int, default=2, help="arms at a time")
    options = parser.parse_args()
    if not (options.out / "clips").exists():
        split_training_clips(options.data, options.group, options.out / "clips")
    # This decodes for all arms.
    train(
        options,
        options.out / "first",
        "--steps=1",
        "--set=finishing.time_share=0",
        "--set=tokenizer.train.steps=1",
    )

    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(partial(run_arm, options), options.arms)
    rows = {name: row for found in results for name, row in found.items()}
    print(f"{describe_machine(torch.device('cpu'))}.\n")
    columns = list(next(iter(rows.values())))
    print_table(["arm", *columns], [[name, *(str(row[c]) for c in columns)] for name, row in rows.items()])


if __name__ == "__main__":
    main()
