"""Gather what a run's report shows."""

from collections.abc import Sequence
from pathlib import Path

from onetake.config import RunConfig
from onetake.data.batches import evenly
from onetake.data.frame_cache import FrameCache
from onetake.data.windows import WindowedClip, typical_rate
from onetake.evaluation.report import Comparison, write_report
from onetake.models.pixels import to_pictures, to_unit_range
from onetake.models.tokenizer import Tokenizer
from onetake.pipeline import VideoPipeline
from onetake.storage import read_lines

SHOWN = 6


def report_run(
    run: Path,
    config: RunConfig,
    clips: Sequence[WindowedClip],
    cache: FrameCache,
    tokenizer: Tokenizer | None,
    pipe: VideoPipeline | None,
) -> None:
    held_out = [clip for clip in clips if clip.entry.split == "val"]
    comparisons = []
    for index, clip in enumerate(evenly(held_out or clips, SHOWN)):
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
    fps = config.data.fps or typical_rate([clip.entry.info for clip in clips])
    write_report(
        run / "report.html", config, read_lines(run / "metrics.jsonl"), comparisons, bool(held_out), fps
    )
