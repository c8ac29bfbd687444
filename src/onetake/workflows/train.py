"""The verbs `train` and `train-tokenizer`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onetake.config.layers import flag_settings
from onetake.config.options import TrainOptions
from onetake.config.tree import leaves
from onetake.data.catalog import Catalog
from onetake.data.windows import plan_windows
from onetake.errors import ConfigError
from onetake.run.feasibility import check_plan
from onetake.run.opening import Run, open_run
from onetake.run.plan import describe_plan
from onetake.run.report import report_run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say
from onetake.training.budget import Clock
from onetake.training.spinning import giving_way
from onetake.workflows.stages.detail import DETAIL
from onetake.workflows.stages.frames import FRAMES
from onetake.workflows.stages.generator import GENERATOR
from onetake.workflows.stages.latents import LATENTS
from onetake.workflows.stages.probe import PROBE
from onetake.workflows.stages.segmenter import MASKS, SEGMENTER
from onetake.workflows.stages.text import CAPTIONS, TEXT
from onetake.workflows.stages.tokenizer import TOKENIZER, describe_training, fit_tokenizer

STAGES = [FRAMES, MASKS, CAPTIONS, TOKENIZER, LATENTS, TEXT, SEGMENTER, PROBE, GENERATOR, DETAIL]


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
    with open_run(flag_settings(data, options), options.config, out, clock, generator=True) as run:
        _run_stages(run, STAGES, run.config.train.steps)
    return out


def run_tokenizer_training(data: str | Path, out: Path, options: TrainOptions, clock: Clock) -> Path:
    if options.tokenizer:
        raise ConfigError("To start from another tokenizer, give it as --init.")
    if options.tokenizer_steps is not None and options.minutes is None:
        options = replace(options, steps=options.tokenizer_steps)
    flags = flag_settings(data, replace(options, tokenizer_steps=options.steps or options.tokenizer_steps))
    with open_run(flags, options.config, out, clock, generator=False) as run:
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

        _run_stages(run, [FRAMES, replace(TOKENIZER, run=fit, plan=describe_training)], steps)
    return out


def _run_stages(run: Run, stages: Sequence[Stage], steps: int | None) -> None:
    products = Products([], run.tokenizer)
    if isinstance(run.data, Catalog):
        factor = run.tokenizer.grid.space_factor if run.tokenizer else run.config.tokenizer.space_factor
        entries = [entry for entry in run.data.entries if entry.split != "test"]
        products.clips = plan_windows(entries, run.config.data, factor)
    check_plan(run, products.clips, generator=GENERATOR in stages)
    say(describe_plan(run, products.clips, stages, steps))
    with giving_way():
        for stage in stages:
            stage.run(run, products)
    if run.devices.is_first:
        report_run(
            run.folder, run.config, stages, products.clips, run.frames, products.tokenizer, products.pipe
        )
