"""Training recipes under one tokenizer and equal wall-clock time, judged on clips that none trained on.

    screen   every arm, briefly
    confirm  the finalists, on three seeds
    final    the default and its two rivals, on clips that the other stages never see

DATA is a folder, or `phantom`. A finished arm is kept in --out, so a stopped command continues.
Finishing trains against the network that measures `appearance`, so that column flatters it.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from harness import describe_machine, print_table
from recipe_judge import Judge

import onetake
from onetake.config.presets import preset
from onetake.config.tree import leaves
from onetake.data.phantom import write_phantom
from onetake.system.processors import cores
from onetake.system.storage import atomic_folder, read_lines, write_json

# Their objective, optimizer and small U-Net. Frames are observed as in the other arms, so that all
# learn one task. The paper warms up for 1% of its updates.
ECHOLVFM = {key: value for key, value in leaves(preset("echolvfm")) if key.startswith(("flow.", "train."))}
del ECHOLVFM["train.steps"]
ECHOLVFM |= {"model.type": "unet", "model.width": 128, "model.phases": 0, "data.whitening": 0}
ECHOLVFM |= {"finishing.time_share": 0, "train.schedule.warmup_iters": 10}

ARMS: dict[str, dict[str, Any]] = {
    "default": {},
    "EchoLVFM, rate 1e-3": ECHOLVFM | {"train.lr": 1e-3},
    "linear flow": {"flow.type": "linear"},
    "transformer": {"model.type": "transformer"},
    "no whitening": {"data.whitening": 0},
    "no phases": {"model.phases": 0},
    "no derivative limit": {"flow.derivative_limit": None},
    "no finishing": {"finishing.time_share": 0},
    "no pretrained view": {"finishing.network": None},
    "no anchor": {"finishing.anchor_weight": 0},
    "no label reader": {"finishing.label_weight": 0},
    "last weights": {"train.keep": "last", "finishing.train.keep": "last"},
    "with clusters": {"model.clusters": 32},
    "with motion weight": {"flow.motion_weight": 8},
}
STAGES = {  # arms, seeds, minutes for each, clips generated
    "screen": (list(ARMS), [0], 5, 64),
    "confirm": (["default", "no finishing"], [1, 2, 3], 5, 64),
    "final": (["default", "linear flow", "EchoLVFM, rate 1e-3"], [4], 9, 256),
}
PHANTOM_CLIPS, HELD_OUT_SHARE, TOKENIZER_MINUTES = 900, {True: 0.13, False: 0.35}, 1


def train(options: argparse.Namespace, run: Path, settings: dict[str, Any], **keywords: Any) -> Path:
    is_phantom, out = options.data == "phantom", options.out
    common = {"cache": str(out / "cache"), "data.val_fraction": HELD_OUT_SHARE[is_phantom]}
    common |= {"train.validations": 1, "train.previews": 0}
    verb = onetake.train if "tokenizer" in keywords else onetake.train_tokenizer
    data, condition = (out / "clips", "ef") if is_phantom else (options.data, options.condition)
    keywords |= {"condition": [condition], "group": options.group, "preset": "cpu"}
    return verb(data, run, set=common | settings, **keywords)


def prepare(options: argparse.Namespace) -> None:
    """The clips, the tokenizer, and a run of one update that fills the cache for all arms."""
    out = options.out
    if options.data == "phantom" and not (out / "clips").exists():
        with atomic_folder(out / "clips") as unfinished:
            write_phantom(unfinished, PHANTOM_CLIPS)
    if not (out / "first" / "model").exists():
        train(options, out / "tokenizer", {}, minutes=TOKENIZER_MINUTES)
        train(options, out / "first", {"finishing.time_share": 0}, steps=1, tokenizer=str(out / "tokenizer"))


@cache
def judge(out: Path, is_phantom: bool, final: bool, count: int) -> Judge:
    return Judge(out / "first", is_phantom, final, count)


def run_arm(options: argparse.Namespace, job: tuple[str, int]) -> dict[str, dict[str, str]]:
    """The table's rows for one arm and seed. Without an arm, the rows to read the others against."""
    (arm, seed), (*_, minutes, count) = job, STAGES[options.stage]
    run = options.out / f"{options.stage}-{arm.replace(' ', '-') or 'real'}-{seed}"
    scores = run.with_name(f"{run.name}.json")
    if scores.exists():
        return json.loads(scores.read_text())
    ours = judge(options.out, options.data == "phantom", options.stage == "final", count)
    if arm:
        tokenizer = str(options.out / "tokenizer")
        train(options, run, ARMS[arm], minutes=options.minutes or minutes, seed=seed, tokenizer=tokenizer)
        pipe, last = (
            onetake.load(run),
            {row["stage"]: row["step"] for row in read_lines(run / "metrics.jsonl")},
        )
        updates = " + ".join(map(str, last.values()))
        tried = {arm: 1} if pipe.spec.flow.type == "mean" else {f"{arm}, 1 step": 1, f"{arm}, 25 steps": 25}
        rows = {name: {"updates": updates} | ours.score_model(pipe, steps) for name, steps in tried.items()}
    else:
        rows = {name: {"updates": ""} | row for name, row in ours.floors().items()}
    write_json(scores, rows)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--condition")
    parser.add_argument("--group")
    parser.add_argument("--minutes", type=float, help="for each arm, instead of the stage's own")
    parser.add_argument("--jobs", type=int, default=1, help="arms at a time, which share the cores equally")
    options = parser.parse_args()
    if options.data != "phantom" and not options.condition:
        parser.error("give --condition, a column of the data's table")
    prepare(options)

    arms, seeds, minutes, _ = STAGES[options.stage]
    jobs = [*((arm, seed) for arm in arms for seed in seeds), ("", 0)]
    torch.set_num_threads(threads := max(1, cores() // options.jobs))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, torch.set_num_threads, (threads,)) as pool:
        results = list(pool.map(partial(run_arm, options), jobs))
    rows = [
        [name + f", seed {seed}" * (len(seeds) > 1 and bool(arm)), *row.values()]
        for (arm, seed), found in zip(jobs, results, strict=True)
        for name, row in found.items()
    ]
    print(f"{describe_machine(torch.device('cpu'))}. {options.minutes or minutes} minutes for each arm.\n")
    print_table([Path(options.data).name, *next(iter(results[0].values()))], rows)


if __name__ == "__main__":
    main()
