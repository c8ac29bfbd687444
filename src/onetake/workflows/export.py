"""The verb `export`: a self-contained model folder with its card, and nothing private."""

import logging
import re
from pathlib import Path

from onetake.errors import ConfigError, known_names
from onetake.evaluation.results import EVALUATION_FILE, Evaluation, current_evaluation
from onetake.pipeline import VideoPipeline
from onetake.pipeline.card import CARD, model_card
from onetake.pipeline.folder import fetch
from onetake.run.folder import Record
from onetake.system.extras import require
from onetake.system.storage import atomic_folder, write_json, write_text
from onetake.workflows.load import load

logger = logging.getLogger(__name__)

FORMATS = ("diffusers", "onnx")
_PATH = re.compile(r"(?<![\w%)])(?:[~.]*/|[A-Za-z]:[\\/]|\\\\)\w\S*")


def export(
    model: str | Path,
    out: str | Path,
    *,
    format: str = "diffusers",
    steps: int | None = None,
    tokenizer: str | Path | None = None,
    latent_stats: str | Path | None = None,
) -> Path:
    """Write any model that `load` opens to the new or empty folder `out`, whole or not at all.

    `format="onnx"` adds `model.onnx`, which takes `steps` steps from noise and labels to pixels.
    """
    out = Path(out).expanduser()
    if format not in FORMATS:
        raise ConfigError(f"There is no format '{format}'. {known_names(format, FORMATS)}")
    if format == "onnx":
        require("onnx")
    elif steps is not None:
        raise ConfigError("--steps is fixed in an ONNX graph only. Leave it out, or give --format onnx.")
    _check_unused(out)
    source = fetch(model)
    pipe = load(source, device="cpu", tokenizer=tokenizer, latent_stats=latent_stats)
    if not pipe.tokenizer and format != "onnx":
        logger.warning("This model has no tokenizer, so its export makes latents. Pictures need --tokenizer.")
    evaluation = _public_evaluation(source, pipe)
    findings = evaluation.summary if evaluation else []

    with atomic_folder(out.resolve()) as folder:
        graph = None
        if format == "onnx":
            from onetake.pipeline.onnx import write_graph

            graph = write_graph(pipe, folder, steps)
        pipe.save_pretrained(folder)
        write_text(folder / CARD, model_card(pipe.generator, pipe.tokenizer, pipe.spec, findings, graph))
        if evaluation:  # so that an export of this export keeps them
            write_json(folder / EVALUATION_FILE, evaluation.model_dump(exclude_unset=True))
        _check_unused(out)  # a graph takes long enough for files to have arrived
    return out


def _check_unused(out: Path) -> None:
    if out.resolve() == Path.cwd():  # the finished folder takes its place, which would strand the shell
        raise ConfigError("The export cannot take the place of the current folder. Give --out a new folder.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} holds files, and none is ever replaced. Give --out a new or empty folder.")


def _public_evaluation(source: Path, pipe: VideoPipeline) -> Evaluation | None:
    """Of these very weights, and only its summary: the rest names the clips that samples resemble."""
    run = source.resolve()
    if run.name == "model" and not (run / EVALUATION_FILE).exists():
        run = run.parent
    if (found := current_evaluation(run, pipe)) is None:
        logger.warning("These weights were not evaluated, and the card says so. See `onetake evaluate`.")
        return None
    names = {form for name in Record.read(run).clips for form in (name, Path(name).name)}
    summary = [_without(names, sentence) for sentence in found.summary]
    return Evaluation(model_digest=found.model_digest, summary=summary, seed=found.seed, device=found.device)


def _without(names: set[str], sentence: str) -> str:
    sentence = _PATH.sub("(a path)", sentence)
    for name in sorted((name for name in names if name in sentence), key=len, reverse=True):
        if not name.isdigit():  # a folder of frames called 7 must not hide the figure 7
            sentence = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "(a clip)", sentence)
    return sentence
