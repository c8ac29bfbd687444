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
    series, first = tiff.series[0], tiff.series[0].keyframe
    stated = series.size // first.size
    if len(series) != stated or any(page is None for page in series) or stated == 1:
        # Written a page at a time, or with a description that does not match the pages.
        pages = [page for page in tiff.pages if page.shape == first.shape]
        if _is_cut_off(tiff):
            raise DataError("the file is cut off; copy it again")
        if series.is_truncated:
            raise DataError("it is a stack without a page per frame; save it as BigTIFF or OME-TIFF")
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
        first = pages[0].keyframe
        described = tiff.imagej_metadata or {}
        interval = positive(described.get("finterval"))
        if interval and described.get("tunit") == "ms":
            interval /= 1000
        yield Stack(
            count=numbers.shape[1],
            height=first.imagelength,
            width=first.imagewidth,
            read=lambda indices: _read(path, first, [pages[int(numbers[index, i])] for i in indices]),
            fps=1 / interval if interval else positive(described.get("fps")),
        )


def _read(path: Path, first: Any, pages: Sequence[Any]) -> Iterator[np.ndarray]:
    if first.compression not in tifffile.TIFF.DECOMPRESSORS or first.compression == tifffile.COMPRESSION.JPEG:
        # tifffile leaves LZW and JPEG to a large optional package, and Pillow has both.
        with Image.open(path, formats=["TIFF"]) as image:
            for page in pages:
                image.seek(page.index)
                yield np.asarray(image.convert("RGB") if image.mode in ("P", "CMYK", "YCbCr") else image)
        return
    for page in pages:
        pixels = page.asarray(maxworkers=1)
        if first.axes.startswith("S"):
            pixels = np.moveaxis(pixels, 0, -1)
        if first.photometric == tifffile.PHOTOMETRIC.PALETTE:
            pixels = (first.colormap.T >> (8 if first.colormap.max() > 255 else 0)).astype(np.uint8)[pixels]
        yield inverted(pixels) if first.photometric == tifffile.PHOTOMETRIC.MINISWHITE else pixels
