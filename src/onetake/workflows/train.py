"""The verbs `train` and `train-tokenizer`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from onetake.config_tree import leaves
from onetake.data.catalog import Catalog
from onetake.data.windows import playback_rate
from onetake.errors import ConfigError
from onetake.models.tokenizer import LatentGrid
from onetake.progress import say
from onetake.storage import read_lines
from onetake.training.budget import Budget, Clock
from onetake.workflows.generator_stage import cluster_clips, describe_model, encode_clips, fit_generator
from onetake.workflows.load import check_fit
from onetake.workflows.opening import Run, open_run
from onetake.workflows.options import TrainOptions
from onetake.workflows.plan import describe_plan
from onetake.workflows.report import report_run
from onetake.workflows.settings import given_settings
from onetake.workflows.tokenizer_stage import (
    decode_clips,
    fit_tokenizer,
    keep_inherited,
    notice_tokenizer,
    obtain_tokenizer,
    plan_clips,
)

logger = logging.getLogger(__name__)

SECONDS_FOR_REPORT = 4
FEWEST_UPDATES = 100


def train(data: str | Path, out: str | Path, **options: Any) -> Path:
    """Train a generator on the clips in `data`, or continue the run in `out`. Returns the run's folder.

    The keywords are the options of `onetake train`, such as `condition=["ef"]`, `minutes=10` or
    `set={"flow.type": "linear"}`.
    """
    return run_training(data, Path(out).expanduser(), TrainOptions.from_keywords(options), Clock())


def train_tokenizer(data: str | Path, out: str | Path, **options: Any) -> Path:
    """Train only a tokenizer, with the same keywords as `train`. `load_tokenizer(out)` loads it."""
    return run_tokenizer_training(data, Path(out).expanduser(), TrainOptions.from_keywords(options), Clock())


def run_training(data: str | Path, out: Path, options: TrainOptions, clock: Clock) -> Path:
    with open_run(data, out, options, clock, generator=True) as run:
        config, clips, fps, tokenizer = run.config, [], None, run.tokenizer
        if isinstance(run.data, Catalog):
            clips = plan_clips(run, run.data.entries)
            say(describe_plan(run, clips, generator=True))
            decode_clips(run, clips)
            budget = Budget(config.tokenizer.train.steps, _deadline(run), config.tokenizer.time_share)
            tokenizer = obtain_tokenizer(run, clips, budget)
            notice_tokenizer(run, tokenizer)
            latents = encode_clips(run, clips, tokenizer)
            grid, fps = tokenizer.grid, playback_rate(config.data, clips)
        else:
            latents, grid = run.data.clips, LatentGrid(run.data.channels, run.data.channels, 1, 1)
            say(describe_plan(run, latents, generator=True))
            if tokenizer:
                check_fit(tokenizer.to(run.devices.device), grid.latent_channels, grid.time_factor)
                keep_inherited(run, tokenizer)
        spec = describe_model(run, latents, grid, tokenizer, fps)
        run.record.spec = spec = cluster_clips(run, latents, spec)
        run.save_record()
        pipe = fit_generator(run, latents, spec, tokenizer, Budget(config.train.steps, _deadline(run)))
        if run.devices.is_first:
            report_run(out, config, clips, run.frames, tokenizer, pipe)
            _warn_if_barely_trained(run)
    return out


def run_tokenizer_training(data: str | Path, out: Path, options: TrainOptions, clock: Clock) -> Path:
    if options.tokenizer:
        raise ConfigError("To start from another tokenizer, give it as --init.")
    if options.tokenizer_steps is not None and options.minutes is None:
        options = replace(options, steps=options.tokenizer_steps)
    options = replace(options, tokenizer_steps=options.steps or options.tokenizer_steps)
    with open_run(data, out, options, clock, generator=False) as run:
        if run.record.spec or not isinstance(run.data, Catalog):
            problem = (
                f"{out} has a generator that needs its tokenizer as it is"
                if run.record.spec
                else "DATA is latents"
            )
            raise ConfigError(f"{problem}. Give videos and a new --out.")
        clips = plan_clips(run, run.data.entries)
        say(describe_plan(run, clips, generator=False))
        decode_clips(run, clips)
        steps = run.config.tokenizer.train.steps or run.config.train.steps
        if run.config.minutes:  # stored steps would end a run that is being given more time
            steps = dict(leaves(given_settings(data, options))).get("tokenizer.train.steps")
        tokenizer = fit_tokenizer(run, clips, Budget(steps, _deadline(run)))
        if run.devices.is_first:
            report_run(out, run.config, clips, run.frames, tokenizer.to(run.devices.device), None)
    return out


def _warn_if_barely_trained(run: Run) -> None:
    """Reading and encoding come out of a budget in minutes, and can leave almost none."""
    rows = read_lines(run.folder / "metrics.jsonl")
    updates = max((row["step"] for row in rows if row["stage"] == "generator"), default=0)
    if run.config.minutes and updates < FEWEST_UPDATES:
        logger.warning(
            "The budget ended at the generator's update %d, which is too early for good clips. "
            "Run the same command with more --minutes to continue.",
            updates,
        )


def _deadline(run: Run) -> float | None:
    minutes = run.config.minutes
    return None if minutes is None else 60 * minutes - SECONDS_FOR_REPORT
