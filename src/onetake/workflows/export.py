"""The verb `export`: a self-contained model folder with its card, and nothing private."""

import logging
from collections.abc import Sequence
from pathlib import Path

from onetake.errors import ConfigError, known_names
from onetake.evaluation.results import EVALUATION_FILE, model_digest
from onetake.pipeline import ModelSpec
from onetake.pipeline.card import CARD, model_card
from onetake.pipeline.folder import fetch
from onetake.run.findings import public_evaluation, run_around
from onetake.run.settings import read_stored
from onetake.system.extras import require
from onetake.system.storage import check_unused, new_folder, write_json, write_text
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
) -> Path:
    """Write any model that `load` opens to the new or empty folder `out`, whole or not at all.

    `format="onnx"` adds `model.onnx`, which takes `steps` steps from noise and labels to pixels.
    Categories that may tell who a clip is of become numbers, unless `publish` names their column.
    """
    out = Path(out).expanduser()
    if format not in FORMATS:
        raise ConfigError(f"There is no format '{format}'. {known_names(format, FORMATS)}")
    if format == "onnx":
        require("onnx")
    elif steps is not None:
        raise ConfigError("--steps is fixed in an ONNX graph only. Leave it out, or give --format onnx.")
    check_unused(out)
    source = fetch(model)
    pipe = load(source, device="cpu", tokenizer=tokenizer, latent_stats=latent_stats, checkpoint=checkpoint)
    if not pipe.tokenizer and format != "onnx":
        logger.warning("This model has no tokenizer, so its export makes latents. Pictures need --tokenizer.")
    evaluation = public_evaluation(source, pipe)
    pipe.spec = _with_private_group(pipe.spec, source).for_publishing(publish)
    if evaluation:
        evaluation.model_digest = model_digest(pipe)
    else:
        logger.warning("These weights were not evaluated, and the card says so. See `onetake evaluate`.")
    findings = evaluation.summary if evaluation else []

    with new_folder(out) as folder:
        graph = None
        if format == "onnx":
            from onetake.pipeline.onnx import write_graph

            graph = write_graph(pipe, folder, steps)
        pipe.save_pretrained(folder)
        write_text(folder / CARD, model_card(pipe.generator, pipe.tokenizer, pipe.spec, findings, graph))
        if evaluation:  # so that an export of this export keeps them
            write_json(folder / EVALUATION_FILE, evaluation.model_dump(exclude_unset=True))
    return out


def _with_private_group(spec: ModelSpec, source: Path) -> ModelSpec:
    """In format version 1, only a run's settings tell that a condition is the group."""
    run = run_around(source)
    group = read_stored(run / "config.yaml").data.group if (run / "record.json").is_file() else None
    if not (group and spec.labels.find(group)):
        return spec
    return spec.model_copy(update={"labels": spec.labels.with_private([group])})
