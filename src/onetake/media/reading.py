"""Probe a clip, and read all or a part of it, whatever its format."""

import logging
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby, repeat
from os import PathLike
from pathlib import Path
from types import ModuleType

import numpy as np
from av import VideoFrame

from onetake.errors import DataError
from onetake.media.clip import Box, Clip, ClipInfo, Source, UnreadableError
from onetake.media.failures import reading
from onetake.media.finding.discovery import discover
from onetake.media.fitting import Fitter, stacked
from onetake.media.readers import container, reader_for, stack
from onetake.media.timeline import stored_frames

logger = logging.getLogger(__name__)


def decoder_of(source: Source) -> ModuleType:
    """The module whose `probe` and `read` serve this clip."""
    reader = reader_for(source.paths[0])
    if hasattr(reader, "decoder_for") and (other := reader.decoder_for(source)):
        return other
    return stack if hasattr(reader, "open_stack") else reader


def probe(source: Source, watch: Callable[[VideoFrame], None] | None = None) -> ClipInfo:
    """Decode the whole clip, a frame at a time, because headers misstate counts, rates and colour.

    `watch` is shown each frame of a video file.
    """
    with reading(source.path):
        decoder = decoder_of(source)
        return container.probe_video(source.path, watch) if decoder is container else decoder.probe(source)


def read_frames(
    source: Source,
    info: ClipInfo,
    indices: Sequence[int],
    *,
    fps: float | None,
    size: tuple[int, int],
    channels: int,
    crop: Box | None = None,
) -> np.ndarray:
    """uint8 (len(indices), H, W, channels): the frames nearest to the times `indices / fps`.

    `crop` is (x, y, width, height) in the upright frame. What it leaves is resized to cover `size`,
    (H, W), and the centre is kept.
    """
    stored = stored_frames(info, indices, fps)
    try:
        fit = Fitter(info, size, channels, crop)
    except DataError as error:
        raise UnreadableError(source.path, str(error)) from None
    with reading(source.path), closing(_fitted(source, info, stored, fit)) as frames:
        return stacked(frames, (len(indices), *size, channels))


def stream_frames(source: Source, info: ClipInfo) -> Iterator[np.ndarray]:
    """Each frame (H, W, C), upright and at its own size."""
    fit = Fitter(info, (info.height, info.width), info.channels)
    with reading(source.path):
        yield from _fitted(source, info, range(info.frames), fit)


def _fitted(
    source: Source, info: ClipInfo, stored: Sequence[int], fit: Fitter
) -> Generator[np.ndarray, None, None]:
    """A stored frame that is asked for several times is decoded once."""
    repeats = {number: len(list(run)) for number, run in groupby(stored)}
    with closing(decoder_of(source).read(source, info, list(repeats))) as decoded:
        for count in repeats.values():
            if (frame := next(decoded, None)) is None:
                raise DataError("it has fewer frames than when it was first read; run the command again")
            yield from repeat(fit(frame), count)


def read_video(path: str | PathLike[str], *, index: int | None = None) -> Clip:
    """Read a file, a folder of numbered pictures or a DICOM series, upright and at its own size.

    Where it holds several slices over time, `index` chooses one. The default is the middle one.
    """
    return read_whole(*find_clip(path, index))


def find_clip(
    path: str | PathLike[str], index: int | None = None, *, settled: Collection[str] = ()
) -> tuple[Source, ClipInfo]:
    """It warns of each doubt but those that the caller has `settled`."""
    source = _choose(Path(path), index)
    info = probe(source)
    for doubt in (source.doubt, *info.doubts):
        if doubt and doubt not in settled:
            logger.warning("%s: %s", path, doubt)
    return source, info


def read_whole(source: Source, info: ClipInfo) -> Clip:
    size = (info.height, info.width)
    frames = read_frames(source, info, range(info.frames), fps=None, size=size, channels=info.channels)
    return Clip(frames, info.fps)


def _choose(path: Path, index: int | None) -> Source:
    sources, skipped = discover(path)
    if not sources:
        raise UnreadableError(path, skipped[0].reason if skipped else "it holds no clip")
    if any(source.path != sources[0].path for source in sources):
        raise UnreadableError(path, f"it holds {len(sources)} separate clips; name one of them")
    for file in skipped:
        logger.warning("Skipped %s in %s: %s.", file.path, path, file.reason)
    if index is None:
        index = len(sources) // 2
        if len(sources) > 1:
            logger.warning("%s holds %d clips. Reading the middle one, index %d.", path, len(sources), index)
    if not 0 <= index < len(sources):
        raise UnreadableError(path, f"it has no clip {index}; choose from 0 to {len(sources) - 1}")
    return sources[index]
