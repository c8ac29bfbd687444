"""The small languages of `sample`'s options: `--with`, `--size`, `--from` with `--keep`, and `--mask`."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onetake.config.sample_options import SampleOptions
from onetake.errors import ConfigError, DataError
from onetake.media.blanking import blanked, text_in
from onetake.media.clip import AROUND_SCAN, BURNED_IN, Box, ClipInfo, Source
from onetake.media.limits import check_memory
from onetake.media.masks import CODEC_BLUR, fit_masks, is_lossy, read_mask, to_classes
from onetake.media.masks.placing import is_volume_without_place
from onetake.media.reading import find_clip, read_frames
from onetake.media.scan_region import cut_to_scan
from onetake.pipeline import ModelSpec
from onetake.pipeline.given_masks import masks_taken

logger = logging.getLogger(__name__)

MAX_SWEEP = 64
MOST_BYTES, LARGEST_SIDE = 2**28, 512  # frames that would take more are shrunk as they are decoded
_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*"


@dataclass(frozen=True)
class Observed:
    observed: dict[int, np.ndarray]
    frames: int | None
    fps: float | None = None
    pictures: Sequence[np.ndarray] = ()  # the whole clip that they are from, or that is edited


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


def read_observed(
    options: SampleOptions, spec: ModelSpec, side: int = LARGEST_SIDE, whole: bool = True
) -> Observed:
    """`side` is the longest of the clips that will be made. Unless `whole`, only what is kept is read."""
    if options.from_ is None:
        if options.keep:
            raise ConfigError("--keep picks frames of a clip. Give that clip as --from.")
        return Observed({}, options.frames)
    (source, info), keep = _as_trained(options.from_, options, spec), options.keep or "first"

    def read(indices: Sequence[int]) -> list[np.ndarray]:
        is_large = len(indices) * info.height * info.width * info.channels > MOST_BYTES
        scale = min(side / min(info.height, info.width), 1) if is_large else 1
        size = (round(info.height * scale), round(info.width * scale))
        return list(read_frames(source, info, indices, fps=None, size=size, channels=info.channels))

    if options.strength is not None:
        if options.keep:
            raise ConfigError("--keep completes a clip, and --strength edits all of it. Leave one out.")
        return Observed({}, options.frames or info.frames, info.fps, read(range(info.frames)))
    if keep.startswith("every"):
        frames = options.frames or info.frames
        indices = parse_keep(keep, min(frames, info.frames))
    else:
        indices = parse_keep(keep, info.frames)
        frames = options.frames or max(spec.window, indices[-1] + 1)
    # Several frames set the pace of the motion, so the result plays at their rate.
    fps = info.fps if len(indices) > 1 else None
    pictures = read(range(info.frames)) if whole else []
    return Observed(dict(zip(indices, read(indices), strict=True)), frames, fps, pictures)


def _as_trained(path: Path, options: SampleOptions, spec: ModelSpec) -> tuple[Source, ClipInfo]:
    """Cropped as the training clips were, and with its burned-in text blanked."""
    blanks = not options.keep_text and spec.burned_in_text != "kept"
    source, whole = find_clip(path, settled=(AROUND_SCAN, BURNED_IN) * blanks)
    info = cut_to_scan(source, whole) if spec.auto_crop and not options.crop else whole
    if spec.crop and not options.crop and spec.crop[2:] != (whole.width, whole.height):
        x, y, width, height = spec.crop
        if x + width > whole.width or y + height > whole.height:
            raise DataError(
                f"The model was trained with --crop {x},{y},{width},{height}, which reaches outside {path}: "
                f"that is {whole.width} wide and {whole.height} high. Give a clip like the training clips. "
                "If this one is cut already, `sample --crop none` takes it as it is."
            )
        info = whole.cropped(spec.crop)
    if blanks and (info := blanked(info, text_in(source, whole))).blanked:
        logger.warning("Burned-in text is blanked in %s.", path)
    return source, info


def read_given_masks(options: SampleOptions, spec: ModelSpec) -> np.ndarray | None:
    """`--mask` as class numbers, uint8 (T, H, W), cropped as the training clips were."""
    if options.mask is None:
        return None
    masks, (source, info) = masks_taken(spec), find_clip(options.mask)
    if masks.turned_with_clips and is_volume_without_place(source, info):
        raise DataError(
            f"{options.mask} states no orientation. In training such masks were turned as their clips were, "
            "and this one has no clip. Save it with its clip's header, or upright as PNG, TIFF or npy."
        )
    check_memory((info.frames, info.height, info.width, 4))
    values = np.stack([fit_masks(each, (info.height, info.width), info) for each in read_mask(source, info)])
    # A model that was trained on colours takes those, and the numbers that it writes for them.
    levels = masks.numbers if values.max() <= max(masks.numbers) else masks.values
    blurred = is_lossy(source)
    if blurred and (info.channels == 3 or np.diff(levels).min() <= CODEC_BLUR):
        raise DataError(
            f"Lossy compression blurs the classes of {options.mask}. Store it as mkv, PNG or NIfTI."
        )
    numbers = np.array(masks.numbers, np.uint8)[to_classes(values, levels, str(options.mask), blurred)]
    if options.crop:
        return numbers
    if spec.auto_crop and options.from_:  # only its clip shows where the scan is
        scan = cut_to_scan(*find_clip(options.from_))
        return _cropped(numbers, scan.within and (*scan.within[:2], scan.width, scan.height))
    return _cropped(numbers, spec.crop)


def _cropped(frames: np.ndarray, crop: Box | None) -> np.ndarray:
    """Masks (T, H, W) as in training, unless they are too small to be of that kind."""
    if crop:
        x, y, width, height = crop
        if y + height <= frames.shape[1] and x + width <= frames.shape[2]:
            return frames[:, y : y + height, x : x + width]
    return frames
