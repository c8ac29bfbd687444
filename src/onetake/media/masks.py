"""Read a mask's stored values, and fit them to a size as its clip is fitted, without mixing classes."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from onetake.errors import DataError
from onetake.media.clip import Box, ClipInfo, Source
from onetake.media.failures import reading
from onetake.media.fitting import Fitter
from onetake.media.readers import container
from onetake.media.reading import _decoder

CODEC_BLUR = 24  # levels by which a lossy codec scatters a value
_LOSSLESS_H264 = "High 4:4:4 Predictive"


def is_lossy(source: Source) -> bool:
    path = source.paths[0]
    if _decoder(source) is not container:
        return path.suffix.lower() in (".jpg", ".jpeg")
    with reading(path), container._open(path) as (_, stream):
        context = stream.codec_context
        return context.codec.lossy and context.profile != _LOSSLESS_H264


def read_mask(source: Source, info: ClipInfo) -> Iterator[np.ndarray]:
    """Each frame as int32 (H, W), upright. A colour is the number 0xRRGGBB."""
    upright = Fitter(info, (info.height, info.width), info.channels, None)
    with reading(source.path), closing(_decoder(source).read(source, info, range(info.frames))) as frames:
        for frame in frames:
            pixels = frame if isinstance(frame, np.ndarray) else upright(frame)
            if pixels.min() < 0 or (pixels.dtype.kind == "f" and (pixels % 1).any()):
                raise DataError("a mask holds whole numbers from 0, and this one does not; round its values")
            values = pixels.astype(np.int32)
            yield values[..., 0] if info.channels == 1 else values @ np.array([2**16, 2**8, 1], np.int32)


def to_classes(values: np.ndarray, levels: Sequence[int], name: str, blurred: bool = False) -> np.ndarray:
    """uint8: each value's place in `levels`. Blurred values take the nearest."""
    known = np.asarray(levels)
    places = np.searchsorted((known[1:] + known[:-1]) / 2, values)
    if not blurred and (unknown := values[known[places] != values]).size:
        raise DataError(
            f"{name} holds the class {unknown[0]}, which no training mask had. "
            f"Use the model's classes: {', '.join(map(str, levels))}."
        )
    return places.astype(np.uint8)


def fit_masks(
    masks: np.ndarray, size: tuple[int, int], info: ClipInfo | None = None, crop: Box | None = None
) -> np.ndarray:
    """(..., h, w) to (..., *size) by the nearest pixel. `info` and `crop` are those of the masks' clip."""
    stored, whole = masks.shape[-2:], masks.shape[-2:]
    left = top = 0
    if info:
        left, top, across, down = info.within or (0, 0, info.width, info.height)
        whole = (down, across)
    x, y, width, height = crop or ((0, 0, info.width, info.height) if info else (0, 0, *stored[::-1]))
    scale = max(size[0] / height, size[1] / width)

    def nearest(axis: int, start: int, length: int) -> np.ndarray:
        cover = max(size[axis], round(length * scale))
        centres = start + (np.arange(size[axis]) + (cover - size[axis]) // 2 + 0.5) * length / cover
        return (centres * stored[axis] / whole[axis]).astype(int)

    return masks[..., nearest(0, top + y, height)[:, None], nearest(1, left + x, width)]
