"""The verb `sample`: numbered clips and a `labels.csv`, which together are a valid DATA."""

import json
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save_file

from onetake.config.sample_options import SampleOptions
from onetake.data.cache import prefetch
from onetake.data.labels.tables import write_table
from onetake.data.windows import cache_key
from onetake.errors import ConfigError, known_names
from onetake.evaluation.copy_filter import CopyFilter, Make
from onetake.evaluation.results import model_digest
from onetake.media import WRITE_FORMATS, tile, write_video
from onetake.pipeline import VideoOutput
from onetake.pipeline.requests import parse_conditions, parse_size, read_observed
from onetake.run.clips import screen_of_run
from onetake.run.folder import MARKER
from onetake.system.progress import bar, say
from onetake.system.storage import atomic_file, read_lines
from onetake.workflows.load import load

logger = logging.getLogger(__name__)

JOURNAL = ".onetake-samples.jsonl"  # the request, then each finished clip, so that a stopped command resumes
JOURNAL_FORMAT_VERSION = 1
CLIPS_PER_CALL = 16

Row = dict[str, Any]


def sample(model: str | Path, out: Path, options: SampleOptions) -> list[Path]:
    if options.format not in WRITE_FORMATS:
        raise ConfigError(
            f"There is no format '{options.format}'. {known_names(options.format, WRITE_FORMATS)}"
        )
    if options.count < 1:
        raise ConfigError(f"--count must be at least 1, not {options.count}.")
    sweep, size = parse_conditions(options.with_), parse_size(options.size)
    pipe = load(model, device=options.device, tokenizer=options.tokenizer, latent_stats=options.latent_stats)
    if not pipe.tokenizer:
        logger.warning("This model has no tokenizer, so latents are written. Pictures need --tokenizer.")
    if options.compile:
        pipe.compile()
    source = read_observed(options, pipe.spec)
    request: dict[str, Any] = {
        "frames": source.frames,
        "seed": options.seed,
        "steps": options.steps,
        "guidance": options.guidance,
        "size": size,
        "solver": options.solver,
    }
    pictures = [(index, picture.tobytes()) for index, picture in source.observed.items()]
    fingerprint = cache_key(request, sweep, pictures, options.format, options.no_copies, model_digest(pipe))
    journal = _Journal(out, fingerprint)
    suffix = options.format if pipe.tokenizer else "safetensors"
    make: Make = partial(pipe, observed=source.observed, **request)
    copies = CopyFilter(screen_of_run(Path(model), pipe), make, len(sweep) > 1) if options.no_copies else None

    def batches() -> Iterator[tuple[range, VideoOutput]]:
        """A sweep is one batch, whose clips share their noise."""
        per_call = CLIPS_PER_CALL if len(sweep) == 1 else len(sweep)
        for start in range(0, total, per_call):
            numbers = range(start, min(start + per_call, total))
            if not all(journal.has(f"{number:04}.{suffix}") for number in numbers):
                conditions = [sweep[number % len(sweep)] for number in numbers]
                indices = [number // len(sweep) for number in numbers]
                yield numbers, (copies or make)(conditions=conditions, indices=indices)

    def write(batch: tuple[range, VideoOutput]) -> int:
        numbers, made = batch
        journal.begin()
        for place, number in enumerate(numbers):
            name = f"{number:04}.{suffix}"
            _write_clip(out / name, made, place, source.fps or made.fps)
            journal.add({"path": name, **made.conditions[place]})
        if len(sweep) > 1 and made.frames is not None:
            _write_sweep(out / "sweeps", numbers.start // len(sweep), made.frames, options.format, made.fps)
        return numbers.stop

    total = options.count * len(sweep)
    with bar("Sampling") as advance:
        for done in prefetch(write, batches(), threads=1):  # files are encoded while the next batch is made
            advance(done, total)
    if copies:
        say(f"Screened {copies.tried:,} clips, and dropped {copies.flagged:,} that looked like copies.")
    write_table(out / "labels.csv", journal.rows())
    return [out / f"{number:04}.{suffix}" for number in range(total)]


class _Journal:
    """Makes sure that the folder is empty or holds this same request's clips, so nothing else is replaced."""

    def __init__(self, out: Path, fingerprint: str) -> None:
        self.out, self.header = out, {"format_version": JOURNAL_FORMAT_VERSION, "request": fingerprint}
        header, *rows = (read_lines(out / JOURNAL) if out.is_dir() else []) or [{}]
        self.done = {row["path"]: row for row in rows}
        self.begun = header == self.header
        if not self.begun and out.exists() and (not out.is_dir() or any(out.glob("[!.]*"))):
            holds = "the clips of another request" if header else "other files"
            raise ConfigError(f"{out} holds {holds}. Give --out a new or empty folder.")

    def has(self, name: str) -> bool:
        return self.begun and name in self.done and (self.out / name).exists()

    def begin(self) -> None:
        if not self.begun:
            self.out.mkdir(parents=True, exist_ok=True)
            (self.out / JOURNAL).write_text(json.dumps(self.header), encoding="utf-8")
            self.begun, self.done = True, {}

    def add(self, row: Row) -> None:
        self.done[row["path"]] = row
        with (self.out / JOURNAL).open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(row))

    def rows(self) -> list[Row]:
        return [self.done[name] for name in sorted(self.done, key=lambda name: (len(name), name))]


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
