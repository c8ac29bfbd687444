"""TIFF stacks. In a hyperstack, each slice and channel over time is a clip."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from onetake.errors import DataError
from onetake.media.readers import NUMBERED, Contents
from onetake.media.readers.stack import Stack, inverted, positive


def _open(path: Path) -> tifffile.TiffFile:
    # These flavours may name other files, which are not to be opened.
    return tifffile.TiffFile(path, _multifile=False, is_mmstack=False, is_ndtiff=False)


def _arrange(tiff: tifffile.TiffFile) -> tuple[Any, np.ndarray]:
    """The pages, and their numbers laid out as (clips, frames)."""
    if not tiff.series:
        raise DataError("it holds no picture")
    if _is_cut_off(tiff):
        raise DataError("the file is cut off; copy it again")
    series, first = tiff.series[0], tiff.series[0].keyframe
    stated = series.size // first.size
    complete = series.is_truncated or (len(series) == stated and all(page is not None for page in series))
    if stated == 1 or not complete:
        # Written a page at a time, or with a description that does not match the pages.
        pages = [page for page in tiff.pages if page.shape == first.shape]
        return pages, np.arange(len(pages))[None]
    outer = [axis for axis, letter in enumerate(series.axes) if letter not in "YXS"]
    letters = [series.axes[axis] for axis in outer]
    shape = [series.shape[axis] for axis in outer]
    if np.prod(shape) != stated:
        return series, np.arange(stated)[None]
    time = letters.index("T") if "T" in letters else 0
    return series, np.moveaxis(np.arange(stated).reshape(shape), time, -1).reshape(-1, shape[time])


def _is_cut_off(tiff: tifffile.TiffFile) -> bool:
    """Whether the last page that was found points to a further one."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def peek(path: Path) -> Contents:
    with _open(path) as tiff:
        numbers = _arrange(tiff)[1]
    return Contents(clips=len(numbers), series=NUMBERED if numbers.size == 1 else "")


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    with _open(path) as tiff:
        pages, numbers = _arrange(tiff)
        first = tiff.series[0].keyframe

        def read(indices: Sequence[int]) -> Iterator[np.ndarray]:
            return (_displayed(pixels, first) for pixels in _decode(tiff, pages, numbers[index, indices]))

        described = tiff.imagej_metadata or {}
        interval = positive(described.get("finterval"))
        if interval and described.get("tunit") == "ms":
            interval /= 1000
        yield Stack(
            count=numbers.shape[1],
            height=first.imagelength,
            width=first.imagewidth,
            read=read,
            fps=1 / interval if interval else positive(described.get("fps")),
        )


def _decode(tiff: tifffile.TiffFile, pages: Any, numbers: np.ndarray) -> Iterator[np.ndarray]:
    series, first, path = tiff.series[0], tiff.series[0].keyframe, tiff.filehandle.path
    if series.is_truncated:  # ImageJ stores a stack over 4 GB as one page and a block of pixels
        block = np.memmap(path, tiff.byteorder + series.dtype.char, "r", series.dataoffset or 0, series.size)
        yield from (np.asarray(block).reshape(-1, *first.shape)[number] for number in numbers)
    elif first.compression in tifffile.TIFF.DECOMPRESSORS:
        yield from (pages[number].asarray(maxworkers=1) for number in numbers.tolist())
    else:  # tifffile leaves LZW and JPEG to a large optional package, and Pillow has both
        with Image.open(path, formats=["TIFF"]) as image:
            for number in numbers.tolist():
                image.seek(pages[number].index)
                yield _as_stored(image, first)


def _as_stored(image: Image.Image, first: Any) -> np.ndarray:
    """Undo what Pillow does unasked and `_displayed` does again."""
    pixels = np.asarray(image.convert("RGB") if image.mode == "YCbCr" else image)
    if first.photometric == tifffile.PHOTOMETRIC.MINISWHITE and image.mode in ("1", "L"):
        return ~pixels
    return np.moveaxis(pixels, -1, 0) if first.axes.startswith("S") else pixels


def _displayed(pixels: np.ndarray, first: Any) -> np.ndarray:
    if first.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, -1)
    if first.photometric == tifffile.PHOTOMETRIC.PALETTE:
        return (first.colormap.T >> (8 if first.colormap.max() > 255 else 0)).astype(np.uint8)[pixels]
    return inverted(pixels) if first.photometric == tifffile.PHOTOMETRIC.MINISWHITE else pixels
