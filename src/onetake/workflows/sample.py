"""The verb `sample`: numbered clips, a `labels.csv` and a card, which together are a valid DATA."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from onetake.conditioning.labels import LabelSchema
from onetake.config.sample_options import SampleOptions
from onetake.data.caches.store import prefetch
from onetake.data.labels import Labels
from onetake.data.labels.tables import unused_name
from onetake.data.windows import cache_key
from onetake.errors import ConfigError, known_names
from onetake.evaluation.copy_filter import ATTEMPT_STRIDE
from onetake.evaluation.effect import label_effects
from onetake.evaluation.results import model_digest
from onetake.media import WRITE_FORMATS
from onetake.pipeline import VideoOutput, VideoPipeline
from onetake.pipeline.gate import SEARCHED_CLIPS, review, show_text
from onetake.pipeline.limits import check_counts
from onetake.pipeline.output import Make, real_part
from onetake.pipeline.requests import Observed, parse_conditions, parse_size, read_given_masks, read_observed
from onetake.pipeline.samples_card import samples_card
from onetake.run.evidence.screening import RunScreen
from onetake.system.progress import bar, say
from onetake.system.storage import check_unused
from onetake.workflows.load import load
from onetake.workflows.sample_edits import has_comparisons, write_comparisons
from onetake.workflows.sample_folder import SampleFolder
from onetake.workflows.sample_journal import Row

logger = logging.getLogger(__name__)

CLIPS_PER_CALL = 16
CLIPS_PER_PROBE = 16  # testing a label's effect takes two clips for each so many that are written


def sample(model: str | Path, out: Path, options: SampleOptions) -> list[Path]:
    _check_format(options.format)
    check_counts(options.count, options.frames, options.steps)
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
    if (mask := read_given_masks(options, pipe.spec)) is not None:
        options = replace(options, frames=options.frames or len(mask))
    source = read_observed(options, pipe.spec, max(size or map(max, pipe.sizes)), whole=options.no_copies)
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
    # What the first release did not have counts only where it is used, so that its folders still continue.
    edited = np.stack(source.pictures) if source.pictures and not source.observed else None
    later: dict[str, Any] = {
        "prompt": options.prompt,
        "mask": mask,
        "source": edited,
        "strength": options.strength,
        "loop": options.loop or None,
    }
    later = {name: value for name, value in later.items() if value is not None}
    asked = (request, sweep, pictures, options.format, options.no_copies, digest, *balance)
    public = review(pipe, options.publish)
    real = real_part(
        len(source.observed), source.frames, pipe.spec.observe.exact, options.strength, options.loop
    )
    hidden = [c.name for c in public.labels.conditions if not c.is_like(pipe.spec.labels.column(c.name))]
    fingerprint = cache_key(*asked, *((name, _content(value)) for name, value in later.items()), *hidden)
    request |= later
    folder = SampleFolder(out, fingerprint, pipe.spec, suffix, total, siblings, is_real=real != "none")
    make: Make = partial(pipe, observed=source.observed, **request)
    screen = RunScreen(Path(model).expanduser(), pipe) if options.no_copies else None
    make = screen(make, source.pictures) if screen else make
    warnings = _warn_of(pipe, rows, source, request, total)
    if real != "none":
        logger.warning("These clips are made from the --from clip, so they show its patient or subject.")
    noise_column = unused_name("noise", pipe.spec.labels.names) if screen or siblings > 1 else None

    def batches() -> Iterator[tuple[range, VideoOutput]]:
        per_call = CLIPS_PER_CALL if siblings == 1 else siblings
        for start in range(0, total, per_call):
            numbers = range(start, min(start + per_call, total))
            if not (folder.has(numbers) and (edited is None or has_comparisons(out, numbers))):
                conditions = [rows[number % len(rows)] for number in numbers]
                yield numbers, make(conditions=conditions, indices=[n // siblings for n in numbers])

    searched: list[np.ndarray] = []  # for text

    def write(batch: tuple[range, VideoOutput]) -> int:
        numbers, made = batch
        searched.extend([] if made.frames is None else made.frames[: SEARCHED_CLIPS - len(searched)])
        columns = [_as_written(labels, pipe.spec.labels, public.labels) for labels in made.conditions]
        if options.prompt:
            columns = [
                row | {unused_name("caption", pipe.spec.labels.names): options.prompt} for row in columns
            ]
        if noise_column:
            columns = [row | {noise_column: i} for row, i in zip(columns, made.indices, strict=True)]
        folder.write(numbers, made, columns, source.fps or made.fps)
        if edited is not None and made.frames is not None:
            write_comparisons(out, numbers, edited, made.frames, source.fps or made.fps)
        return numbers.stop

    facts = {
        "digest": digest,
        "request": _described(options, pipe, source, size, folder.pixel_size),
        "noise_column": noise_column,
        "siblings": siblings,
        "spec": pipe.spec,
        "real": real,
        "keeps_text": bool(options.from_) and (options.keep_text or pipe.spec.burned_in_text == "kept"),
        "has_comparisons": edited is not None,
        "has_given_masks": mask is not None,
        "label_warnings": warnings,
    }
    with folder, bar("Sampling") as advance:
        for done in prefetch(write, batches(), threads=1):  # files are encoded while the next batch is made
            advance(done, total)
        written, screening = folder.rows(), []
        if noise_column:
            for row in written:  # the first release kept no such column
                row.setdefault(noise_column, int(Path(row["path"]).stem) // siblings)
        if screen and noise_column:
            dropped = sum(row[noise_column] // ATTEMPT_STRIDE for row in written)
            screening = screen.sentences(len(written), dropped)
            say(screening[0])
        objections = public.objections(show_text(searched or _first_clip(make, rows[0])))
        for sentence in objections:
            logger.warning("%s", sentence)
        facts |= {
            "screening": screening,
            "objections": objections,
            "has_rare_rows": _has_rare_rows(folder.labels_of(written), rows[0], pipe),
        }
        folder.finish(written, samples_card(public, folder.labels_of(written), facts))
    return [out / folder.name(number) for number in range(total)]


def save_output(made: VideoOutput, out: Path, format: str, publish: str | Sequence[str]) -> list[Path]:
    """`VideoOutput.save`."""
    _check_format(format)
    if not (call := made.call):
        raise ConfigError(
            "Only the result of a call can be saved, and no copy of it: the card needs the model."
        )
    check_unused(out)
    pipe, numbers = call.pipe, range(len(made.conditions))
    public, suffix = review(pipe, publish), format if pipe.tokenizer else "safetensors"
    noise, caption = (unused_name(name, pipe.spec.labels.names) for name in ("noise", "caption"))
    shared = {caption: prompt} if (prompt := call.request["Prompt"]) else {}
    rows = [
        _as_written(labels, pipe.spec.labels, public.labels) | shared | {noise: index}
        for labels, index in zip(made.conditions, made.indices, strict=True)
    ]
    objections = public.objections(made.frames is not None and show_text(made.frames))
    for sentence in objections:
        logger.warning("%s", sentence)
    facts = {
        "digest": model_digest(pipe),
        "request": {name: value for name, value in call.request.items() if value is not None},
        "noise_column": noise,
        "siblings": max(Counter(made.indices).values()),
        "spec": pipe.spec,
        "real": call.real,
        "keeps_text": call.real != "none",
        "has_comparisons": False,
        "has_given_masks": call.has_given_masks,
        "label_warnings": [],
        "screening": ["Clips that looked like copies of training clips were made again."] * call.is_screened,
        "objections": objections,
        "has_rare_rows": _has_rare_rows(rows, {}, pipe),
    }
    with SampleFolder(out, "saved", pipe.spec, suffix, len(numbers), 1, call.real != "none") as folder:
        folder.write(numbers, made, rows, made.fps)
        folder.finish(folder.rows(), samples_card(public, rows, facts))
    return [out / folder.name(number) for number in numbers]


def _check_format(format: str) -> None:
    if format not in WRITE_FORMATS:
        raise ConfigError(f"There is no format '{format}'. {known_names(format, WRITE_FORMATS)}")


def _first_clip(make: Make, labels: Row) -> Sequence[np.ndarray]:
    """For a command that found all of its clips written already."""
    frames = make(conditions=[labels], indices=[0]).frames
    return [] if frames is None else list(frames)


def _has_rare_rows(written: Sequence[Row], asked: Row, pipe: VideoPipeline) -> bool:
    """A stored model keeps its clips, and so the labels that it draws for them."""
    drawn = set(pipe.spec.labels.names) - set(asked)
    return pipe.spec.labels.has_rare_rows and any(row[name] is not None for row in written for name in drawn)


def _content(value: object) -> object:
    return (value.shape, sha256(value.tobytes()).digest()) if isinstance(value, np.ndarray) else value


def _warn_of(
    pipe: VideoPipeline, rows: Sequence[Row], source: Observed, request: dict[str, Any], total: int
) -> list[str]:
    """Returns what the card must say too: which of the labels that were asked for have no effect."""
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
    options: SampleOptions,
    pipe: VideoPipeline,
    source: Observed,
    size: tuple[int, int] | None,
    pixel: float | None,
) -> dict[str, Any]:
    described = {
        "Checkpoint": options.checkpoint,
        "Seed": options.seed,
        "Frames": source.frames or pipe.spec.window,
        "Size": size and f"{size[0]}x{size[1]}",
        "Pixel size": pixel and f"{pixel:g} mm, the training clips' median",
        "Steps": options.steps or pipe.spec.default_steps,
        "Solver": options.solver,
        "Guidance": f"{options.guidance:g}",
        "Strength of the edit": options.strength,
        "Loops": "yes" if options.loop else None,
        "Prompt": options.prompt,
        "Masks": pipe.spec.masks and ("given, where outlined" if options.mask else "drawn by the model"),
        "Balanced over": ", ".join(options.balance) or None,
        "Device": pipe.device.type,
    }
    return {name: value for name, value in described.items() if value is not None}


def _as_written(drawn: Labels, own: LabelSchema, public: LabelSchema) -> Row:
    """As the public model would take them. A score of 2 is written as 2, and not as 2.0."""
    labels = {name: public.column(name).converted(label, own.column(name)) for name, label in drawn.items()}
    whole = {column.name for column in public.conditions if column.is_whole}
    return {
        k: int(v) if k in whole and isinstance(v, float) and v.is_integer() else v for k, v in labels.items()
    }
