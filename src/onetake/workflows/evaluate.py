"""The verb `evaluate`: judge runs against their real clips, or one folder of clips against another."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch

from onetake.config.schema import RunConfig
from onetake.config.tree import read_tree, value_at
from onetake.data.batches import spread_evenly
from onetake.data.caches.frames import FrameCache
from onetake.data.catalog.in_memory import as_clips, as_rows, is_path, is_table, write_arrays, write_rows
from onetake.errors import ConfigError
from onetake.evaluation.adherence import Measure
from onetake.evaluation.folders import compare_folders, judge_against, open_folders
from onetake.evaluation.judge import RunJudge, time_steps
from onetake.evaluation.network_features import NetworkFeatures
from onetake.evaluation.ratios import Statistics, ratios
from onetake.evaluation.real_clips import RealClips
from onetake.evaluation.realism import FEWEST, describe_kinds
from onetake.evaluation.results import EVALUATION_FILE, Evaluation, checkpoint_evaluation, model_digest
from onetake.evaluation.showing.files import write_evaluations
from onetake.evaluation.summary import summarise
from onetake.evaluation.usefulness.learners import Predictor
from onetake.pipeline import VideoPipeline
from onetake.pipeline.folder import find_model
from onetake.pipeline.limits import check_counts
from onetake.run.evidence.clips import clips_of_run, read_run_config
from onetake.run.evidence.report import report_run
from onetake.run.folder.record import Record, cache_folder
from onetake.system.hardware import pick_device
from onetake.system.progress import say
from onetake.system.scratch import temporary_folder
from onetake.system.storage import check_unused, write_json
from onetake.workflows.load import load
from onetake.workflows.train import STAGES

logger = logging.getLogger(__name__)

Checkpoint = str | int | None
NOT_A_RUN = "Give a run, or give real clips as --against."


@dataclass(frozen=True)
class Model:
    run: Path
    checkpoint: Checkpoint

    @property
    def name(self) -> str:
        return str(self.run) if self.checkpoint is None else f"{self.run} at {self.checkpoint}"


@overload
def evaluate(run: str | Path, *, checkpoint: Checkpoint = None, **options: Any) -> Evaluation: ...
@overload
def evaluate(run: str | Path, *, checkpoint: list[Checkpoint], **options: Any) -> list[Evaluation]: ...
@overload
def evaluate(run: list[str] | list[Path], **options: Any) -> list[Evaluation]: ...
@overload
def evaluate(run: np.ndarray | list[np.ndarray], *, against: Any, **options: Any) -> Evaluation: ...
def evaluate(  # type: ignore[misc]  # the overloads only say what is returned
    run: Any,
    *,
    against: Any = None,
    measure: Measure | None = None,
    count: int = 128,
    features: str | Path | None = "facebook/dinov2-small",
    seed: int = 0,
    device: str = "auto",
    checkpoint: Checkpoint | Sequence[Checkpoint] = None,
    predictor: Predictor | None = None,
    out: str | Path | None = None,
    labels: Any = None,
) -> Evaluation | list[Evaluation]:
    """Judge a run, write its `evaluation.json` and complete its `report.html`.

    A list of runs or of checkpoints gives a list: each run at each checkpoint.

    against: real clips, as a folder or as uint8 arrays. `run` is then clips too, or any model, such as an
        export. Nothing is stored in it.
    labels: those of `against`, for a model: a table, a mapping of columns or a DataFrame.
    measure: reads labels from a uint8 (T, H, W, C) clip, as a mapping or as the model's only label.
    count: how many clips to generate, and the most real ones to compare them with.
    features: the Hub id or folder of a DINOv2, ResNet or V-JEPA 2 model. None or "none" needs no download.
    checkpoint: "best", "last" or a step. None is the published model, which alone the report describes.
    predictor: for the usefulness study. `predictor(clips, values, label)` trains a new model, and returns
        its function from one clip to a value, or to a mapping from values to probabilities.
    out: a new or empty folder for the tables, as CSV and LaTeX, and the figures.
    """
    if count < FEWEST:
        raise ConfigError(f"--count must be at least {FEWEST}, not {count}.")
    check_counts(count, None, None)
    run = list(run) if isinstance(run, Iterator) else run
    is_arrays = not is_path(run) and not (isinstance(run, Sequence) and all(map(is_path, run)))
    models, target = models_asked("clips" if is_arrays else run, checkpoint), pick_device(device)
    if against is None and (is_arrays or labels is not None):
        raise ConfigError("Arrays and labels need real clips to be compared with. Give those as against=.")
    if folder := None if out is None else Path(out).expanduser():
        check_unused(folder)
    own = "measure" if measure else "predictor" if predictor else None
    if against is None:
        _check_runs(models, own)
        results = _evaluate_runs(models, measure, predictor, count, features, seed, target)
    elif len(models) > 1:
        raise ConfigError("--against takes one folder of clips, or one model. Give only one.")
    else:
        with temporary_folder() as scratch:
            clips = None if is_path(against) else as_clips(against)
            real = write_arrays(scratch, clips) if clips else Path(against).expanduser()
            made = write_arrays(scratch, as_clips(run)) if is_arrays else models[0].run
            if find_model(made):
                table = write_rows(scratch, as_rows(labels, clips)) if is_table(labels) else labels
                pipe = load(made, device=target, checkpoint=models[0].checkpoint)
                network = NetworkFeatures.load(features, target, trained_against=True)
                found = _begin(network, True, seed, target)
                judge_against(found, pipe, real, table, scratch, count, network, measure, predictor)
                results = [_conclude(found)]
            elif own or labels is not None or models[0].checkpoint is not None:
                needs = f"`{own}`" if own else "--checkpoint" if labels is None else "`labels`"
                raise ConfigError(f"{needs} needs a model. Leave it out where clips are compared with clips.")
            else:
                results = [_evaluate_folder(made, real, count, features, seed, target)]
    if folder:
        write_evaluations(folder, {model.name: found for model, found in zip(models, results, strict=True)})
    return results[0] if (is_arrays or is_path(run)) and isinstance(checkpoint, Checkpoint) else results


def models_asked(
    run: str | Path | Sequence[str | Path], checkpoint: Checkpoint | Sequence[Checkpoint]
) -> list[Model]:
    runs = [run] if isinstance(run, str | PathLike) else run
    checkpoints = [checkpoint] if isinstance(checkpoint, Checkpoint) else checkpoint
    models = [Model(Path(path).expanduser(), step) for path in runs for step in checkpoints]
    if not models:
        raise ConfigError("There is nothing to evaluate. Give a run.")
    names = [model.name for model in models]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ConfigError(f"{repeated} is named twice. Give each run and checkpoint once.")
    return models


def _evaluate_folder(
    folder: Path, against: Path, count: int, features: str | Path | None, seed: int, device: torch.device
) -> Evaluation:
    with open_folders(folder, against) as (made, real):
        # Nothing says what made these clips, so it may have been trained against the feature model.
        network = NetworkFeatures.load(features, device, trained_against=True)
        found = _begin(network, True, seed, device)
        compare_folders(found, made, real, count, network)
        judged, reference = (
            Statistics.of(each.pictures(spread_evenly(each.clips, count))) for each in (made, real)
        )
        found.ratios = ratios({"generated": judged}, reference, seed)
    return _conclude(found)


def _check_runs(models: Sequence[Model], own_function: str | None) -> None:
    """Open every model first, so that a mistake in the last is not found after the others' minutes."""
    for model in models:
        read_run_config(model.run, NOT_A_RUN)
        pipe = load(model.run, device="cpu", checkpoint=model.checkpoint)
        if own_function and not pipe.spec.labels.conditions:
            raise ConfigError(f"{model.run} has no labels for `{own_function}`. Leave it out.")


def _evaluate_runs(
    models: Sequence[Model],
    measure: Measure | None,
    predictor: Predictor | None,
    count: int,
    features: str | Path | None,
    seed: int,
    device: torch.device,
) -> list[Evaluation]:
    configs = {model.run: read_run_config(model.run, NOT_A_RUN) for model in models}
    trained_against = {run: _may_please_a_network(run, config) for run, config in configs.items()}
    network, results = None, []
    for model in models:
        if len(models) > 1:
            say(f"Evaluating {model.name}")
        pipe, config = load(model.run, device=device, checkpoint=model.checkpoint), configs[model.run]
        if real := clips_of_run(model.run, config, pipe):
            if real.cure:
                logger.warning("Some clips that the model has seen cannot be searched. %s", real.cure)
            network = network or NetworkFeatures.load(features, device, any(trained_against.values()))
            found = _begin(network, trained_against[model.run], seed, device)
            RunJudge(found, pipe, real, count, network).judge(measure, predictor)
        else:
            found = Evaluation(seed=seed, device=device.type, steps=time_steps(pipe, seed, min(count, 4)))
            found.notes.append(
                "This run was trained on latents, so it has no real pictures and only its speed is "
                "measured. Make clips with `sample --tokenizer`, and compare them with real ones by "
                "`evaluate --against`."
            )
        _store(found, model, config, pipe, real)
        results.append(found)
    return results


def _may_please_a_network(run: Path, config: RunConfig) -> bool:
    """Earlier releases had finishing and a perceptual loss. Weights from elsewhere may have had either."""
    weights = (value_at(read_tree(path), "tokenizer.perceptual_weight") for path in run.glob("config*.yaml"))
    own = Record.read(run).finishing_network or any(weights)
    return bool(own or config.init or config.tokenizer.source)


def _begin(network: NetworkFeatures, trained_against: bool, seed: int, device: torch.device) -> Evaluation:
    found = Evaluation(
        seed=seed, device=device.type, features=describe_kinds(network), notes=list(network.notes)
    )
    if trained_against and network.trainable_kinds:
        found.trained_against = network.trainable_kinds
        found.notes.append(
            "The generator was, or may have been, trained against a network like the feature model, which "
            "flatters its distance in appearance. That distance can make a verdict worse, but never better."
        )
    return found


def _store(
    found: Evaluation, model: Model, config: RunConfig, pipe: VideoPipeline, real: RealClips | None
) -> None:
    """`evaluation.json` and the report only ever describe the published weights."""
    run, digest = model.run, model_digest(pipe)
    found.model_digest, found.checkpoint = digest, None if model.checkpoint is None else str(model.checkpoint)
    if model.checkpoint is not None and digest != model_digest(load(run, device="cpu")):
        found.notes.append(
            f"Checkpoint {model.checkpoint} is not the run's published model, so the run's report does "
            "not show these results."
        )
        write_json(checkpoint_evaluation(run, digest), _conclude(found).model_dump(mode="json"))
        return
    write_json(run / EVALUATION_FILE, _conclude(found).model_dump(mode="json"))
    if real:
        real.cache.fill(shown := real.split("train", "val"), real.data)
        report_run(run, config, STAGES, shown, real.cache, pipe.tokenizer, pipe)
    else:
        report_run(
            run, config, STAGES, [], FrameCache(cache_folder(config.cache, run) / "frames"), None, pipe
        )


def _conclude(found: Evaluation) -> Evaluation:
    found.summary = summarise(found)
    for note in found.notes:
        logger.warning("%s", note)
    return found
