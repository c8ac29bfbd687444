"""The commands that take any model: a run, an export, a Hub id, or one of EchoLVFM's."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from onetake.cli.startup import import_diffusers_alone, loading_torch
from onetake.config.sample_options import ImportOptions, SampleOptions
from onetake.system.extras import require

Imported = Annotated[ImportOptions | None, Parameter(name="*")]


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

    files = sample(model, out, options or SampleOptions())
    print(f"Wrote {len(files):,} {'clip' if len(files) == 1 else 'clips'} and labels.csv to {out}")


def export(
    model: str,
    /,
    *,
    out: Path,
    format: str = "diffusers",
    steps: int | None = None,
    publish: tuple[str, ...] = (),
    force: bool = False,
    options: Imported = None,
) -> None:
    """Write a self-contained model folder with a model card. It holds no file name and no local path.

    Args:
        model: A run, an exported folder, a Hub id, or one of EchoLVFM's models.
        out: A new or empty folder.
        format: diffusers, or onnx to add one graph from noise and labels to pixels.
        steps: The ONNX graph's steps. By default 1 for MeanFlow and 25 for a linear flow.
        publish: A column whose values are kept, though they may tell who a clip is of.
        force: Export a model that must not be shared. Its card then leads with the reason.
    """
    with loading_torch():
        from onetake.workflows.export import export

    folder = export(
        model,
        out,
        format=format,
        steps=steps,
        publish=publish,
        force=force,
        **vars(options or ImportOptions()),
    )
    print(f"Model      {folder}\nCard       {folder / 'README.md'}")


def serve(
    model: str,
    /,
    *,
    host: str = "127.0.0.1",
    port: int = 7860,
    device: str = "auto",
    options: Imported = None,
) -> None:
    """Try a model in the browser: the clip follows the controls.

    Args:
        model: A run, an exported folder, a Hub id, or one of EchoLVFM's models.
        host: The address to listen on. 0.0.0.0 opens it to the network, without a password.
        port: The port to listen on. 0 picks a free one.
        device: cpu, cuda, cuda:1, mps. By default the best there is.
    """
    require("playground")
    with loading_torch():
        from onetake.playground import serving
        from onetake.workflows.load import load

    pipe = load(model, device=device, **vars(options or ImportOptions()))
    name = Path(model).resolve().name if Path(model).expanduser().exists() else model  # no path on the page
    with serving(pipe, host, port, name) as address, suppress(KeyboardInterrupt):
        print(f"Open {address} in a browser. Ctrl-C stops the playground.", flush=True)
        while True:
            time.sleep(1)
