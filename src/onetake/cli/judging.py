"""The commands that judge a model: by measures, and by readers."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from onetake.cli.startup import loading_torch


def evaluate(
    run: list[Path],
    /,
    *,
    against: Path | None = None,
    labels: Path | None = None,
    checkpoint: list[str] | None = None,
    augment: str | None = None,
    out: Path | None = None,
    count: int = 128,
    features: str = "facebook/dinov2-small",
    seed: int = 0,
    device: str = "auto",
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Measure copies, realism, diversity, labels, usefulness and speed, and complete the report.

    Args:
        run: A run, several to compare, folds to pool, or with --against an export or a folder of clips.
        against: A folder of real clips to compare that with.
        labels: Their label table, if it is not among them.
        checkpoint: best, last or a step, in place of the published model. Repeat it to compare several.
        augment: COLUMN=VALUE, to ask whether adding synthetic clips of that class alone helps.
        out: A new or empty folder for the tables, as CSV and LaTeX, the figures and a methods paragraph.
        count: How many clips to generate, and the most real ones to compare them with.
        features: The Hub id or folder of a DINOv2, ResNet or V-JEPA 2 model, or none.
        seed: Fixes the generated clips and the intervals.
        device: cpu, cuda, cuda:1, mps. By default the best there is.
        as_json: Print JSON: one evaluation, or a list of several, with pooled folds last.
    """
    with loading_torch():
        from onetake.evaluation.report import side_by_side
        from onetake.evaluation.report.table import as_text
        from onetake.evaluation.report.tables import tables
        from onetake.evaluation.report.verdict import with_headline
        from onetake.workflows.evaluate import evaluate, models_asked

    asked = checkpoint or None
    results = evaluate(
        run,
        against=against,
        labels=labels,
        checkpoint=asked,
        augment=augment,
        out=out,
        count=count,
        features=features,
        seed=seed,
        device=device,
    )
    if as_json:
        dumped = [found.model_dump(mode="json") for found in results]
        print(json.dumps(dumped if len(dumped) > 1 else dumped[0], indent=2))
        return
    if len(results) > 1:
        models = {model.name: found for model, found in zip(models_asked(run, asked), results, strict=False)}
        sentences = [] if results[-1].folds else list(side_by_side.sentences(models))
        print(as_text(sentences, [side_by_side.table(models)]), end="\n\n" if results[-1].folds else "\n")
    if len(results) == 1 or results[-1].folds:
        print(as_text(with_headline(results[-1]), tables(results[-1])))
    written = [f"Report  {each / 'report.html'}" for each in run if not (against or checkpoint)]
    if written := written + [f"Files   {out}"] * bool(out):
        print("", *written, sep="\n")


def study(
    folder: Annotated[Path, Parameter(name="RUN_OR_STUDY")],
    /,
    *,
    out: Path | None = None,
    count: int | None = None,
    answers: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    checkpoint: str | None = None,
    seed: int | None = None,
    device: str = "auto",
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Write a blinded test of real and generated clips as one offline page, or score its readers' answers.

    Args:
        folder: A run, to write a study. With --answers, the folder of a study.
        out: A new or empty folder for the page and its key, or with --answers for the scores' tables.
        count: How many clips a reader sees, half of them real. By default 100, or as many as there can be.
        answers: The files that readers saved from the page.
        checkpoint: best, last or a step, in place of the published model.
        seed: Fixes the clips, but never their order. By default 0.
        device: cpu, cuda, cuda:1, mps. By default the best there is.
        as_json: Print JSON.
    """
    with loading_torch():
        from onetake.evaluation.reader_study.files import KEY_FILE
        from onetake.evaluation.reader_study.scoring import score_tables
        from onetake.evaluation.report.table import as_text
        from onetake.workflows.study import study

    made = study(
        folder, out=out, count=count, answers=answers, checkpoint=checkpoint, seed=seed, device=device
    )
    if isinstance(made, Path):
        key = made.with_name(KEY_FILE)
        text = f"Page  {made}\nKey   {key}\nGive readers the page, and never the key."
        print(json.dumps({"page": str(made), "key": str(key)}, indent=2) if as_json else text)
    elif as_json:
        print(json.dumps(made.model_dump(mode="json"), indent=2))
    else:
        print(as_text(made.summary, score_tables(made)) + f"\n\nFiles   {out}" * bool(out))
