"""Gather what a run's report shows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onetake.config.schema import RunConfig
from onetake.data.batches import spread_evenly
from onetake.data.caches.frames import FrameCache
from onetake.data.windows import WindowedClip, playback_rate
from onetake.evaluation.copy_findings import Pair
from onetake.evaluation.generating import reconstruct
from onetake.evaluation.report import Comparison, Findings, TrainedStage, write_report
from onetake.evaluation.results import EVALUATION_FILE, current_evaluation
from onetake.media.overlay import overlay
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import VideoPipeline
from onetake.run.stage import Stage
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
) -> None:
    held_out = [clip for clip in clips if clip.entry.split == "val"]
    shown = spread_evenly(held_out or clips, SHOWN)
    comparisons = _comparisons(shown, cache, tokenizer, pipe, config.seed) if shown else []
    fps = playback_rate(config.data, clips)
    metrics, findings = read_metrics(run / "metrics.jsonl"), _findings(run, clips, cache, pipe)
    trained = []
    for stage in stages:
        if rows := [row for row in metrics if row["stage"] == stage.name]:
            summary = [f"The {stage.name} stage trained for {rows[-1]['step']:,} steps."]
            validated = [row for row in rows if "val_loss" in row]
            summary += stage.summary(validated) if validated and stage.summary else []
            trained.append(TrainedStage(stage.name, summary, stage.curves, rows))
    write_report(run / "report.html", config, trained, comparisons, bool(held_out), fps, findings)


def _comparisons(
    clips: Sequence[WindowedClip],
    cache: FrameCache,
    tokenizer: Tokenizer | None,
    pipe: VideoPipeline | None,
    seed: int,
) -> list[Comparison]:
    real = [cache.window(clip).movedim(0, -1).numpy() for clip in clips]
    reconstructed = reconstruct(tokenizer, real, seed) if tokenizer else iter(())
    comparisons = []
    for index, clip in enumerate(clips):
        videos = {"real": real[index], "reconstructed": next(reconstructed)}
        if pipe:
            size = clip.size if clip.size in pipe.sizes else None
            labels = pipe.spec.labels.within_range(clip.entry.labels)
            made = pipe(
                frames=min(clip.frames, pipe.spec.window), conditions=labels, size=size, indices=[index]
            )
            assert made.frames is not None
            videos["generated"] = made.frames[0]
            if made.masks is not None:
                videos["its masks"] = overlay(made.frames[0], made.masks[0])
        comparisons.append(Comparison(clip.entry.name, clip.entry.labels, videos))
    return comparisons


def _findings(
    run: Path, clips: Sequence[WindowedClip], cache: FrameCache, pipe: VideoPipeline | None
) -> Findings | None:
    """The stored evaluation, unless training has changed the model since. None without a generator."""
    if pipe is None:
        return None
    if (found := current_evaluation(run, pipe)) is None:
        return Findings(outdated=(run / EVALUATION_FILE).exists())
    by_name, pairs = {clip.entry.name: clip for clip in clips}, []
    for pair in found.copies.closest if found.copies else []:
        if pair.real in by_name:
            made = pipe(frames=pair.frames, size=pair.size, seed=found.seed, indices=[int(pair.generated)])
            assert made.frames is not None
            real = cache.read(by_name[pair.real]).movedim(0, -1).numpy()
            pairs.append((pair, _aligned(made.frames[0], real, pair)))
    return Findings(found, pairs)


def _aligned(made: np.ndarray, real: np.ndarray, pair: Pair) -> list[np.ndarray]:
    """The frames that matched, so that the two play in step."""
    if pair.real_frames:
        return [made, (real[:, :, ::-1] if pair.mirrored else real)[pair.real_frames]]
    made, real = made[max(-pair.shift, 0) :], real[max(pair.shift, 0) :]
    return [made[: len(real)], (real[:, :, ::-1] if pair.mirrored else real)[: len(made)]]
