"""Train the recipe on any list of folders, and score it. Each training gets one core.

    python benchmarks/recipe.py "lips --condition digit" "echo --group patient" --out trials --judge judge.py
    python benchmarks/recipe.py lips --out trials --judge judge.py --short --arm wide model.width=192

Each argument is a folder with options for `onetake train`. Its labels.csv has `path` and `split`. Only the
training clips are used, and a quarter of them is held out, by group if there is one. So the folder's own
held-out clips play no part in choosing a setting.

--judge is a script that shares no code with Onetake. It is given a run and a folder, and prints lines of a
name and scores as JSON. Finished trainings are kept in --out, so a stopped command continues.

An arm is a name and its changes: settings, or values in the source, such as onetake.module.CONSTANT=2.
With --short, all arms share the autoencoder and the detail network of one whole run.
"""

import argparse
import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import torch
from harness import describe_machine, print_table

import onetake
from onetake.data.labels.tables import write_table
from onetake.system.storage import atomic_folder, read_lines, write_json

MINUTES, SHORT_MINUTES, SHARED_MINUTES = 20, 3, 8  # on one core
WITHOUT = {
    "no augmented copies": ["data.views=0"],
    "no sketcher": ["sketch.time_share=0"],
    "no noise on sketches": ["onetake.models.generators.gaussian.SKETCH_ERROR=1e-3"],
    "no weights on rows": ["flow.weight_power=0"],
    "no weight decay": ["train.weight_decay=0"],
    "no Muon": ["train.optimizer=adamw", "train.lr=0.002"],
}
# These change only how a clip is made, so they are scored on the default's run.
SAMPLED_WITHOUT = {
    "no detail network": ["onetake.models.tokenizers.detail.UNIT=0"],
    "no scaled motion": ["onetake.pipeline.sampling.with_change_of=lambda sketch, latents: latents"],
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


def python(script: Path, *arguments: object, changes: Sequence[str] = ()) -> str:
    """Run it on one core, after these assignments to the source's values."""
    lines = [f"import {each.partition('=')[0].rpartition('.')[0]}; {each}" for each in changes]
    lines.append(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    command = [sys.executable, "-c", "\n".join(lines), *map(str, arguments)]
    one_core = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=one_core, check=True, stdout=subprocess.PIPE, text=True).stdout


def train(run: Path, data: list[str], *options: str, changes: Sequence[str] = ()) -> None:
    shutil.rmtree(run, ignore_errors=True)  # so that its minutes are those of a whole run
    clips, cache = run.with_name("clips"), f"--set=cache={run.with_name('cache')}"
    command = Path(onetake.__file__).with_name("__main__.py")
    python(command, "train", clips, "--out", run, *data[1:], cache, *options, changes=changes)


def trial(options: argparse.Namespace, data: list[str], arm: list[str], seed: int) -> dict[str, object]:
    """The judge's last scores of each kind, which are the samples'."""
    folder, (name, *changed) = options.out / Path(data[0]).name, arm
    changes = [each for each in changed if each.startswith("onetake.")]
    stem, run = (
        folder / f"{each.replace(' ', '-')}-{seed}{'-short' * options.short}"
        for each in (name, "default" if name in SAMPLED_WITHOUT else name)
    )
    if not (scores := stem.with_name(f"{stem.name}.json")).exists():
        given = [f"--seed={seed}", f"--minutes={SHORT_MINUTES if options.short else MINUTES}"]
        if options.short:
            given += [f"--tokenizer={folder / 'shared/model/tokenizer'}", "--set=detail.time_share=0"]
        if run == stem:
            train(run, data, *given, *(f"--set={x}" for x in changed if x not in changes), changes=changes)
        steps = {row["stage"]: row["step"] for row in read_lines(run / "metrics.jsonl")}
        found: dict[str, object] = {"updates": " + ".join(map(str, steps.values()))}
        judged = python(options.judge, run, folder / "clips", f"--sheet={stem}.png", changes=changes)
        for line in judged.splitlines():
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
    for data in options.data:
        if not (clips := options.out / Path(data[0]).name / "clips").exists():
            group = data[data.index("--group") + 1] if "--group" in data else "path"
            split_training_clips(Path(data[0]), group, clips)
        if options.short and not clips.with_name("shared").joinpath("report.html").exists():
            train(clips.with_name("shared"), data, f"--minutes={SHARED_MINUTES}")

    # The default has two seeds at least, which show how much of a difference is chance.
    rounds = [product(options.arm or [["default"]], range(max(options.seeds, 2 * options.ablate)))]
    for table in (WITHOUT, SAMPLED_WITHOUT) if options.ablate else ():
        rounds.append(product([[name, *each] for name, each in table.items()], range(options.seeds)))
    rows = []
    with ThreadPoolExecutor(options.jobs) as pool:
        for arms in rounds:
            rows += pool.map(lambda each: trial(options, each[1], *each[0]), product(arms, options.data))
    print(f"{describe_machine(torch.device('cpu'))}.\n")
    names = list({name: None for row in rows for name in row})
    print_table(names, [[str(row.get(name, "")) for name in names] for row in rows])


if __name__ == "__main__":
    main()
