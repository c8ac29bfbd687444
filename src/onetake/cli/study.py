"""The command `study`."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from onetake.cli.startup import loading_torch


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
