"""Gather what a run's report shows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onetake.config.schema import RunConfig
from onetake.data.batches import spread_evenly
from onetake.data.frame_cache import FrameCache
from onetake.data.windows import WindowedClip, playback_rate
from onetake.evaluation.copy_findings import Pair
from onetake.evaluation.report import Comparison, Findings, write_report
from onetake.evaluation.results import EVALUATION_FILE, current_evaluation
from onetake.models.pixels import to_pictures, to_unit_range
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import VideoPipeline
from onetake.run.stage import Stage
from onetake.system.storage import read_lines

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
    comparisons = []
    for index, clip in enumerate(spread_evenly(held_out or clips, SHOWN)):
        assert tokenizer is not None
        real = to_unit_range(cache.window(clip)[None].to(tokenizer.device))
        videos = {"real": to_pictures(real[0])}
        videos["reconstructed"] = to_pictures(tokenizer.decode(tokenizer.encode(real), clip.frames)[0])
        if pipe:
            size = clip.size if clip.size in pipe.sizes else None
            labels = pipe.spec.labels.within_range(clip.entry.labels)
            made = pipe(
                frames=min(clip.frames, pipe.spec.window), conditions=labels, size=size, indices=[index]
            )
            assert made.frames is not None
            videos["generated"] = made.frames[0]
        comparisons.append(Comparison(clip.entry.name, clip.entry.labels, videos))
    fps = playback_rate(config.data, clips)
    metrics, findings = read_lines(run / "metrics.jsonl"), _findings(run, clips, cache, pipe)
    summary, curves = [], []
    for stage in stages:
        if rows := [row for row in metrics if row["stage"] == stage.name]:
            summary.append(f"The {stage.name} stage trained for {rows[-1]['step']:,} steps.")
            validated = [row for row in rows if "val_loss" in row]
            summary += stage.summary(validated) if validated and stage.summary else []
            curves += [(stage.name, curve, rows) for curve in stage.curves]
    write_report(run / "report.html", config, summary, curves, comparisons, bool(held_out), fps, findings)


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
