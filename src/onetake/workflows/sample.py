"""The verb `sample`: numbered clips, a `labels.csv` and a card, which together are a valid DATA."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from onetake.config.sample_options import SampleOptions
from onetake.data.caches.store import prefetch
from onetake.data.labels.tables import unused_name
from onetake.data.windows import cache_key
from onetake.errors import ConfigError, known_names
from onetake.evaluation.copies.filter import ATTEMPT_STRIDE
from onetake.evaluation.labels.effect import label_effects
from onetake.evaluation.results import model_digest
from onetake.media import WRITE_FORMATS
from onetake.pipeline import VideoOutput, VideoPipeline
from onetake.pipeline.gate import SEARCHED_CLIPS, review, show_text
from onetake.pipeline.limits import check_counts
from onetake.pipeline.output import Make
from onetake.system.progress import bar, say
from onetake.system.storage import check_unused
from onetake.workflows.load import load, open_screen
from onetake.workflows.sampling.card import samples_card, table_rows
from onetake.workflows.sampling.folder import SampleFolder
from onetake.workflows.sampling.given import Given
from onetake.workflows.sampling.journal import Row
from onetake.workflows.sampling.options import parse_conditions, parse_size
from onetake.workflows.sampling.sources import Start, find_starts

logger = logging.getLogger(__name__)

PASSED_ON = ("seed", "steps", "guidance", "solver", "prompt", "loop")  # options that are keywords too
CLIPS_PER_CALL = 16
CLIPS_PER_PROBE = 16  # testing a label's effect takes two clips for each so many that are written


def sample(model: str | Path, out: Path, options: SampleOptions) -> list[Path]:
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
    # Clip n takes the labels of row n modulo their number. A sweep's clips are siblings: they share a noise.
    rows: Sequence[Row] = pipe.spec.labels.rows_for(sweep, options.balance, options.count)
    siblings = 1 if options.balance else len(sweep)
    starts, each = find_starts(options, pipe, size), options.count * siblings
    first, total = starts[0].read(), len(starts) * each
    request: dict[str, Any] = {name: getattr(options, name) for name in PASSED_ON} | {"size": size}
    public, names = review(pipe, options.publish), pipe.spec.labels.names
    hidden = [c.name for c in public.labels.conditions if not c.is_like(pipe.spec.labels.column(c.name))]
    of_folder = [each, *(start.key for start in starts)] if starts[0].key else []
    asked = (_content(first.keywords | request), sweep, options.balance, options.format, options.no_copies)
    fingerprint = cache_key(asked, model_digest(pipe), hidden, of_folder)
    folder = SampleFolder(out, fingerprint, pipe.spec, _suffix(pipe, options.format), total, siblings)
    screen = open_screen(Path(model).expanduser(), pipe) if options.no_copies else None
    noise_column = unused_name("noise", names) if screen or siblings > 1 else None
    warnings = _labels_without_effect(pipe, rows[0], first.keywords | request, total)

    def batches() -> Iterator[tuple[range, VideoOutput, Start, Given]]:
        per_call = CLIPS_PER_CALL if siblings == 1 else siblings
        for place, start in enumerate(starts):
            own = range(place * each, (place + 1) * each)
            calls = (own[n : n + per_call] for n in range(0, each, per_call))
            # The very first is always made, since the card describes a result.
            missing = [n for n in calls if not (n[0] and folder.has(n, "source" in first.keywords))]
            if not missing:
                continue
            given = start.read() if place else first
            make: Make = partial(pipe, **given.keywords, **request)
            make = screen(make, [] if given.pictures is None else list(given.pictures)) if screen else make
            for numbers in missing:
                conditions = [start.labels | rows[number % len(rows)] for number in numbers]
                made = make(conditions=conditions, indices=[n // siblings for n in numbers])
                yield numbers, made, start, given

    searched: list[np.ndarray] = []  # for text

    def write(batch: tuple[range, VideoOutput, Start, Given]) -> tuple[int, VideoOutput]:
        numbers, made, start, given = batch
        clips = [] if made.frames is None else list(made.frames[: SEARCHED_CLIPS - len(searched)])
        searched.extend(clip[:: max(len(clip) // 16, 1)].copy() for clip in clips)
        columns = [row | start.columns for row in table_rows(made, public, noise_column)]
        folder.write(numbers, made, columns, given.fps or made.fps, given)
        return numbers.stop, made

    with folder, bar("Sampling") as advance:
        for done, made in prefetch(write, batches(), threads=1):  # files are encoded beside the next batch
            advance(done, total)
            call = made.call
        assert call
        if call.real != "none":
            logger.warning("These clips are made from the --from clip, so they show its patient or subject.")
        written, screening = folder.rows(), []
        if screen and noise_column:
            dropped = sum(row[noise_column] // ATTEMPT_STRIDE for row in written)
            screening = screen.sentences(len(written), dropped)
            say(screening[0])
        described = {
            "Checkpoint": options.checkpoint,
            "Pixel size": folder.pixel_size and f"{folder.pixel_size:g} mm, the training clips' median",
            "Balanced over": ", ".join(options.balance) or None,
        }
        card = samples_card(
            call,
            public,
            folder.labels_of(written),
            asked=rows[0],
            has_text=show_text(searched),
            described=described | dict.fromkeys(["Frames", "Size"] * bool(of_folder or first.region)),
            noise_column=noise_column,
            siblings=siblings,
            keeps_text=bool(options.from_) and (options.keep_text or pipe.spec.burned_in_text == "kept"),
            has_comparisons="source" in first.keywords,
            is_of_folder=bool(of_folder),
            label_warnings=warnings,
            screening=screening,
        )
        folder.finish(written, card)
    return [out / folder.name(number) for number in range(total)]


def save_output(made: VideoOutput, out: Path, format: str, publish: str | Sequence[str]) -> list[Path]:
    """`VideoOutput.save`."""
    if not (call := made.call):
        raise ConfigError(
            "Only the result of a call can be saved, and no copy of it: the card needs the model."
        )
    check_unused(out)
    pipe, numbers = call.pipe, range(len(made.conditions))
    public, noise_column = review(pipe, publish), unused_name("noise", pipe.spec.labels.names)
    rows = table_rows(made, public, noise_column)
    card = samples_card(
        call,
        public,
        rows,
        has_text=made.frames is not None and show_text(made.frames),
        noise_column=noise_column,
        siblings=max(Counter(made.indices).values()),
        keeps_text=call.real != "none",
        screening=["Clips that looked like copies of training clips were made again."] * call.is_screened,
    )
    with SampleFolder(out, "saved", pipe.spec, _suffix(pipe, format), len(rows), 1) as folder:
        folder.write(numbers, made, rows, made.fps, Given({}))
        folder.finish(folder.rows(), card)
    return [out / folder.name(number) for number in numbers]


def _suffix(pipe: VideoPipeline, format: str) -> str:
    if format not in WRITE_FORMATS:
        raise ConfigError(f"There is no format '{format}'. {known_names(format, WRITE_FORMATS)}")
    return format if pipe.tokenizer else "safetensors"


def _content(value: object) -> object:
    """With each array as its digest."""
    if isinstance(value, dict):
        return {name: _content(each) for name, each in value.items()}
    return (value.shape, sha256(value.tobytes()).hexdigest()) if isinstance(value, np.ndarray) else value


def _labels_without_effect(pipe: VideoPipeline, asked: Row, call: dict[str, Any], total: int) -> list[str]:
    """A warning for each, which the card repeats. One window shows it, however long the clips are."""
    if call.get("strength") == 0:
        return []
    if "region" in call:  # the effect is measured against a whole picture's contrast
        call = call | {"source": None, "region": None, "strength": None}
    if "source" in call and call["mask"] is None:
        call = call | {"frames": min(call["frames"], pipe.spec.window)}
    names = {name for name, label in asked.items() if label is not None}
    effects = label_effects(pipe, names=names, noises=min(1 + total // CLIPS_PER_PROBE, 4), **call)
    sentences = [
        f"{each.sentence()} The clips may not show what labels.csv says." for each in effects if each.is_none
    ]
    for sentence in sentences:
        logger.warning("%s", sentence)
    return sentences
