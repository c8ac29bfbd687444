"""The small languages of `sample`'s options: `--with`, `--size`, and `--from` with `--keep`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onetake.config.sample_options import SampleOptions
from onetake.errors import ConfigError
from onetake.media.reading import find_clip, read_whole
from onetake.media.scan_region import cut_to_scan
from onetake.pipeline import ModelSpec

MAX_SWEEP = 64
_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*"


@dataclass(frozen=True)
class Observed:
    observed: dict[int, np.ndarray]
    frames: int | None
    fps: float | None = None
    pictures: Sequence[np.ndarray] = ()  # the whole clip that they are from


def parse_conditions(assignments: Sequence[str]) -> list[dict[str, str | float]]:
    """The labels of one clip, or of each clip of a sweep."""
    sweep: list[dict[str, str | float]] = [{}]
    swept = None
    for assignment in assignments:
        column, equals, value = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--with takes COLUMN=VALUE or COLUMN=FIRST:LAST:N, not '{assignment}'.")
        values: list[str | float] = [value]
        if span := re.fullmatch(rf"{_NUMBER}:{_NUMBER}:\s*(\d{{1,9}})", value):
            if swept or not 2 <= int(span[3]) <= MAX_SWEEP:
                raise ConfigError(f"A sweep runs over one column, with 2 to {MAX_SWEEP} values: ef=20:70:6.")
            with np.errstate(all="ignore"):  # a label that overflows is refused by its column
                values = np.linspace(float(span[1]), float(span[2]), int(span[3])).round(10).tolist()
            swept = column.strip().casefold()
        if column.strip().casefold() == swept and swept in map(str.casefold, sweep[0]):
            raise ConfigError(f"--with gives '{column.strip()}' both a sweep and a value. Leave one out.")
        sweep = [{**labels, column.strip(): each} for labels in sweep for each in values]
    return sweep


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"(\d{1,9})(?:[xX](\d{1,9}))?", text.strip())):
        raise ConfigError(f"--size takes HxW in pixels, such as 64x96, not '{text}'.")
    return int(sides[1]), int(sides[2] or sides[1])


def parse_keep(text: str, frames: int) -> list[int]:
    """Indices into a clip of `frames` frames."""
    if pattern := re.fullmatch(r"(first|every):([1-9]\d{0,8})|first", text):
        number = int(pattern[2] or 1)
        indices = list(range(0, frames, number) if pattern[1] == "every" else range(min(number, frames + 1)))
    elif re.fullmatch(r"\d{1,9}(\s*,\s*\d{1,9})*", text):
        indices = sorted({int(index) for index in text.split(",")})
    else:
        raise ConfigError(f"--keep takes first, first:N, every:N or I,J,K, not '{text}'.")
    if indices[-1] >= frames:
        raise ConfigError(f"--keep {text} goes beyond the clip, whose frames are 0 to {frames - 1}.")
    return indices


def read_observed(options: SampleOptions, spec: ModelSpec) -> Observed:
    if options.from_ is None:
        if options.keep:
            raise ConfigError("--keep picks frames of a clip. Give that clip as --from.")
        return Observed({}, options.frames)
    (source, info), keep = find_clip(options.from_), options.keep or "first"
    clip = read_whole(source, cut_to_scan(source, info) if spec.auto_crop else info)
    pictures = clip.frames
    if spec.crop:  # as in training, unless the clip is too small to be of that kind
        x, y, width, height = spec.crop
        if y + height <= pictures.shape[1] and x + width <= pictures.shape[2]:
            pictures = pictures[:, y : y + height, x : x + width]
    if keep.startswith("every"):
        frames = options.frames or len(pictures)
        indices = parse_keep(keep, min(frames, len(pictures)))
    else:
        indices = parse_keep(keep, len(pictures))
        frames = options.frames or max(spec.window, indices[-1] + 1)
    # Several frames set the pace of the motion, so the result plays at their rate.
    fps = clip.fps if len(indices) > 1 else None
    return Observed({index: pictures[index] for index in indices}, frames, fps, list(pictures))
