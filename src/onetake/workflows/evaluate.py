"""The verb `evaluate`: judge a run against its real clips, or one folder of clips against another."""

import logging
from pathlib import Path

import torch

from onetake.data.frame_cache import FrameCache
from onetake.errors import ConfigError, ModelError
from onetake.evaluation.adherence import Measure
from onetake.evaluation.folders import compare_folders, open_folders
from onetake.evaluation.judge import RunJudge, time_steps
from onetake.evaluation.network_features import NetworkFeatures
from onetake.evaluation.realism import FEWEST, describe_kinds
from onetake.evaluation.results import EVALUATION_FILE, Evaluation, model_digest
from onetake.evaluation.summary import summarise
from onetake.run.clips import clips_of_run, read_run_config
from onetake.run.folder import Record, cache_folder
from onetake.run.report import report_run
from onetake.system.hardware import pick_device
from onetake.system.storage import write_json
from onetake.workflows.load import load
from onetake.workflows.train import STAGES

logger = logging.getLogger(__name__)


def evaluate(
    run: str | Path,
    *,
    against: str | Path | None = None,
    measure: Measure | None = None,
    count: int = 128,
    features: str | Path | None = "facebook/dinov2-small",
    seed: int = 0,
    device: str = "auto",
) -> Evaluation:
    """Judge a run, write its `evaluation.json` and complete its `report.html`.

    against: a folder of real clips. `run` is then a folder of clips too, and nothing is written.
    measure: reads labels from a uint8 (T, H, W, C) clip, as a mapping or as the model's only label.
    count: how many clips to generate, and the most real ones to compare them with.
    features: the Hub id or folder of a DINOv2 or V-JEPA 2 model. None or "none" needs no download.
    """
    if count < FEWEST:
        raise ConfigError(f"--count must be at least {FEWEST}, not {count}.")
    path, target = Path(run).expanduser(), pick_device(device)
    found = Evaluation(seed=seed, device=target.type)
    if against is None:
        return _evaluate_run(path, found, measure, count, features, target)
    if measure:
        raise ConfigError(
            "`measure` checks the labels that a run was asked for. Leave it out with `against`."
        )
    with open_folders(path, Path(against).expanduser()) as (made, real):
        compare_folders(found, made, real, count, _load_features(features, target, found))
    return _conclude(found)


def _evaluate_run(
    run: Path,
    found: Evaluation,
    measure: Measure | None,
    count: int,
    features: str | Path | None,
    device: torch.device,
) -> Evaluation:
    config = read_run_config(run, "Give a run, or compare two folders of clips with --against.")
    pipe = load(run, device=device)
    if measure and not pipe.spec.labels.conditions:
        raise ConfigError("This model has no labels for `measure` to check. Leave it out.")
    found.model_digest = model_digest(pipe)
    if real := clips_of_run(run, config, pipe):
        RunJudge(found, pipe, real, count, _load_features(features, device, found)).judge(measure)
        if features is not None and str(features) == Record.read(run).finishing_network:
            found.notes.append(
                "Finishing trained against this feature model, so its distance flatters the generator. "
                "Give --features another one."
            )
    else:
        found.notes.append(
            "This run was trained on latents, so it has no real pictures and only its speed is measured. "
            "Make clips with `sample --tokenizer`, and compare them with real ones by `evaluate --against`."
        )
        found.steps = time_steps(pipe, found.seed, min(count, 4))
    write_json(run / EVALUATION_FILE, _conclude(found).model_dump(mode="json"))
    if real:
        real.cache.fill(shown := real.split("train", "val"), real.data)
        report_run(run, config, STAGES, shown, real.cache, pipe.tokenizer, pipe)
    else:
        report_run(
            run, config, STAGES, [], FrameCache(cache_folder(config.cache, run) / "frames"), None, pipe
        )
    return found


def _load_features(
    name: str | Path | None, device: torch.device, found: Evaluation
) -> NetworkFeatures | None:
    network = None
    if name is not None and str(name).lower() != "none":
        try:
            network = NetworkFeatures(str(name), device)
        except ModelError as error:
            logger.warning("%s --features also takes a folder.", error)
            found.notes.append("The feature model could not be loaded, so texture and motion stand alone.")
    found.features = describe_kinds(network)
    return network


def _conclude(found: Evaluation) -> Evaluation:
    found.summary = summarise(found)
    for note in found.notes:
        logger.warning("%s", note)
    return found
