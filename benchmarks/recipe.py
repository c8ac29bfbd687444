"""Train the recipe on any list of folders, and score it. Each training gets one core.

    python benchmarks/recipe.py "lips --condition digit" "echo --group patient" --out trials --judge judge.py
    python benchmarks/recipe.py lips --out trials --judge judge.py --short --arm wide model.width=192

Each argument is a folder with options for `onetake train`. Its labels.csv has `path` and `split`. Only the
training clips are used, and a quarter of them is held out, by group if there is one. So the folder's own
held-out clips play no part in choosing a setting.

--judge is a script that shares no code with Onetake. It is given a run and a folder, and prints lines of a
name and scores as JSON. Finished trainings are kept in --out, so a stopped command continues.
"""

import argparse
import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import torch
from harness import describe_machine, print_table

from onetake.data.labels.tables import write_table
from onetake.system.storage import atomic_folder, read_lines, write_json

MINUTES, SHORT_MINUTES = 20, 4  # on one core
WITHOUT = {
    "no detail network": ["detail.time_share=0"],
    "no augmented copies": ["data.views=0"],
    "no autoguidance": ["flow.autoguidance=1"],
    "no sketcher": ["sketch.time_share=0"],
    "no weights on rows": ["flow.weight_power=0"],
    "no jumps from the ends": ["flow.end_share=0"],
    "no derivative limit": ["flow.derivative_limit=null"],
    "no weight decay": ["train.weight_decay=0"],
    "no Muon": ["train.optimizer=adamw", "train.lr=0.002"],
}


def split_training_clips(data: Path, group: str, folder: Path) -> None:
    with (data / "labels.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    held_out = set(sorted({row[group] for row in rows})[::4])
    with atomic_folder(folder) as unfinished:
        for row in rows:
            row["split"] = "val" if row[group] in held_out else "train"
            (unfinished / row["path"]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(data / row["path"], unfinished / row["path"])
        write_table(unfinished / "labels.csv", rows)


def python(*arguments: object) -> str:
    command, one_core = [sys.executable, *map(str, arguments)], os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=one_core, check=True, stdout=subprocess.PIPE, text=True).stdout


def trial(options: argparse.Namespace, data: list[str], arm: list[str], seed: int) -> dict[str, object]:
    """The judge's last scores of each kind, which are the samples'."""
    folder, (name, *settings) = options.out / Path(data[0]).name, arm
    run = folder / f"{name.replace(' ', '-')}-{seed}{'-short' * options.short}"
    if not (scores := run.with_name(f"{run.name}.json")).exists():
        shutil.rmtree(run, ignore_errors=True)  # so that its minutes are those of a whole run
        python(
            *("-m", "onetake", "train", folder / "clips", "--out", run, *data[1:], f"--seed={seed}"),
            *(f"--minutes={SHORT_MINUTES if options.short else MINUTES}", f"--set=cache={folder / 'cache'}"),
            *(f"--set={each}" for each in settings),
        )
        steps = {row["stage"]: row["step"] for row in read_lines(run / "metrics.jsonl")}
        found: dict[str, object] = {"updates": " + ".join(map(str, steps.values()))}
        for line in python(options.judge, run, folder / "clips", f"--sheet={run}.png").splitlines():
            found |= json.loads(line[line.index("{") :])
        write_json(scores, found)
    return {"data": folder.name, "arm": name, "seed": seed} | json.loads(scores.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", type=shlex.split)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--judge", type=Path, required=True)
    parser.add_argument("--short", action="store_true", help=f"{SHORT_MINUTES} minutes, not {MINUTES}")
    parser.add_argument("--arm", nargs="+", action="append", help="a name, and settings as KEY=VALUE")
    parser.add_argument("--ablate", action="store_true", help="add an arm without each ingredient")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2, help="trainings at a time")
    options = parser.parse_args()
    arms = (options.arm or [["default"]]) + [
        [name, *each] for name, each in WITHOUT.items() if options.ablate
    ]
    for data in options.data:
        if not (clips := options.out / Path(data[0]).name / "clips").exists():
            group = data[data.index("--group") + 1] if "--group" in data else "path"
            split_training_clips(Path(data[0]), group, clips)

    with ThreadPoolExecutor(options.jobs) as pool:
        rows = list(
            pool.map(lambda each: trial(options, *each), product(options.data, arms, range(options.seeds)))
        )
    print(f"{describe_machine(torch.device('cpu'))}.\n")
    print_table(list(rows[0]), [list(map(str, row.values())) for row in rows])


if __name__ == "__main__":
    main()
