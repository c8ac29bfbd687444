"""Seeded damage to stored files, and seeded odd values of flags: each case works or raises OnetakeError.

ONETAKE_CASES=20 tries twenty times as many, and ONETAKE_SEED other ones.
"""

import json
import os
import random
import shutil
import traceback
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pytest
import yaml

import onetake
from onetake.config.options import DataOptions
from onetake.config.presets import preset
from onetake.config.sample_options import SampleOptions
from onetake.config.tree import checked, leaves
from onetake.evaluation.reader_study.files import Answers, Key, Origin
from onetake.evaluation.results import Evaluation, model_digest
from onetake.system.storage import write_json
from onetake.workflows.inspect import inspect
from onetake.workflows.sample import sample

EFFORT, SEED = int(os.environ.get("ONETAKE_CASES", "1")), os.environ.get("ONETAKE_SEED", "0")
GONE = object()
ODD_VALUES = [GONE, None, 0, -1, 3, 10**7, 10**30, 1e308, 0.5, float("nan"), "", "x", True, [], [[]], {}]
ODD_INTEGERS = [0, -1, -3, 2, 10**8, 2**63, 10**30]
ODD_FLOATS = [0.0, -1.0, 1e-300, 0.5, 1e30, 1e308, float("inf"), float("nan")]
ODD_TEXTS = ["", " ", "x", "0", "-1", "1e999", "9" * 5000, "1,2", "a=b=c", "\0", "{", "[", "é\x1b", "../.."]
QUICK = {"preset": "tiny", "steps": 1, "size": 16, "device": "cpu", "condition": ["ef", "view"]}
NO_PREVIEWS = {f"{stage}train.previews": 0 for stage in ("", "tokenizer.", "detail.")}


def mutate(tree, rng):
    """Change one place, found by a random walk, so that a long list is no likelier than a single number."""
    key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if tree[key] and isinstance(tree[key], dict | list) and (key == "spec" or rng.random() < 0.8):
        return f"{key}.{mutate(tree[key], rng)}"
    if (value := rng.choice(ODD_VALUES)) is GONE:
        del tree[key]
        return f"{key} removed"
    tree[key] = value
    return f"{key} = {value!r}"


def damage(path, rng):
    text = path.read_text(encoding="utf-8")
    if rng.random() < 0.1:
        path.write_text(text[: (cut := rng.randrange(len(text)))], encoding="utf-8")
        return f"cut at {cut}"
    if path.suffix == ".jsonl":
        change = mutate(tree := [json.loads(line) for line in text.splitlines() if line], rng)
        path.write_text("".join(json.dumps(row) + "\n" for row in tree), encoding="utf-8")
    else:
        load, dump = (yaml.safe_load, yaml.safe_dump) if path.suffix == ".yaml" else (json.loads, json.dumps)
        change = mutate(tree := load(text), rng)
        path.write_text(dump(tree), encoding="utf-8")
    return change


def assert_no_crash(capped, small, name, count, prepare):
    """`prepare(rng)` changes a fresh copy of `small`, and gives a description and the work to try there."""
    found = []
    for case in range(count * EFFORT):
        copy = shutil.copytree(small, small.with_name("case"))
        with chdir(copy):
            change, work = prepare(random.Random(f"{SEED} {name} {case}"))
            try:
                with capped(), suppress(onetake.OnetakeError):
                    work()
            except (Exception, pytest.fail.Exception):
                found.append(f"{change[:200]}\n{traceback.format_exc(-2)[-600:]}")
        shutil.rmtree(copy)
    if found:
        pytest.fail("\n".join(found), pytrace=False)


def draw():
    sample("run", Path("samples"), SampleOptions(count=2, format="npy", device="cpu"))


def resume():
    onetake.train("clips", "run", steps=61)


def export():
    onetake.load("run", device="cpu")(1, frames=7, observed={0: np.zeros((16, 16, 1), np.uint8)})
    onetake.export("run", "exported")
    onetake.load("exported", device="cpu")(1)


def screen():
    onetake.screen("run", [np.load("clips/0.npy")])


def store_evaluation():
    digest = model_digest(onetake.load("run", device="cpu"))
    stored = Evaluation(model_digest=digest, summary=["Good."], seed=0, device="cpu")
    Path("run/evaluation.json").write_text(stored.model_dump_json(exclude_unset=True), encoding="utf-8")


def store_study():
    key = Key(
        model_digest="",
        seed=0,
        notes=[],
        clips=[Origin(truth=truth, source=i) for i, truth in enumerate(["real", "generated"] * 3)],
    )
    answers = Answers(study=key.study, reader="A", answers=["real"] * 4 + ["generated"] * 2)
    write_json(Path("study/key.json"), key.model_dump())
    write_json(Path("answers.json"), answers.model_dump())
    score()


def score():
    onetake.study("study", answers="answers.json")


@pytest.mark.parametrize(
    ("pattern", "count", "make", "work"),
    [
        ("run/model/model_index.json", 30, None, export),
        ("run/model/generator/config.json", 8, None, export),
        ("run/model/tokenizer/config.json", 8, None, export),
        ("run/tokenizer/config.json", 1, None, resume),
        ("run/config.yaml", 5, None, resume),
        ("run/record.json", 3, None, resume),
        ("run/metrics.jsonl", 1, None, resume),
        ("run/checkpoints/generator/*/state.json", 3, None, resume),
        ("run/seen.json", 3, None, screen),
        ("run/cache/catalog-*.json", 3, screen, screen),
        ("run/evaluation.json", 3, store_evaluation, export),
        ("study/key.json", 8, store_study, score),
        ("answers.json", 5, store_study, score),
        ("samples/.onetake-samples.jsonl", 6, draw, draw),
        ("samples/.onetake-files.jsonl", 2, draw, draw),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_works_or_is_refused(small, capped, pattern, count, make, work):
    if make:
        make()
    (name,) = Path().glob(pattern)
    assert_no_crash(capped, small, pattern, count, lambda rng: (damage(name, rng), work))


def test_an_odd_flag_of_sample_works_or_is_refused(small, capped):
    flags = {
        **dict.fromkeys(["count", "frames", "steps", "seed"], ODD_INTEGERS),
        **dict.fromkeys(["size", "solver", "keep", "format", "device", "checkpoint"], ODD_TEXTS),
        "guidance": ODD_FLOATS,
        "with_": [
            [f"ef={each}"] for each in (*ODD_FLOATS, *ODD_TEXTS, "-1e308:1e308:3", "1:2:" + "9" * 5000)
        ],
        "balance": [[each] for each in ODD_TEXTS],
    }

    def prepare(rng):
        name, source = rng.choice(list(flags)), rng.choice([None, Path("clips/0.npy")])
        options = {"device": "cpu", "from_": source, name: rng.choice(flags[name])}
        return repr(options), lambda: sample("run", Path("samples"), SampleOptions(**options))

    assert_no_crash(capped, small, "sample", 40, prepare)


def test_an_odd_flag_of_inspect_works_or_is_refused(small, capped):
    def prepare(rng):
        name = rng.choice(
            ["include", "exclude", "labels", "file_column", "from_path", "group", "masks", "crop"]
        )
        options, size = {name: rng.choice(ODD_TEXTS)}, rng.choice([64, 64, *ODD_INTEGERS[:2], 10**8])
        return repr((options, size)), lambda: inspect("clips", DataOptions(**options), size=size).summary()

    assert_no_crash(capped, small, "inspect", 30, prepare)


@pytest.mark.parametrize(
    ("verb", "usual", "flags"),
    [
        ("export", {}, ["format", "steps", "checkpoint", "publish", "latent_stats"]),
        ("study", {"count": 2}, ["count", "seed", "checkpoint", "answers", "device"]),
        ("evaluate", {"count": 4, "features": None}, ["count", "seed", "checkpoint", "device"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_odd_flag_of_another_verb_works_or_is_refused(small, capped, verb, usual, flags):
    def prepare(rng):
        name = rng.choice(flags)
        odd = {name: rng.choice(ODD_INTEGERS if name in ("steps", "count", "seed") else ODD_TEXTS)}
        return repr(odd), lambda: getattr(onetake, verb)("run", out="out", **usual | odd)

    assert_no_crash(capped, small, verb, 5, prepare)


def test_an_odd_setting_of_train_works_or_is_refused(small, capped):
    # These ask for as much work as they say, or for a download.
    skipped = ("steps", "minutes", "source", "init")
    defaults = {k: v for k, v in leaves(checked(preset("tiny")).model_dump()) if not k.endswith(skipped)}

    def prepare(rng):
        key = rng.choice(list(defaults))
        odd = {int: ODD_INTEGERS, float: ODD_FLOATS}.get(type(defaults[key]), [*ODD_TEXTS, -1, [1, 1], ["x"]])
        setting = {key: rng.choice(odd)}
        return repr(setting), lambda: onetake.train("clips", "new", **QUICK, set=NO_PREVIEWS | setting)

    assert_no_crash(capped, small, "train", 8, prepare)
