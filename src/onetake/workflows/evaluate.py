"""The verb `evaluate`: judge runs against their real clips, or one folder of clips against another."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch

from onetake.data.catalog.in_memory import as_clips, as_rows, is_path, is_table, write_arrays, write_rows
from onetake.errors import ConfigError, ModelError
from onetake.evaluation.folders import read_alike, read_for
from onetake.evaluation.judge import FEWEST, Judge
from onetake.evaluation.labels.adherence import Measure
from onetake.evaluation.labels.predictors import Predictor
from onetake.evaluation.real_clips import RealClips
from onetake.evaluation.realism.network_features import FeatureNetwork
from onetake.evaluation.report.paper import write_evaluation, write_side_by_side
from onetake.evaluation.report.verdict import summarise
from onetake.evaluation.results import EVALUATION_FILE, Evaluation, checkpoint_evaluation, model_digest
from onetake.evaluation.scoring import Measured, pooled
from onetake.pipeline import VideoPipeline
from onetake.pipeline.folder import find_model
from onetake.pipeline.limits import check_counts
from onetake.run.evidence.clips import clips_of_run, read_run_config
from onetake.run.evidence.report import report_finished, training_facts
from onetake.system.hardware import pick_device
from onetake.system.progress import say
from onetake.system.scratch import temporary_folder
from onetake.system.storage import check_unused, new_folder, write_json
from onetake.workflows.load import load
from onetake.workflows.stages.guesses import has_guesses
from onetake.workflows.train import STAGES

logger = logging.getLogger(__name__)

Checkpoint = str | int | None
Training = dict[str, Any] | None  # what a run knows of itself, for the methods paragraph
GUESSED = (
    "Training guessed missing labels, with a network like the one that judges them here. That flatters "
    "their adherence, and a gain in usefulness may be the guesses' own."
)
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
    augment: str | None = None,
) -> Evaluation | list[Evaluation]:
    """Judge a run, write its `evaluation.json` and complete its `report.html`.

    A list of runs or of checkpoints gives a list: each run at each checkpoint. If the runs are folds of one
    split, their pooled evaluation follows as the last item.

    against: real clips, as a folder or as uint8 arrays. `run` is then clips too, or any model, such as an
        export. Nothing is stored in it.
    labels: those of `against`, for a model: a table, a mapping of columns or a DataFrame.
    measure: reads labels from a uint8 (T, H, W, C) clip, as a mapping or as the model's only label.
    count: how many clips to generate, and the most real ones to compare them with.
    features: the Hub id or folder of a DINOv2, ResNet or V-JEPA 2 model. None or "none" needs no download.
    checkpoint: "best", "last" or a step. None is the published model, which alone the report describes.
    predictor: for the usefulness study. `predictor(clips, values, label)` trains a new model, and returns
        its function from one clip to a value, or to a mapping from values to probabilities.
    out: a new or empty folder for the tables, as CSV and LaTeX, the figures and a methods paragraph.
    augment: "COLUMN=VALUE". The usefulness study then adds synthetic clips of that class alone.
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
    needs_labels = "`measure`" if measure else "`predictor`" if predictor else augment and "--augment"
    if against is None:
        _check_runs(models, needs_labels)
    elif len(models) > 1:
        raise ConfigError("--against takes one folder of clips, or one model. Give only one.")
    judge = Judge(count, seed, target, _feature_network(features, target), measure, predictor, augment)
    if against is None:
        results, training = _evaluate_runs(models, judge)
    else:
        clips = as_clips(run) if is_arrays else None
        results = [_evaluate_against(models[0], clips, against, labels, judge, needs_labels)]
        training = [None]
    if folder:
        with new_folder(folder) as written:
            _write(written, models, results, training)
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


def _check_runs(models: Sequence[Model], needs_labels: str | None) -> None:
    """Open every model first, so that a mistake in the last is not found after the others' minutes."""
    for model in models:
        read_run_config(model.run, NOT_A_RUN)
        pipe = load(model.run, device="cpu", checkpoint=model.checkpoint)
        if needs_labels and not pipe.spec.labels.conditions:
            raise ConfigError(f"{model.run} has no labels for {needs_labels}. Leave it out.")


def _feature_network(name: str | Path | None, device: torch.device) -> FeatureNetwork | None:
    try:
        return None if str(name).lower() == "none" else FeatureNetwork(str(name), device)
    except ModelError as error:
        logger.warning("%s --features also takes a folder.", error)
        return None


def _evaluate_against(
    model: Model,
    clips: list[np.ndarray] | None,
    against: Any,
    labels: Any,
    judge: Judge,
    needs_model: str | None,
) -> Evaluation:
    with temporary_folder() as scratch:
        arrays = None if is_path(against) else as_clips(against)
        real = write_arrays(scratch, arrays) if arrays else Path(against).expanduser()
        made = write_arrays(scratch, clips) if clips else model.run
        if find_model(made):
            table = write_rows(scratch, as_rows(labels, arrays)) if is_table(labels) else labels
            pipe = load(made, device=judge.device, checkpoint=model.checkpoint)
            return _concluded(judge.of_model(pipe, read_for(pipe, real, table, scratch)).scored())
        if needs_model or labels is not None or model.checkpoint is not None:
            needs = needs_model or ("--checkpoint" if labels is None else "`labels`")
            raise ConfigError(f"{needs} needs a model. Leave it out where clips are compared with clips.")
        return _concluded(judge.of_clips(*read_alike(made, real, scratch)).scored())


def _evaluate_runs(models: Sequence[Model], judge: Judge) -> tuple[list[Evaluation], list[Training]]:
    results, training, folds = [], list[Training](), list[tuple[Measured, RealClips]]()
    for model in models:
        if len(models) > 1:
            say(f"Evaluating {model.name}")
        pipe = load(model.run, device=judge.device, checkpoint=model.checkpoint)
        config = read_run_config(model.run, NOT_A_RUN)
        if real := clips_of_run(model.run, config, pipe):
            if real.cure:
                logger.warning("Some clips that the model has seen cannot be searched. %s", real.cure)
            measured = judge.of_model(pipe, real)
            measured.found.notes += [GUESSED] * has_guesses(model.run)
            folds += [(measured, real)] * bool(config.data.fold)
        results.append(measured.scored() if real else judge.of_speed(pipe))
        training.append(training_facts(model.run, config, pipe, real) if real else None)
        _store(results[-1], model, pipe, real)
    if len(folds) == len(models) > 1 and _are_of_one_split([real for _, real in folds]):
        results.append(_concluded(pooled([measured for measured, _ in folds])))
    return results, training


def _are_of_one_split(folds: Sequence[RealClips]) -> bool:
    """The same clips and labels, and no patient who is tested twice."""
    contents = [{clip.entry.digest: clip.entry.labels for clip in real.clips} for real in folds]
    tested = [patient for real in folds for patient in {clip.entry.group for clip in real.held_out}]
    if any(each != contents[0] for each in contents) or len(set(tested)) < len(tested):
        logger.warning("These folds differ in their clips or labels, or share test patients. None is pooled.")
        return False
    return True


def _store(found: Evaluation, model: Model, pipe: VideoPipeline, real: RealClips | None) -> None:
    """`evaluation.json` and the report only ever describe the published weights."""
    run, digest = model.run, model_digest(pipe)
    found.model_digest, found.checkpoint = digest, None if model.checkpoint is None else str(model.checkpoint)
    if model.checkpoint is not None and digest != model_digest(load(run, device="cpu")):
        found.notes.append(
            f"Checkpoint {model.checkpoint} is not the run's published model, so the run's report does "
            "not show these results."
        )
        write_json(checkpoint_evaluation(run, digest), _concluded(found).model_dump(mode="json"))
    else:
        write_json(run / EVALUATION_FILE, _concluded(found).model_dump(mode="json"))
        report_finished(run, STAGES, pipe, real)


def _concluded(found: Evaluation) -> Evaluation:
    found.summary = summarise(found)
    for note in found.notes:
        logger.warning("%s", note)
    return found


def _write(
    folder: Path, models: Sequence[Model], results: Sequence[Evaluation], training: list[Training]
) -> None:
    if len(models) > 1:
        write_side_by_side(folder, {model.name: found for model, found in zip(models, results, strict=False)})
        for number, (found, facts) in enumerate(zip(results, training, strict=False), 1):
            write_evaluation(folder / f"model-{number}", found, facts)
    if len(models) == 1 or results[-1].folds:
        write_evaluation(folder, results[-1], training[0])
