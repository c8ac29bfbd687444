"""Where a clip's mask is stored, and the frames of such a file as they are stored."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onetake.media.clip import Source
from onetake.media.failures import reading
from onetake.media.fitting import Fitter
from onetake.media.readers import container, module_of_clip, reader_for, stack
from onetake.media.reading import decoder_of

_LOSSLESS_H264 = "High 4:4:4 Predictive"


class Part(NamedTuple):
    source: Source
    # The one frame that it outlines: its place from 0, or the name of the clip's file that holds it.
    frame: int | str | None = None


class Outline(NamedTuple):
    frame: int
    number: int  # of its class
    points: np.ndarray  # (N, 2): x and y in the clip's stored pixels


class MaskFile(NamedTuple):
    digest: str  # changes whenever any of the rest does
    parts: tuple[Part, ...] = ()
    outlines: tuple[Outline, ...] = ()
    renumbered: tuple[tuple[int, int], ...] = ()  # a segment's number in the file, and in the other masks
    fault: str = ""  # why its files could not be matched to the clip's frames


class MaskFrame(NamedTuple):
    pixels: np.ndarray  # (H, W) or (H, W, C)
    palette: np.ndarray | None = None
    is_lossy: bool = False


def is_lossy(source: Source) -> bool:
    path = source.paths[0]
    with reading(path):
        if decoder_of(source) is not container:
            with path.open("rb") as file:
                head = file.read(16)
            return head.startswith(b"\xff\xd8") or head.endswith(b"WEBPVP8 ")
        with container.open_video(path) as (_, stream):
            context = stream.codec_context
            return context.codec.lossy and context.profile != _LOSSLESS_H264


def stored_frames(source: Source) -> Iterator[MaskFrame]:
    """Upright, with indices and alpha kept, and no window applied."""
    lossy = is_lossy(source)
    with reading(source.path):
        if (decoder := decoder_of(source)) is stack:
            with stack.open_source(source) as opened:
                numbers = range(opened.count)
                frames = (
                    opened.stored(numbers) if opened.stored else ((f, None) for f in opened.read(numbers))
                )
                yield from (MaskFrame(pixels, palette, lossy) for pixels, palette in frames)
            return
        info = decoder.probe(source)
        upright = Fitter(info, (info.height, info.width), info.channels)
        with closing(decoder.read(source, info, range(info.frames))) as decoded:
            for frame in decoded:
                yield MaskFrame(frame if isinstance(frame, np.ndarray) else upright(frame), None, lossy)


def segment_names(path: Path) -> dict[int, str]:
    """By number, for the formats that name their segments. To be compared, and never stored or shown."""
    if module_of_clip(path.name) not in ("nrrd", "dicom"):
        return {}
    with reading(path):
        return reader_for(path).segment_names(path)
