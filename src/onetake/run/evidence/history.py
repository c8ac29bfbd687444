"""What a run, an export or an imported model tells the gate about itself."""

import logging
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from onetake.conditioning.labels import LabelSchema
from onetake.config.schema import RunConfig
from onetake.errors import OnetakeError
from onetake.evaluation.report.verdict import do_not_share
from onetake.evaluation.results import EVALUATION_FILE, Evaluation, current_evaluation, model_digest
from onetake.models.tokenizers.pretrained import is_hub_id
from onetake.pipeline import VideoPipeline
from onetake.pipeline.folder import INDEX, find_model, read_json, stored_credits
from onetake.pipeline.gate import History
from onetake.run.evidence.clips import read_catalog, read_run_config
from onetake.run.folder.places import run_around
from onetake.run.folder.record import Record, cache_folder
from onetake.system.hub import Credit, folder_credit, hub_credit
from onetake.system.ownership import is_run

logger = logging.getLogger(__name__)

_PATH = re.compile(r"(?<![\w%)])(?:[~.]*/|[A-Za-z]:[\\/]|\\\\)\w\S*")
OTHERS_MAY_COPY = (
    "Do not share this model or its clips yet: other weights of its run may copy real clips, and these have "
    "not been evaluated. Run `onetake evaluate` on them."
)


def history_of(pipe: VideoPipeline) -> History:
    assert pipe.origin
    run = run_around(pipe.origin)
    config, found = _config(run), current_evaluation(run, pipe)
    summary = _public_summary(run, found) if found else []
    verdict = do_not_share(found) if found else _verdict_of_other_weights(run)

    def evaluation_for(public: VideoPipeline) -> dict[str, Any]:
        """Only the summary: the rest names the clips that samples resemble."""
        assert found
        kept = Evaluation(
            model_digest=model_digest(public), summary=summary, seed=found.seed, device=found.device
        )
        return kept.model_dump(exclude_unset=True) | ({"verdict": verdict} if verdict else {})

    is_imported = run.exists() and not (config or find_model(run))
    return History(
        findings=summary,
        verdict=verdict,
        group=config.data.group if config else None,
        unknown=config.data.unknown if config else (),
        credits=[folder_credit(run)] if is_imported else _credits(run, frozenset()),
        pooled=partial(_pooled, run, config) if config else LabelSchema.pooled,
        evaluation_for=evaluation_for if found else None,
    )


def _public_summary(run: Path, found: Evaluation) -> list[str]:
    """What a card may say of an evaluation: no path, and no clip's name."""
    names = {form for name in Record.read(run).clips for form in (name, Path(name).name)}
    return [_without(names, sentence) for sentence in found.summary]


def _without(names: set[str], sentence: str) -> str:
    sentence = _PATH.sub("(a path)", sentence)
    for name in sorted((name for name in names if name in sentence), key=len, reverse=True):
        if not name.isdigit():  # a folder of frames called 7 must not hide the figure 7
            sentence = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "(a clip)", sentence)
    return sentence


def _verdict_of_other_weights(run: Path) -> str | None:
    """Another checkpoint, or longer training, is no reason to believe that the copying has ended."""
    with suppress(OSError, ValidationError):
        if do_not_share(Evaluation.model_validate_json((run / EVALUATION_FILE).read_bytes())):
            return OTHERS_MAY_COPY
    return None


def _config(run: Path) -> RunConfig | None:
    return read_run_config(run, "") if is_run(run) else None


def _credits(path: Path, children: frozenset[Path]) -> list[Credit]:
    """Those that an export lists, or of all that a run and its parents took from the Hub."""
    credits = []
    if model := find_model(path):
        credits += stored_credits(read_json(model / INDEX).get("credits", []), model / INDEX)
    if path not in children and (config := _config(path)):
        for source in filter(None, (config.tokenizer.source, config.init)):
            if is_hub_id(source):
                credits.append(hub_credit("/".join(Path(source).parts[:2])))
            else:
                with suppress(OnetakeError):  # a run outlives a parent that is damaged
                    credits += _credits(run_around(Path(source)), children | {path})
    return credits


def _pooled(run: Path, config: RunConfig, labels: LabelSchema) -> LabelSchema:
    """A model of release 0.1.0 counted clips, so its patients are looked up in its data."""
    with suppress(OnetakeError):
        cache = cache_folder(config.cache, run)  # an export adds no file to its run
        entries = read_catalog(config.data, cache, Record.read(run), leaves_index=False).entries
        training = [each for each in entries if each.split == "train"]
        rows = [labels.within_range(each.labels) for each in training]
        if all(any(row[name] is not None for row in rows) for name in labels.names):
            return labels.pooled(rows, [each.group for each in training])
    if not config.data.group:
        return labels.pooled()
    logger.warning(
        "The patients of %s cannot be counted without its clips and labels, so the model that is handed on "
        "draws each label on its own.",
        run,
    )
    return labels.pooled(patients=["anyone"] * sum(row[-1] for row in labels.cells))
