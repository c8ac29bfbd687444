"""What a run will take. Its real stages are timed on a few clips, in a folder that is thrown away."""

import io
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from statistics import fmean, harmonic_mean

import psutil
import torch

from onetake.data.batches import spread_evenly
from onetake.data.windows import WindowedClip
from onetake.run.setup.opening import SECONDS_FOR_REPORT, Run
from onetake.run.stage import Products, Stage, seconds_of_later
from onetake.system.scratch import temporary_folder
from onetake.system.storage import size_of
from onetake.training.budget import Clock
from onetake.training.checkpoints import Position, positions
from onetake.training.loop import Trial
from onetake.training.metrics import MetricsLog

TRAINING_CLIPS, HELD_OUT_CLIPS = 8, 64


@dataclass(frozen=True)
class Forecast:
    seconds: dict[str, float]  # by stage, from now on
    updates: dict[str, int]  # by stage, with those that it has had
    memory: int
    device_memory: int
    disk: float


def forecast(run: Run, clips: Sequence[WindowedClip], stages: Sequence[Stage], now: float) -> Forecast:
    """`now` is the run's clock when the first stage would begin."""
    few, trials, took, memory = _few_clips(run, clips), dict[str, Trial](), {}, 0
    with temporary_folder() as scratch, _silence():
        trial_run = replace(
            run,
            folder=scratch,
            config=run.config.model_copy(update={"cache": None}),
            clock=Clock(),
            metrics=MetricsLog(scratch, []),
            record=run.record.model_copy(deep=True),
            initial=(lambda: None) if run.record.spec else run.initial,
            keeps_model=False,
            before_updates=[],
            trials=trials,
        )
        products = Products(few, run.tokenizer)
        for stage in stages:
            started = time.monotonic()
            stage.run(trial_run, products)
            took[stage.name] = (started, time.monotonic())
            memory = max(memory, psutil.Process().memory_info().rss)  # a peak, since freed memory is kept
        whole, cache, saved = (size_of(scratch / name) for name in ("", "cache", "checkpoints"))

    cached = run.frames.keys()
    missing = sum(clip.stored_frames for clip in clips if clip.key not in cached)
    growth = missing / sum(clip.stored_frames for clip in few) if few else 1
    training, tried = (sum(clip.entry.split == "train" for clip in each) for each in (clips, few))
    reached, seconds, updates = positions(run.folder / "checkpoints"), {}, {}
    for stage in stages:
        name, done, (began, ended) = stage.name, reached.get(stage.name, Position()), took[stage.name]
        if (trial := trials.get(name)) is None:
            seconds[name] = (ended - began) * growth
        else:
            before = (trial.span[0] - began) * max(min(training, stage.most_clips) / max(tried, 1), 1)
            after = trial.last_checks + (ended - trial.span[1]) * max(len(clips), 1) / max(len(few), 1)
            budget, spent = replace(trial.budget, later=seconds_of_later(run, stages, stage)), done.spent
            allowed = budget.seconds(now + before - spent) - spent
            more, looping = _updates(trial, (budget.steps or math.inf) - done.step, allowed, not done.step)
            seconds[name], updates[name] = before + looping + after * bool(more), done.step + more
        now += seconds[name]
    on_device = 0 if run.devices.device.type != "cuda" else torch.cuda.max_memory_reserved(run.devices.device)
    disk = whole + cache * (growth - 1) + saved * run.config.keep_checkpoints
    return Forecast(seconds | {"report": SECONDS_FOR_REPORT}, updates, memory, on_device, disk)


def _updates(trial: Trial, steps: float, seconds: float, is_new: bool) -> tuple[int, float]:
    """How many fit in both limits, and the seconds that they take."""
    if not is_new and (steps <= 0 or seconds <= 0):
        return 0, 0
    if (needed := steps * fmean(trial.paces) + trial.checks) <= seconds:
        return int(steps), needed
    # Under a budget in time, the quick parts of the schedule get more of the updates.
    count = int(min(max((seconds - trial.checks) / harmonic_mean(trial.paces), 1), steps))
    return count, max(seconds, trial.checks)


def _few_clips(run: Run, clips: Sequence[WindowedClip]) -> list[WindowedClip]:
    """With enough held out to cost what the run's validations do, and with every kind of label."""
    read = [clip for clip in clips if clip.entry.name not in run.data.unread] or clips[:1]
    usable = [clip for clip in read if clip.entry.split == "train"] or read
    first: dict[int, WindowedClip] = {}
    for clip in reversed(usable):
        has = (*clip.entry.labels.values(), clip.entry.mask_file, clip.entry.caption)
        first |= {kind: clip for kind, value in enumerate(has) if value is not None}
    training = {c.entry.name: c for c in (*first.values(), *spread_evenly(usable, TRAINING_CLIPS))}
    held_out = min(sum(clip.entry.split == "val" for clip in clips), HELD_OUT_CLIPS)
    others = spread_evenly([clip for clip in read if clip.entry.name not in training], held_out)
    return [
        replace(clip, entry=replace(clip.entry, split="train" if clip.entry.name in training else "val"))
        for clip in (*training.values(), *others)
    ]


@contextmanager
def _silence() -> Iterator[None]:
    """Hide the stages' messages, which would describe the trial's few clips and not the run."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
