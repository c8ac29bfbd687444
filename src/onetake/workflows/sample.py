"""The verb `sample`: numbered clips, a `labels.csv` and a card, which together are a valid DATA."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save_file

from onetake.config.sample_options import SampleOptions
from onetake.data.cache import prefetch
from onetake.data.labels import Labels
from onetake.data.labels.tables import write_table
from onetake.data.windows import cache_key
from onetake.errors import ConfigError, known_names
from onetake.evaluation.copy_filter import ATTEMPT_STRIDE
from onetake.evaluation.effect import label_effects
from onetake.evaluation.results import model_digest
from onetake.media import WRITE_FORMATS, tile, write_video
from onetake.pipeline import VideoOutput, VideoPipeline
from onetake.pipeline.card import CARD
from onetake.pipeline.output import Make
from onetake.pipeline.requests import Observed, parse_conditions, parse_size, read_observed
from onetake.pipeline.samples_card import samples_card
from onetake.run.findings import public_evaluation
from onetake.run.folder import MARKER
from onetake.run.screening import RunScreen
from onetake.system.progress import bar, say
from onetake.system.storage import atomic_file, write_text
from onetake.workflows.load import load
from onetake.workflows.sample_journal import Journal, Row

logger = logging.getLogger(__name__)

CLIPS_PER_CALL = 16
CLIPS_PER_PROBE = 16  # testing a label's effect takes two clips for each so many that are written


def sample(model: str | Path, out: Path, options: SampleOptions) -> list[Path]:
    if options.format not in WRITE_FORMATS:
        raise ConfigError(
            f"There is no format '{options.format}'. {known_names(options.format, WRITE_FORMATS)}"
        )
    if options.count < 1:
        raise ConfigError(f"--count must be at least 1, not {options.count}.")
    sweep, size = parse_conditions(options.with_), parse_size(options.size)
    pipe = load(
        model,
        device=options.device,
        tokenizer=options.tokenizer,
        latent_stats=options.latent_stats,
        checkpoint=options.checkpoint,
    )
    if not pipe.tokenizer:
        logger.warning("This model has no tokenizer, so latents are written. Pictures need --tokenizer.")
    if options.compile:
        pipe.compile()
    # Clip n takes the labels of row n, round and round. A sweep's clips are siblings: they share a noise.
    rows: Sequence[Row] = pipe.spec.labels.rows_for(sweep, options.balance, options.count)
    siblings = 1 if options.balance else len(sweep)
    total, suffix = options.count * siblings, options.format if pipe.tokenizer else "safetensors"
    source = read_observed(options, pipe.spec)
    request: dict[str, Any] = {
        "frames": source.frames,
        "seed": options.seed,
        "steps": options.steps,
        "guidance": options.guidance,
        "size": size,
        "solver": options.solver,
    }
    pictures, digest = [(i, picture.tobytes()) for i, picture in source.observed.items()], model_digest(pipe)
    balance = [options.balance] * bool(options.balance)
    journal = Journal(
        out, cache_key(request, sweep, pictures, options.format, options.no_copies, digest, *balance)
    )
    make: Make = partial(pipe, observed=source.observed, **request)
    screen = RunScreen(Path(model).expanduser(), pipe) if options.no_copies else None
    make = screen(make, source.pictures) if screen else make
    warnings = _warn_of(pipe, rows, source, request, total)
    noise_column = _unused_name("noise", pipe.spec.labels.names) if screen or siblings > 1 else None

    def batches() -> Iterator[tuple[range, VideoOutput]]:
        per_call = CLIPS_PER_CALL if siblings == 1 else siblings
        for start in range(0, total, per_call):
            numbers = range(start, min(start + per_call, total))
            if not all(journal.has(f"{number:04}.{suffix}") for number in numbers):
                conditions = [rows[number % len(rows)] for number in numbers]
                yield numbers, make(conditions=conditions, indices=[n // siblings for n in numbers])

    def write(batch: tuple[range, VideoOutput]) -> int:
        numbers, made = batch
        journal.begin()
        if siblings > 1 and made.frames is not None:  # first, as the clips' rows mark the batch as done
            _write_sweep(out / "sweeps", numbers.start // siblings, made.frames, options.format, made.fps)
        for place, number in enumerate(numbers):
            name = f"{number:04}.{suffix}"
            _write_clip(out / name, made, place, source.fps or made.fps)
            noise = {noise_column: made.indices[place]} if noise_column else {}
            journal.add({"path": name, **_as_written(made.conditions[place], pipe), **noise})
        return numbers.stop

    with bar("Sampling") as advance:
        for done in prefetch(write, batches(), threads=1):  # files are encoded while the next batch is made
            advance(done, total)
    written, screening = journal.rows(), []
    if noise_column:
        for row in written:  # the first release kept no such column
            row.setdefault(noise_column, int(Path(row["path"]).stem) // siblings)
    if screen and noise_column:
        screening = screen.sentences(
            len(written), sum(row[noise_column] // ATTEMPT_STRIDE for row in written)
        )
        say(screening[0])
    write_table(out / "labels.csv", written)
    evaluation = public_evaluation(Path(model).expanduser(), pipe)
    facts = {
        "digest": digest,
        "request": _described(options, pipe, source, size),
        "noise_column": noise_column,
        "siblings": siblings,
        "is_observed": bool(source.observed),
        "screening": screening,
        "findings": evaluation.summary if evaluation else [],
        "label_warnings": warnings,
    }
    write_text(out / CARD, samples_card(pipe.spec.labels, written, facts))
    return [out / f"{number:04}.{suffix}" for number in range(total)]


def _warn_of(
    pipe: VideoPipeline, rows: Sequence[Row], source: Observed, request: dict[str, Any], total: int
) -> list[str]:
    """Returns what the card must say too: which of the labels that were asked for have no effect."""
    if source.observed:
        logger.warning("These clips hold frames of the --from clip, so they show its patient or subject.")
    for name in pipe.spec.labels.private_names:
        logger.warning(
            "The column '%s' of labels.csv may name real people. Remove it before you share.", name
        )
    effects = label_effects(
        pipe,
        observed=source.observed,
        names={name for name, label in rows[0].items() if label is not None},
        noises=min(1 + total // CLIPS_PER_PROBE, 4),
        **request,
    )
    sentences = [
        f"{effect.sentence()} The clips may not show what labels.csv says."
        for effect in effects
        if effect.is_none
    ]
    for sentence in sentences:
        logger.warning("%s", sentence)
    return sentences


def _described(
    options: SampleOptions, pipe: VideoPipeline, source: Observed, size: tuple[int, int] | None
) -> dict[str, Any]:
    described = {
        "Checkpoint": options.checkpoint,
        "Seed": options.seed,
        "Frames": source.frames or pipe.spec.window,
        "Size": size and f"{size[0]}x{size[1]}",
        "Steps": options.steps or pipe.spec.default_steps,
        "Solver": options.solver,
        "Guidance": f"{options.guidance:g}",
        "Balanced over": ", ".join(options.balance) or None,
        "Device": pipe.device.type,
    }
    return {name: value for name, value in described.items() if value is not None}


def _as_written(labels: Labels, pipe: VideoPipeline) -> Row:
    """A score of 2 is written as 2, and not as 2.0."""
    whole = {column.name for column in pipe.spec.labels.conditions if column.is_whole}
    return {
        k: int(v) if k in whole and isinstance(v, float) and v.is_integer() else v for k, v in labels.items()
    }


def _unused_name(name: str, taken: Sequence[str]) -> str:
    return _unused_name(f"{name}_", taken) if name in map(str.casefold, taken) else name


def _write_clip(path: Path, made: VideoOutput, place: int, fps: float | None) -> None:
    if made.frames is not None:
        write_video(path, made.frames[place], fps)
    elif made.latents is not None:
        with atomic_file(path) as unfinished:
            save_file({"latents": made.latents[place].contiguous()}, unfinished)


def _write_sweep(folder: Path, number: int, clips: np.ndarray, suffix: str, fps: float | None) -> None:
    folder.mkdir(exist_ok=True)
    (folder / MARKER).touch()  # so that it is not taken for a clip when the output is used as DATA
    write_video(
        folder / f"sweep-{number:04}.{'mp4' if suffix == 'npy' else suffix}",
        tile(list(clips), len(clips)),
        fps,
    )
