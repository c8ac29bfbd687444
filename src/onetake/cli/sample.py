"""The command `sample`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from onetake.cli.startup import import_diffusers_alone, loading_torch
from onetake.config.sample_options import SampleOptions
from onetake.system.processors import keep_freed_memory


def sample(
    model: str, /, *, out: Path, options: Annotated[SampleOptions | None, Parameter(name="*")] = None
) -> None:
    """Write new clips, their labels.csv and a card. The same command continues if it was stopped.

    Args:
        model: A run, an exported folder, a Hub id, or one of EchoLVFM's models.
        out: A new or empty folder.
    """
    with loading_torch():
        import_diffusers_alone()
        from onetake.workflows.sample import sample

    keep_freed_memory()
    files = sample(model, out, options or SampleOptions())
    print(f"Wrote {len(files):,} {'clip' if len(files) == 1 else 'clips'} and labels.csv to {out}")
