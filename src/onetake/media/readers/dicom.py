"""DICOM: a multi-frame file, or a series with a file per frame.

Only pixels, their shape and their timing leave this module. The library's messages may quote header
fields, so they are replaced.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, iter_pixels
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, MPEGTransferSyntaxes

from onetake.errors import DataError
from onetake.media.readers import Contents
from onetake.media.readers.stack import Stack, inverted, positive

# Its warnings about malformed fields print their values.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE


@contextmanager
def _without_quotes() -> Iterator[None]:
    try:
        yield
    except (DataError, PermissionError, FileNotFoundError):
        raise
    except Exception:
        raise DataError("the DICOM file is cut off, damaged or compressed in an unknown way") from None


def _header(path: Path) -> pydicom.Dataset:
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    if not header.get("Rows") or not header.get("Columns"):
        raise DataError("it holds no DICOM picture")
    if header.file_meta.get("TransferSyntaxUID") in MPEGTransferSyntaxes:
        raise DataError("MPEG video inside DICOM is not read; export it as mp4 or as uncompressed DICOM")
    return header


def _count(header: pydicom.Dataset) -> int:
    return int(positive(header.get("NumberOfFrames")) or 1)


def _key(*fields: object) -> str:
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:12]


def peek(path: Path) -> Contents:
    with _without_quotes():
        header = _header(path)
        if _count(header) > 1:
            return Contents()
        position = header.get("ImagePositionPatient") or [header.get("SliceLocation") or 0]
        place = [*position, *(header.get("ImageOrientationPatient") or ())]
        return Contents(
            series=_key(header.get("SeriesInstanceUID"), header.Rows, header.Columns),
            place=_key([round(float(value), 1) + 0.0 for value in place]),  # + 0.0 turns -0.0 into 0.0
        )


def order_series(paths: Sequence[Path]) -> tuple[list[Path], list[float]]:
    """The files in order of time, and their times in seconds if each has its own."""
    with _without_quotes():
        fields = [(h.get("TriggerTime"), h.get("InstanceNumber")) for h in map(_header, paths)]
        triggers = [float(trigger or 0) / 1000 for trigger, _ in fields]
        timed = len(set(triggers)) == len(paths)
        keys = triggers if timed else [float(number or 0) for _, number in fields]
    order = sorted(range(len(paths)), key=keys.__getitem__)
    return [paths[i] for i in order], sorted(triggers) if timed else []


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    with _without_quotes():
        header = _header(path)
        frame_time = positive(header.get("FrameTime"))
        stated = positive(header.get("CineRate")) or positive(header.get("RecommendedDisplayFrameRate"))
        stack = Stack(
            count=_count(header),
            height=header.Rows,
            width=header.Columns,
            read=lambda indices: _read(path, header, indices),
            fps=1000 / frame_time if frame_time else stated,
            times=(np.cumsum(np.array(header.get("FrameTimeVector") or (), float)) / 1000).tolist(),
            pixel_aspect=_pixel_aspect(header),
        )
    yield stack


def _pixel_aspect(header: pydicom.Dataset) -> float:
    for name in ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing"):
        sides = [positive(side) for side in np.ravel(header.get(name) or ())]  # down, across
        if len(sides) == 2 and sides[0] and sides[1]:
            return sides[1] / sides[0]
    return 1.0


def _read(path: Path, header: pydicom.Dataset, indices: Sequence[int]) -> Iterator[np.ndarray]:
    with _without_quotes():
        source: Path | pydicom.Dataset = path
        syntax = header.file_meta.get("TransferSyntaxUID")
        if syntax is None or syntax.is_deflated:  # these cannot be read a frame at a time
            source = pydicom.dcmread(path, force=True)
            if syntax is None:
                implicit = source.original_encoding[0]
                source.file_meta.TransferSyntaxUID = (
                    ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
                )
        # Asked for everything, it yields the compressed frames that exist, whatever the header counts.
        wanted = None if len(indices) == _count(header) else indices
        for pixels in iter_pixels(source, indices=wanted):  # YBR arrives as RGB
            yield _displayed(pixels, header)


def _displayed(pixels: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    kind = header.get("PhotometricInterpretation")
    if kind == "PALETTE COLOR":
        colours = apply_color_lut(pixels, header)
        return colours if colours.dtype == np.uint8 else (colours >> 8).astype(np.uint8)
    slope, intercept = float(header.get("RescaleSlope") or 1), float(header.get("RescaleIntercept") or 0)
    # The files of a series may each have their own scale. Fewer than 8 bits need a window too.
    if (slope, intercept) != (1, 0) or (header.get("BitsStored") or 8) < 8:
        pixels = pixels * slope + intercept
    return inverted(pixels) if kind == "MONOCHROME1" else pixels
