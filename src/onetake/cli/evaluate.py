"""The command `evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def evaluate(
    run: Path,
    /,
    *,
    against: Path | None = None,
    count: int = 128,
    features: str = "facebook/dinov2-small",
    seed: int = 0,
    device: str = "auto",
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Measure realism, diversity, label adherence, completion, copies and speed, and complete the report.

    Args:
        run: A run, or with --against a folder of clips.
        against: A folder of real clips to compare that folder with.
        count: How many clips to generate, and the most real ones to compare them with.
        features: The Hub id or folder of a DINOv2 or V-JEPA 2 model, or none.
        seed: Fixes the generated clips and the intervals.
        device: cpu, cuda, cuda:1, mps. By default the best there is.
        as_json: Print JSON.
    """
    from onetake.evaluation.tables import as_text
    from onetake.workflows.evaluate import evaluate

    found = evaluate(run, against=against, count=count, features=features, seed=seed, device=device)
    if as_json:
        print(json.dumps(found.model_dump(mode="json"), indent=2))
    else:
        print(as_text(found) + ("" if against else f"\n\nReport  {run / 'report.html'}"))
