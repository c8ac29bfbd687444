"""Gather what a run's report shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onetake.config.schema import RunConfig
from onetake.data.batches import spread_evenly
from onetake.data.caches.frames import FrameCache
from onetake.data.windows import WindowedClip, playback_rate
from onetake.evaluation.copies.findings import Pair
from onetake.evaluation.generating import labels_like, reconstruct
from onetake.evaluation.real_clips import RealClips
from onetake.evaluation.report.page import Report, ShownClip, TrainedStage
from onetake.evaluation.results import EVALUATION_FILE, Evaluation, current_evaluation
from onetake.media.overlay import overlay
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import VideoPipeline
from onetake.run.evidence.clips import read_run_config
from onetake.run.folder.record import Record, cache_folder
from onetake.run.stage import Stage
from onetake.training.checkpoints import positions
from onetake.training.loop import NETWORKS
from onetake.training.metrics import read_metrics

SHOWN = 6


def report_run(
    run: Path,
    config: RunConfig,
    stages: Sequence[Stage],
    clips: Sequence[WindowedClip],
    cache: FrameCache,
    tokenizer: Tokenizer | None,
    pipe: VideoPipeline | None,
    results: Sequence[str] = (),
) -> None:
    shown = spread_evenly([clip for clip in clips if clip.entry.split == "val"] or clips, SHOWN)
    found = current_evaluation(run, pipe) if pipe else None
    Report(
        config,
        list(_trained(run, stages)),
        list(_shown(shown, cache, tokenizer, pipe, config.seed)) if tokenizer else [],
        playback_rate(config.data, clips),
        has_generator=bool(pipe),
        results=results,
        found=found,
        pairs=list(_closest_pairs(found, clips, cache, pipe)) if found and pipe else [],
        outdated=not found and (run / EVALUATION_FILE).exists(),
    ).write(run / "report.html")


def report_finished(
    run: Path,
    stages: Sequence[Stage],
    pipe: VideoPipeline,
    real: RealClips | None,
    results: Sequence[str] = (),
) -> None:
    config = read_run_config(run, "")
    clips = real.split("train", "val") if real else []
    cache = FrameCache(cache_folder(config.cache, run) / "frames")
    cache.fill(clips, config.data)
    report_run(run, config, stages, clips, cache, pipe.tokenizer, pipe, results)


def training_facts(run: Path, config: RunConfig, pipe: VideoPipeline, real: RealClips) -> dict[str, Any]:
    """For a paper's methods."""
    reached, patients = positions(run / "checkpoints"), defaultdict(list)
    for split, name in (("train", "training"), ("val", "validation"), ("test", "test")):
        for clip in real.split(split):
            patients[name].append(clip.entry.group)
    kept = {stage: f" (the weights of update {step:,} were kept)" for stage, step in _kept_steps(run).items()}
    return {
        "config": config,
        "counts": {name: (len(each), len(set(each))) for name, each in patients.items()},
        "has_patients": config.data.group or any(len(set(each)) < len(each) for each in patients.values()),
        "sizes": [f"{height}x{width}" for height, width in pipe.sizes],
        "parameters": sum(weight.numel() for weight in pipe.generator.parameters()),
        "has_sketcher": pipe.generator.sketcher is not None,
        "has_detail": getattr(pipe.tokenizer, "detail", None) is not None,
        "updates": [
            f"{each.step:,} for the {NETWORKS.get(stage, stage)}{kept.get(stage, '')}"
            for stage, each in reached.items()
        ],
        "minutes": max((each.seconds for each in reached.values()), default=0) / 60,
        "made_with": Record.read(run).made_with,
    }


def _kept_steps(run: Path) -> dict[str, int]:
    """By stage, the step of its weights, if held-out clips chose it and it is not the last."""
    metrics = read_metrics(run / "metrics.jsonl")
    last = {row["stage"]: row["step"] for row in metrics}
    scored = {row["stage"] for row in metrics if "val_score" in row}
    return {
        stage: position.best_step
        for stage, position in positions(run / "checkpoints").items()
        if stage in scored and position.best_step and position.best_step < last[stage]
    }


def _trained(run: Path, stages: Sequence[Stage]) -> Iterator[TrainedStage]:
    metrics, kept = read_metrics(run / "metrics.jsonl"), _kept_steps(run)
    for stage in stages:
        if not (stage.curves and (rows := [row for row in metrics if row["stage"] == stage.name])):
            continue
        summary = [f"The {stage.name} stage trained for {rows[-1]['step']:,} steps."]
        validated = [row for row in rows if "val_loss" in row]
        errors = [row["val_loss"] for row in validated]
        if best := kept.get(stage.name):  # the figures must be those of the weights that were kept
            summary.append(f"Its weights are those of step {best:,}.")
            validated = [row for row in validated if row["step"] <= best]
        summary += stage.summary(validated) if validated and stage.summary else []
        has_stalled = len(errors) > 1 and min(errors[1:]) >= errors[0]
        curves = [curve for curve in stage.curves if any(curve.lines.keys() & row for row in rows)]
        yield TrainedStage(stage.name, summary, curves, rows, has_stalled)


def _shown(
    clips: Sequence[WindowedClip],
    cache: FrameCache,
    tokenizer: Tokenizer,
    pipe: VideoPipeline | None,
    seed: int,
) -> Iterator[ShownClip]:
    real = [cache.window(clip).movedim(0, -1).numpy() for clip in clips]
    for index, (clip, reconstructed) in enumerate(
        zip(clips, reconstruct(tokenizer, real, seed), strict=True)
    ):
        title = "real, trained on" if clip.entry.split == "train" else "real, held-out"
        videos = {title: real[index], "reconstructed": reconstructed}
        if pipe:
            size = clip.size if clip.size in pipe.sizes else None
            labels = labels_like(pipe, clip.entry.labels)
            made = pipe(
                frames=min(clip.frames, pipe.spec.window), conditions=labels, size=size, indices=[index]
            )
            assert made.frames is not None
            videos["generated"] = made.frames[0]
            if made.masks is not None:
                videos["its masks"] = overlay(made.frames[0], made.masks[0])
        yield ShownClip(clip.entry.name, clip.entry.labels, videos)


def _closest_pairs(
    found: Evaluation, clips: Sequence[WindowedClip], cache: FrameCache, pipe: VideoPipeline
) -> Iterator[tuple[Pair, list[np.ndarray]]]:
    """With the frames that matched, so that the two play in step."""
    by_name = {clip.entry.name: clip for clip in clips}
    for pair in found.copies.closest if found.copies else []:
        if pair.real in by_name:
            made = pipe(frames=pair.frames, size=pair.size, seed=found.seed, indices=[int(pair.generated)])
            assert made.frames is not None
            real = cache.read(by_name[pair.real]).movedim(0, -1).numpy()
            frames = np.clip(pair.real_frames or pair.shift + np.arange(pair.frames), 0, len(real) - 1)
            yield pair, [made.frames[0], (real[:, :, ::-1] if pair.mirrored else real)[frames]]
