"""The files that `sample` and the playground are given: a clip, its region and masks, read as in training."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onetake.config.sample_options import SampleOptions
from onetake.errors import ConfigError, DataError
from onetake.media import fit_frames
from onetake.media.clip import AROUND_SCAN, BURNED_IN, ClipInfo, Source, Stream
from onetake.media.limits import check_memory
from onetake.media.masks import (
    CODEC_BLUR,
    MaskFile,
    Part,
    fit_masks,
    is_lossy,
    read_mask,
    read_outlined,
    to_classes,
)
from onetake.media.masks.classes import colours_of, numbers_of
from onetake.media.masks.placing import is_volume_without_place
from onetake.media.masks.reading import Outlined
from onetake.media.reading import find_clip, read_frames, stream_frames
from onetake.media.text.blanking import blanked, text_in
from onetake.media.text.scan_region import cut_to_scan
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.pipeline.given_masks import masks_taken
from onetake.pipeline.regions import Region
from onetake.workflows.sampling.options import parse_keep

logger = logging.getLogger(__name__)

BOX = re.compile(r"\s*\d{1,9}(\s*,\s*\d{1,9}){3}\s*")
MOST_BYTES = 2**27  # frames that would take more are shrunk to the model's size as they are decoded


@dataclass(frozen=True)
class Recording:
    """A real clip on disk. Its burned-in text is read as black, unless that is to be kept."""

    source: Source
    whole: ClipInfo
    info: ClipInfo  # cropped as the training clips were

    @classmethod
    def find(cls, path: Path, options: SampleOptions, spec: ModelSpec) -> "Recording":
        settled = (AROUND_SCAN, BURNED_IN) * _blanks_text(options, spec)
        return cls.as_trained(*find_clip(path, settled=settled), options, spec)

    @classmethod
    def as_trained(
        cls, source: Source, whole: ClipInfo, options: SampleOptions, spec: ModelSpec
    ) -> "Recording":
        info = cut_to_scan(source, whole) if spec.auto_crop and not options.crop else whole
        if spec.crop and not options.crop and spec.crop[2:] != (whole.width, whole.height):
            x, y, width, height = spec.crop
            if x + width > whole.width or y + height > whole.height:
                raise DataError(
                    f"The model was trained with --crop {x},{y},{width},{height}, which reaches outside "
                    f"{source.path}: that is {whole.width} wide and {whole.height} high. Give a clip like "
                    "the training clips. If this one is cut already, `sample --crop none` takes it as it is."
                )
            info = whole.cropped(spec.crop)
        if _blanks_text(options, spec):
            boxes = text_in(source, whole)
            whole, info = blanked(whole, boxes), blanked(info, boxes)
            if (whole if options.region else info).blanked:
                logger.warning("Burned-in text is blanked in %s.", source.path)
        return cls(source, whole, info)

    def read(self, indices: Sequence[int], model_size: tuple[int, int]) -> np.ndarray:
        info = self.info
        is_large = len(indices) * info.height * info.width * info.channels > MOST_BYTES
        size = model_size if is_large else (info.height, info.width)
        return read_frames(self.source, info, indices, fps=None, size=size, channels=info.channels)

    def outlined(self, mask: MaskFile) -> Outlined:
        """Every frame of a mask that lies on this clip."""
        return read_outlined(mask, self.source, self.whole, lambda outlined: outlined or [0])

    def covered_by(self, codes: np.ndarray) -> np.ndarray:
        """A mask's frame at the clip's size. They differ where the stored pixels are not square."""
        size = (self.whole.height, self.whole.width)
        return codes if codes.shape == size else fit_masks(codes, size, self.whole)


@dataclass(frozen=True)
class Given:
    keywords: dict[str, Any]  # of the model's call
    fps: float | None = None
    pictures: np.ndarray | None = None  # the clip that is edited or completed
    recording: Recording | None = None
    region: Region | None = None
    own_masks: Outlined | None = None

    def at_own_size(self, edit: np.ndarray) -> Stream:
        """The recording, with the region of an edit that the model made."""
        assert self.recording and self.region
        source, whole, paste = self.recording.source, self.recording.whole, self.region.pasted
        shape = (len(edit), whole.height, whole.width, whole.channels)
        return Stream(shape, lambda: paste(stream_frames(source, whole), self.keywords["source"], edit))

    def masks_at_own_size(self, drawn: np.ndarray | None, spec: ModelSpec) -> Stream | None:
        """The recording's own masks outside the region, and the model's inside and in all other frames.

        If the model draws none, its own hold only where the region leaves all that they outline alone.
        """
        assert self.recording and self.region
        recording, region, own = self.recording, self.region, self.own_masks or Outlined()
        size, count = (recording.whole.height, recording.whole.width), self.keywords["frames"]

        def codes() -> Iterator[tuple[int, np.ndarray]]:
            return ((t, recording.covered_by(own.frames[t])) for t in own.frames if t < count)

        if drawn is None and any(
            (each[region.inside(t)] != np.median(each[[0, -1]])).any() for t, each in codes()
        ):
            logger.warning(
                "Masks that reach into the region are left out, since this model draws no new ones."
            )
            return None
        if drawn is None and not own.frames:
            return None
        channels = 3 if drawn is None and any(numbers_of(each).max() > 255 for _, each in codes()) else 1

        def frame(t: int) -> np.ndarray:
            new = np.zeros(size, np.uint8) if drawn is None else region.enlarged(drawn[t])
            if t not in own.frames:
                return new[..., None].repeat(channels, 2)
            old = recording.covered_by(own.frames[t])
            if not spec.masks:
                return _levels(old) if channels == 3 else numbers_of(old).astype(np.uint8)[..., None]
            places = to_classes(
                old, spec.masks.values, f"The mask of {recording.source.path}", own.is_blurred
            )
            kept = np.array(spec.masks.numbers, np.uint8)[places]
            return np.where(region.inside(t) & region.seen, new, kept)[..., None]

        return Stream((count, *size, channels), partial(map, frame, range(count)))


def read_given(
    options: SampleOptions,
    pipe: VideoPipeline,
    recording: Recording | None,
    size: tuple[int, int] | None = None,
) -> Given:
    mask = _read_masks(options.mask, options, pipe.spec, recording) if options.mask else None
    frames = options.frames or (None if mask is None else len(mask))
    if recording is None:
        if options.keep or options.region:
            raise ConfigError(
                f"--{'keep' if options.keep else 'region'} is a part of a clip. Give it as --from."
            )
        return Given({"frames": frames, "mask": mask, "strength": options.strength})
    info, keep = recording.info, options.keep or "first"
    size = size or pipe.nearest_size(info.height, info.width)
    if options.strength is not None or options.region:
        if options.keep:
            raise ConfigError("--keep completes a clip, and --strength or --region edits it. Leave one out.")
        frames = options.frames or info.frames
        pictures, region = recording.read(range(min(frames, info.frames)), size), None
        keywords = {"frames": frames, "mask": mask, "source": pictures, "strength": options.strength}
        if options.region and pipe.tokenizer:
            # The model edits a small copy, which is pasted into the clip later.
            region = Region(read_region(options.region, recording), replace(info, frames=len(pictures)), size)
            pictures = fit_frames(pictures, size, pipe.tokenizer.grid.channels)
            keywords |= {"source": pictures, "region": region.small}
        return Given(keywords, info.fps, pictures, recording, region)
    if keep.startswith("every"):
        frames = frames or info.frames
        indices = parse_keep(keep, min(frames, info.frames))
    else:
        indices = parse_keep(keep, info.frames)
        frames = frames or max(pipe.spec.window, indices[-1] + 1)
    observed = dict(zip(indices, recording.read(indices, size), strict=True))
    whole = recording.read(range(info.frames), size) if options.no_copies else None
    # Several frames set the pace of the motion, so the result plays at their rate.
    fps = info.fps if len(indices) > 1 else None
    return Given({"frames": frames, "mask": mask, "observed": observed}, fps, whole, recording)


def _blanks_text(options: SampleOptions, spec: ModelSpec) -> bool:
    return not options.keep_text and spec.burned_in_text != "kept"


def _levels(codes: np.ndarray) -> np.ndarray:
    """A mask's frame as uint8 (H, W, 3)."""
    return (colours_of(codes)[..., None] >> [16, 8, 0]).astype(np.uint8)


def read_region(text: str, recording: Recording) -> Callable[[int], np.ndarray]:
    """For each frame's number, boolean (H, W)."""
    whole = recording.whole
    inside = np.zeros((whole.height, whole.width), bool)
    if BOX.fullmatch(text):
        x, y, width, height = map(int, text.split(","))
        if x + width > whole.width or y + height > whole.height:
            raise ConfigError(
                f"The region {x},{y},{width},{height} (x,y,width,height) reaches outside "
                f"{recording.source.path}, which is {whole.width} wide and {whole.height} high."
            )
        inside[y : y + height, x : x + width] = True
        return lambda _: inside
    if not (path := Path(text).expanduser()).exists():
        raise ConfigError(f"--region takes x,y,width,height in pixels, or a mask file. '{text}' is neither.")
    source, info = find_clip(path)
    try:
        found = recording.outlined(MaskFile("", (Part(source, 0 if info.frames == 1 else None),)))
    except DataError as error:
        raise DataError(f"The region {path} does not fit {recording.source.path}: {error}.") from None

    def read(t: int) -> np.ndarray:
        if t not in found.frames:
            return inside
        codes = recording.covered_by(found.frames[t])
        return _levels(codes).max(2) > CODEC_BLUR if found.is_blurred else numbers_of(codes) != 0

    still = read(0)
    return read if info.frames > 1 else lambda _: still


def _read_masks(
    path: Path, options: SampleOptions, spec: ModelSpec, recording: Recording | None
) -> np.ndarray:
    """`--mask` as class numbers, uint8 (T, H, W), cropped as the training clips were."""
    masks, (source, info) = masks_taken(spec), find_clip(path)
    if masks.turned_with_clips and is_volume_without_place(source, info):
        raise DataError(
            f"{path} states no orientation. In training such masks were turned as their clips were, "
            "and this one has no clip. Save it with its clip's header, or upright as PNG, TIFF or npy."
        )
    check_memory((info.frames, info.height, info.width, 4))
    values = np.stack([fit_masks(each, (info.height, info.width), info) for each in read_mask(source, info)])
    # A model that was trained on colours takes those, and the numbers that it writes for them.
    levels = masks.numbers if values.max() <= max(masks.numbers) else masks.values
    blurred = is_lossy(source)
    if blurred and (info.channels == 3 or np.diff(levels).min() <= CODEC_BLUR):
        raise DataError(f"Lossy compression blurs the classes of {path}. Store it as mkv, PNG or NIfTI.")
    numbers = np.array(masks.numbers, np.uint8)[to_classes(values, levels, str(path), blurred)]
    crop = None if options.crop else spec.crop
    if recording and (within := recording.info.within):  # only its clip shows where the scan is
        crop = (*within[:2], recording.info.width, recording.info.height)
    x, y, width, height = crop or (0, 0, info.width, info.height)
    is_cut_already = y + height > info.height or x + width > info.width
    return numbers if is_cut_already else numbers[:, y : y + height, x : x + width]
