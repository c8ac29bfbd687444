"""The command `evaluate`."""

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
