"""The verbs `train` and `train-tokenizer`."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from onetake.config.layers import flag_settings
from onetake.config.options import TrainOptions
from onetake.config.tree import leaves
from onetake.data.catalog import Catalog
from onetake.data.catalog.in_memory import (
    FILE_COLUMN,
    as_clips,
    as_rows,
    is_path,
    is_table,
    write_arrays,
    write_rows,
)
from onetake.data.names import is_patient_column
from onetake.data.windows import plan_windows
from onetake.errors import ConfigError, OnetakeError
from onetake.run.evidence.report import report_run
from onetake.run.folder.ownership import mark
from onetake.run.folder.progress import FINISHED, Progress, StageProgress, write_progress
from onetake.run.folder.updates import note_update
from onetake.run.setup.feasibility import check_plan
from onetake.run.setup.forecast import forecast
from onetake.run.setup.opening import Run, open_run
from onetake.run.setup.plan import describe_plan, warn_of_classes
from onetake.run.stage import Products, Stage, seconds_of_later
from onetake.system.progress import say, whole_run
from onetake.training.budget import Clock
from onetake.training.checkpoints import has_checkpoint, positions
from onetake.training.loop import write_model
from onetake.training.spinning import limit_openmp_spinning
from onetake.workflows.dry_run import dry_run
from onetake.workflows.stages.detail import DETAIL
from onetake.workflows.stages.frames import FRAMES
from onetake.workflows.stages.gaussian import GAUSSIAN
from onetake.workflows.stages.generator import GENERATOR, publish_model
from onetake.workflows.stages.guesses import GUESSES
from onetake.workflows.stages.latents import LATENTS
from onetake.workflows.stages.segmenter import MASKS, SEGMENTER
from onetake.workflows.stages.sketch import SKETCH
from onetake.workflows.stages.text import CAPTIONS, TEXT
from onetake.workflows.stages.tokenizer import TOKENIZER, describe_training, fit_tokenizer

logger = logging.getLogger(__name__)

STAGES = [
    FRAMES,
    MASKS,
    CAPTIONS,
    TOKENIZER,
    LATENTS,
    TEXT,
    SEGMENTER,
    GUESSES,
    GAUSSIAN,
    SKETCH,
    GENERATOR,
    DETAIL,
]
NOTHING_TRAINED = "Nothing was trained, since the run has had its budget. Give more --steps or --minutes."
FORECAST_FROM = 500  # steps. For fewer, timing the stages would take too large a part of the run
NEARLY_DONE = 95  # percent of a stage's budget


def train(data: Any, out: str | Path, **options: Any) -> Path:
    """Train a generator on the clips in `data`, or continue the run in `out`. Returns the run's folder.

    `data` is a folder, uint8 (N, T, H, W, C), or a list of clips. The keywords are the options of
    `onetake train`, such as `condition=["ef"]`, `minutes=10` or `set={"flow.type": "linear"}`.
    `labels` may be a mapping of columns, or a DataFrame.
    """
    clock = Clock()
    return run_training(*_as_files(data, Path(out).expanduser(), options), clock)


def train_tokenizer(data: Any, out: str | Path, **options: Any) -> Path:
    """Train only a tokenizer, with the same arguments as `train`. `load_tokenizer(out)` loads it."""
    clock = Clock()
    return run_tokenizer_training(*_as_files(data, Path(out).expanduser(), options), clock)


def _as_files(data: Any, out: Path, keywords: dict[str, Any]) -> tuple[Path, Path, TrainOptions]:
    """Write arrays and in-memory labels into the run, so that it can continue without them."""
    options, clips = TrainOptions.from_keywords(keywords), None if is_path(data) else as_clips(data)
    rows = as_rows(options.labels, clips) if is_table(options.labels) else None
    if clips or rows:
        mark(out)
    if rows:
        options.labels = [write_rows(out / "data", rows)]
    if clips:
        data, options.include = write_arrays(out / "data", clips), options.include or ["*.npy"]
    if clips and rows:
        options.file_column = FILE_COLUMN
        if not (keywords.keys() & {"condition", "init", "config"} or has_checkpoint(out)):
            others = (FILE_COLUMN, "split", "fps", options.group, options.caption)
            options.condition = [name for name in rows[0] if not (name in others or is_patient_column(name))]
    return data, out, options


def run_training(data: str | Path, out: Path, options: TrainOptions, clock: Clock) -> Path:
    flags = flag_settings(data, options)
    with open_run(flags, options.config, out, clock, generator=True, dry=options.dry_run) as run:
        _run_stages(run, STAGES, run.config.train.steps, options.dry_run)
    return out


def run_tokenizer_training(data: str | Path, out: Path, options: TrainOptions, clock: Clock) -> Path:
    if options.tokenizer:
        raise ConfigError("To start from another tokenizer, give it as --init.")
    if options.tokenizer_steps is not None and options.minutes is None:
        options = replace(options, steps=options.tokenizer_steps)
    flags = flag_settings(data, replace(options, tokenizer_steps=options.steps or options.tokenizer_steps))
    with open_run(flags, options.config, out, clock, generator=False, dry=options.dry_run) as run:
        if run.record.spec or not isinstance(run.data, Catalog):
            needed = f"{out} has a generator that needs its tokenizer as it is"
            raise ConfigError(
                f"{needed if run.record.spec else 'DATA is latents'}. Give videos and a new --out."
            )
        steps = run.config.tokenizer.train.steps or run.config.train.steps
        if run.config.minutes:  # stored steps would end a run that is being given more time
            steps = dict(leaves(flags)).get("tokenizer.train.steps")

        def fit(run: Run, products: Products) -> None:
            products.tokenizer = fit_tokenizer(run, products.clips, run.budget(steps)).to(run.devices.device)

        _run_stages(
            run, [FRAMES, replace(TOKENIZER, run=fit, plan=describe_training)], steps, options.dry_run
        )
    return out


def _run_stages(run: Run, stages: Sequence[Stage], steps: int | None, is_dry: bool) -> None:
    if run.is_spent:
        say(NOTHING_TRAINED)
        return
    products = Products([], run.tokenizer)
    if isinstance(run.data, Catalog):
        factor = run.tokenizer.grid.space_factor if run.tokenizer else run.config.tokenizer.space_factor
        entries = [entry for entry in run.data.entries if entry.split != "test"]
        products.clips = plan_windows(entries, run.config.data, factor)
    check_plan(run, products.clips, generator=GENERATOR in stages)
    warn_of_classes(run)
    plan = describe_plan(run, products.clips, stages, steps)
    if is_dry:
        if run.devices.count > 1:
            raise ConfigError("--dry-run times one process. Start it without a launcher.")
        print(plan, flush=True)
        print(dry_run(run, products.clips, stages))
        return
    say(plan)
    before, expected = positions(run.folder / "checkpoints"), None
    had = before[GENERATOR.name].step if GENERATOR.name in before else 0
    if not run.config.minutes and (steps or 0) - had >= FORECAST_FROM and run.devices.count == 1:
        say("Timing a few updates of each stage, to tell the time left.")
        with suppress(OnetakeError):  # the real stage raises it again, with the right figures
            expected = list(forecast(run, products.clips, stages, run.clock()).seconds.values())

    def follow(at: int, stage: Stage) -> None:
        run.clock.later = seconds_of_later(run, stages, stage)
        whole_run.set(
            StageProgress(run, stage.name, (expected[at], sum(expected[at + 1 :])) if expected else None)
        )
        stage.run(run, products)

    run.before_updates.append(lambda: run.devices.on_first(lambda: note_update(run, products)))
    with limit_openmp_spinning():
        for at, stage in enumerate(stages):
            copy_context().run(follow, at, stage)
    if run.devices.is_first:
        after = positions(run.folder / "checkpoints")
        if before and after == before:
            say(NOTHING_TRAINED)
        if run.keeps_model and after[GENERATOR.name].percent < NEARLY_DONE:
            logger.warning("The generator ended part of the way, so the model stays. Give a larger budget.")
            return
        if run.keeps_model and products.pipe:
            write_model(partial(publish_model, products.pipe, replace(run, keeps_model=False)), run.folder)
        report_run(
            run.folder, run.config, stages, products.clips, run.frames, products.tokenizer, products.pipe
        )
        write_progress(run.folder, Progress(stage=FINISHED, share=1, seconds_left=0))
