"""The verb `export`: a self-contained model folder with its card, and nothing private."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from onetake.errors import ConfigError, known_names
from onetake.pipeline import publishing
from onetake.system.extras import require
from onetake.system.storage import check_unused, new_folder
from onetake.workflows.load import load

logger = logging.getLogger(__name__)

FORMATS = ("diffusers", "onnx")


def export(
    model: str | Path,
    out: str | Path,
    *,
    format: str = "diffusers",
    steps: int | None = None,
    tokenizer: str | Path | None = None,
    latent_stats: str | Path | None = None,
    checkpoint: str | int | None = None,
    publish: str | Sequence[str] = (),
    force: bool = False,
) -> Path:
    """Write any model that `load` opens to the new or empty folder `out`, whole or not at all.

    `format="onnx"` adds `model.onnx`, which takes `steps` steps from noise and labels to pixels.
    Values that may tell who a clip is of become other numbers, unless `publish` names their column.
    A model is refused if its report says not to share it or its samples hold text, unless `force` is set.
    """
    out = Path(out).expanduser()
    if format not in FORMATS:
        raise ConfigError(f"There is no format '{format}'. {known_names(format, FORMATS)}")
    add_graph = None
    if format == "onnx":
        require("onnx")
        from onetake.pipeline.onnx import write_graph

        add_graph = partial(write_graph, steps=steps)
    elif steps is not None:
        raise ConfigError("--steps is fixed in an ONNX graph only. Leave it out, or give --format onnx.")
    check_unused(out)
    pipe = load(model, device="cpu", tokenizer=tokenizer, latent_stats=latent_stats, checkpoint=checkpoint)
    if not pipe.tokenizer and format != "onnx":
        logger.warning("This model has no tokenizer, so its export makes latents. Pictures need --tokenizer.")
    with new_folder(out) as folder:
        publishing.save(pipe, folder, publish, force, add_graph)
    if not (out / publishing.EVALUATION_FILE).exists():
        logger.warning("These weights were not evaluated, and the card says so. See `onetake evaluate`.")
    return out
