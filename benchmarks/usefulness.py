"""Where do synthetic clips help? Three experiments, each by `train` and `evaluate` alone.

    python benchmarks/usefulness.py few lips digit --out trials
    python benchmarks/usefulness.py rare lips digit=seven --out trials
    python benchmarks/usefulness.py folds blues severity b_lines --group patient --out trials

few    The label stays on 10 training clips of each class, and on no validation clip. Three draws share one
       tokenizer, which sees no label.
rare   All but 7 training clips of one class are left out.
folds  Five folds of patients, pooled.

The folder's labels.csv has `path` and `split`. With --tune, a quarter of the training clips stand in for the
test clips, which then play no part in choosing a design. Finished work is kept in --out.
"""

import argparse
import csv
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from harness import describe_machine, print_table

import onetake
from onetake.data.labels.tables import write_table
from onetake.evaluation.report.table import as_text
from onetake.evaluation.report.tables import tables
from onetake.evaluation.results import current_evaluation

LABELLED, RARE, FOLDS = 10, 7, 5


def read_rows(options):
    with (options.data / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    if options.tune:
        rows = [row for row in rows if row["split"] != "test"]
        for row in [row for row in rows if row["split"] == "train"][::4]:
            row["split"] = "test"
    return rows


def folder_of(options, name, rows):
    """Links to the rows' clips, and their table."""
    folder = options.out / name
    for row in rows:
        (link := folder / row["path"]).parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to((options.data / row["path"]).resolve())
    write_table(folder / "labels.csv", rows)
    return folder


def train(options, data, name, **more):
    budget = {"minutes": options.minutes}
    if options.steps:
        budget = {"steps": options.steps, "tokenizer_steps": options.tokenizer_steps}
    settings = [f"cache={options.out / 'cache'}", *options.set]
    return onetake.train(data, options.out / name, size=64, frames=17, set=settings, **budget, **more)


def evaluate(options, runs, **more):
    return onetake.evaluate(runs, count=options.count, features=options.features, **more)


def drawn(rows, column, value, count, rng):
    paths = [row["path"] for row in rows if row["split"] == "train" and row[column] == value]
    return set(rng.choice(paths, count, replace=False))


def few(options):
    rows, (column,), results = read_rows(options), options.columns, []
    if not (tokenizer := options.out / "tokenizer").exists():
        budget = {"steps": options.tokenizer_steps} if options.steps else {"minutes": options.minutes / 3}
        onetake.train_tokenizer(folder_of(options, "clips", rows), tokenizer, size=64, frames=17, **budget)
    for draw in range(options.draws):
        rng = np.random.default_rng(draw)
        classes = sorted({row[column] for row in rows})
        kept = set().union(*(drawn(rows, column, value, LABELLED, rng) for value in classes))
        table = [row if row["split"] == "test" or row["path"] in kept else row | {column: ""} for row in rows]
        data = folder_of(options, f"clips-{draw}", table)
        run = train(options, data, f"few-{draw}", condition=column, tokenizer=str(tokenizer), seed=draw)
        found = current_evaluation(run, onetake.load(run)) or evaluate(options, run, seed=draw)
        (study,) = found.usefulness_studies
        results.append({arm: scores[study.metric].value for arm, scores in study.scores.items()})
        results[-1] |= {"follows": found.adherence[0].generated.accuracy, "copies": found.copies.share}
    results.append({name: fmean(each[name] for each in results) for name in results[0]})
    titles = [*map(str, range(options.draws)), "mean"]
    lines = [
        [title, *(f"{x:.3f}" for x in each.values())] for title, each in zip(titles, results, strict=True)
    ]
    print_table(["draw", *results[0]], lines)


def rare(options):
    rows, (column, value) = read_rows(options), options.columns[0].split("=")
    kept = drawn(rows, column, value, RARE, np.random.default_rng(0))
    rows = [row for row in rows if row[column] != value or row["split"] == "test" or row["path"] in kept]
    run = train(options, folder_of(options, "clips-rare", rows), "rare", condition=column)
    found = evaluate(options, run, augment=options.columns[0])
    print(as_text(found.summary, tables(found)))


def folds(options):
    more = {"condition": options.columns, "group": options.group, "labels": options.data / "labels.csv"}
    runs = [
        train(options, options.data, f"fold-{k}", fold=f"{k}/{FOLDS}", **more) for k in range(1, FOLDS + 1)
    ]
    pooled = evaluate(options, runs)[-1]
    print(as_text(pooled.summary, tables(pooled)))


def main() -> None:
    experiments = {each.__name__: each for each in (few, rare, folds)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("data", type=Path)
    parser.add_argument("columns", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--group")
    parser.add_argument("--minutes", type=float, default=10, help="for each training")
    parser.add_argument("--steps", type=int, help="the generator's updates, in place of --minutes")
    parser.add_argument("--tokenizer-steps", type=int, default=2500, help="with --steps")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--count", type=int, default=128)
    parser.add_argument("--features", default="facebook/dinov2-small")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, for training")
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    print(f"{describe_machine(torch.device('cpu'))}.\n")
    experiments[options.experiment](options)


if __name__ == "__main__":
    main()
