"""The commands that look after runs."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from onetake.cli.startup import loading_torch
from onetake.system.progress import amount, duration
from onetake.system.terminal import columns


def status(run: list[Path], /, *, as_json: Annotated[bool, Parameter(name="--json")] = False) -> None:
    """Show what each run is and how far it is, also while it trains.

    Args:
        run: Runs, or folders of runs.
        as_json: Print JSON, which adds the versions and hardware that made each run.
    """
    with loading_torch():
        from onetake.workflows.status import status

    found = status(run)
    rows = [
        [
            *(each.run, each.state, f"{each.clips:,}", ", ".join(each.conditions)),
            f"{each.stage} {each.progress or 0:.0%}" if each.stage else "",
            duration(each.seconds_left) if each.seconds_left else "",
            f"{each.updates.get('generator', 0):,}",
            each.problem or each.verdict or ("Not evaluated." if each.has_model else "No model yet."),
        ]
        for each in found
    ]
    header = ["Run", "state", "clips", "conditions", "stage", "time left", "updates", "verdict"]
    print(
        json.dumps([each.model_dump() for each in found], indent=2) if as_json else columns([header, *rows])
    )


def clean(run: Path, /) -> None:
    """Free the space that can be freed without loss: what the run can make again, or can never use.

    Args:
        run: A run that is not training.
    """
    with loading_torch():
        from onetake.workflows.clean import clean

    print(f"Freed {amount(clean(run))} in {run}")


def clips(run: Path, /, *, out: Path, split: str = "train", format: str = "mkv") -> None:
    """Write a run's real clips as its model saw them, with their labels, for other tools.

    Args:
        run: A run.
        out: A new or empty folder.
        split: train, val, test or all.
        format: Any that `sample` writes. mkv, npy, nii, dcm and tif lose nothing.
    """
    with loading_torch():
        from onetake.workflows.clips import write_clips

    print(f"Wrote {write_clips(run, out, split, format):,} real clips and labels.csv to {out}")
