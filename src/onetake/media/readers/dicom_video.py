"""MPEG-2, H.264 or HEVC inside DICOM. The fragments of its pixel data, joined, are an ordinary video file."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from av import VideoFrame
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.filereader import read_partial
from pydicom.uid import MPEGTransferSyntaxes

from onetake.media.clip import ClipInfo, Source
from onetake.media.limits import check_memory
from onetake.media.readers import container
from onetake.media.readers.dicom_headers import (
    read_header,
    scan_region,
    stated_rate,
    text_warnings,
    without_quotes,
)
from onetake.media.readers.stack import stretched


def is_video(header: pydicom.Dataset) -> bool:
    return header.file_meta.get("TransferSyntaxUID") in MPEGTransferSyntaxes


def holds_video(path: Path) -> bool:
    with path.open("rb") as file:
        return is_video(read_partial(file, stop_when=lambda *_: True, force=True))


def _video(path: Path) -> bytes:
    check_memory((1, 1, path.stat().st_size, 2))  # the element, and the joined copy of it
    with without_quotes():
        pixel_data = io.BytesIO(pydicom.dcmread(path).PixelData)
        parse_basic_offsets(pixel_data)  # steps over the table that precedes the fragments
        return b"".join(generate_fragments(pixel_data))


def probe(source: Source) -> ClipInfo:
    info = container.probe_video(_video(source.path))
    with without_quotes():
        header = read_header(source.path)
        region, rate = scan_region(header), stated_rate(header)
        fits = region and info.height == header.Rows and not info.orientation
        info = replace(
            info,
            doubts=info.doubts + text_warnings(header),
            region=stretched(region, info.width / header.Columns) if region and fits else None,
        )
    if rate and abs(rate - (info.fps or 0)) > 0.01 * rate:
        # The stream plays at a rate that the codec allows, and the header has that of the acquisition.
        return replace(info, fps=rate, times=b"", start=None)
    return info


def read(source: Source, info: ClipInfo, indices: Sequence[int]) -> Iterator[VideoFrame | np.ndarray]:
    return container.read_video(_video(source.path), info, indices)
