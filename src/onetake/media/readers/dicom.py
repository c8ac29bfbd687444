"""DICOM: a file with the frames of one or several clips, or a series with a file per frame.

Only pixels, their shape and their timing leave this module.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, iter_pixels, pixel_array
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from onetake.errors import DataError
from onetake.media.clip import SEGMENTATION, Source, Volume
from onetake.media.finding.series import divide, in_time, is_sweep
from onetake.media.readers import Contents, dicom_jpeg, dicom_video
from onetake.media.readers.dicom_headers import (
    Frame,
    digest,
    frame_total,
    has_frame_fields,
    read_header,
    scan_region,
    stated_rate,
    text_warnings,
    without_quotes,
)
from onetake.media.readers.stack import Stack, in_millimetres, inverted, positive

dicom_jpeg.register()

# These devices store a clip as one file, so a file of one frame is usually a still.
_TAKES_STILLS = {"US", "IVUS", "XA", "RF", "CR", "DX", "MG", "ES", "XC", "OP", "GM"}
_SCALES = ("PixelSpacing", "RescaleSlope", "RescaleIntercept")
_TIMING = ("TriggerTime", "TemporalPositionIdentifier", "FrameTime", "CineRate")
_CENTIMETRES = 3  # the code of a region's unit

_BY_FRAME = "ordered, timed and scaled by the header of each frame"
_REORDERED = "ordered and timed by time points, not only by trigger times"
_PADDED = "padding left out of the levels"
_INVERTED = "inverted as the header's presentation says"


def decoder_for(source: Source) -> ModuleType | None:
    with without_quotes():
        return dicom_video if not source.files and dicom_video.holds_video(source.path) else None


def peek(path: Path) -> Contents:
    with without_quotes():
        header = read_header(path)
        if "SegmentSequence" in header:
            raise DataError(SEGMENTATION)
        series = digest(header.get("SeriesInstanceUID"), header.Rows, header.Columns)
        if dicom_video.is_video(header):
            return Contents(loop_of=series)
        if frame_total(header) > 1:
            return _of_frames(header, series)
        is_still = header.get("Modality") in _TAKES_STILLS and all(header.get(n) is None for n in _TIMING)
        tens_of_seconds = str(header.get("ContentTime") or header.get("AcquisitionTime"))[:5]
        return Contents(
            series=series,
            plane=Frame(header, 0).plane(),
            burst=digest(tens_of_seconds) if is_still else "",
            series_number=digest(header.get("SeriesNumber")),
        )


def _of_frames(header: pydicom.Dataset, series: str) -> Contents:
    clips = _clips(header)
    if len(clips) == 1 and has_frame_fields(header):
        planes = [Frame(header, number).plane() for number in clips[0]]
        if is_sweep(planes):  # it may be one moment of a cine
            places = digest([plane.place for plane in planes])
            moment = planes[0]._replace(place=places, number=positive(header.get("InstanceNumber")))
            return Contents(depth=len(planes), plane=moment, loop_of=series)
    return Contents(clips=len(clips), loop_of=series)


def frames_of(source: Source) -> list[Frame]:
    """The headers of a clip's frames, in the order in which it plays."""
    with without_quotes():
        if source.files:
            frames = [
                Frame(read_header(path), source.plane[1] if source.plane else 0) for path in source.paths
            ]
        else:
            header = read_header(source.path)
            frames = [Frame(header, number) for number in _clips(header)[source.index or 0]]
            if not has_frame_fields(header):
                return frames
        order, _ = in_time([frame.plane() for frame in frames], [frame.clock() for frame in frames])
    return [frames[at] for at in order]


def order_series(paths: Sequence[Path], whole: Stack, number: int) -> tuple[list[Path], Stack]:
    """The files in order of time, and the stack with what the header of each one's frame `number` adds."""
    with without_quotes():
        frames = (Frame(read_header(path), number) for path in paths)
        planes, clocks = zip(*((frame.plane(), frame.clock()) for frame in frames), strict=True)
    order, times = in_time(planes, clocks)
    # The first release went by trigger times if all differed, and else by instance numbers.
    triggers = [(plane.trigger or 0) / 1000 for plane in planes]
    is_gated = len(set(triggers)) == len(paths)
    keys = triggers if is_gated else [plane.number or 0 for plane in planes]
    as_before = (
        order == sorted(range(len(paths)), key=keys.__getitem__) and times == sorted(triggers) * is_gated
    )
    return [paths[at] for at in order], replace(
        whole,
        times=times,
        decoding_rules=whole.decoding_rules + (_REORDERED,) * (not as_before),
        volume=Volume.LIKELY if is_sweep(planes) else Volume.NO,
    )


def _clips(header: pydicom.Dataset) -> list[Sequence[int]]:
    """The numbers of each clip's frames, as they are stored."""
    numbers = range(frame_total(header))
    if not has_frame_fields(header):
        return [numbers]
    return list(divide([Frame(header, number).plane() for number in numbers]))


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    with without_quotes():
        header = read_header(path)
        numbers, volume, by_frame = _clips(header)[index], Volume.NO, False
        times = (np.cumsum(np.array(header.get("FrameTimeVector") or (), float)) / 1000).tolist()
        if has_frame_fields(header):
            frames = [Frame(header, number) for number in numbers]
            planes = [frame.plane() for frame in frames]
            order, own_times = in_time(planes, [frame.clock() for frame in frames])
            numbers, times = [numbers[at] for at in order], own_times or times
            # A probe that is swept by hand moves too, but its file states a rate.
            volume = Volume.LIKELY if is_sweep(planes) and not (stated_rate(header) or times) else Volume.NO
            is_scaled = any(frame.get(name) != header.get(name) for frame in frames for name in _SCALES)
            by_frame = is_scaled or len(own_times) > 1 or numbers != list(range(frame_total(header)))
        is_inverse = _is_inverted(header) and header.PhotometricInterpretation == "MONOCHROME2"
        decoding_rules = {_BY_FRAME: by_frame, _PADDED: _padding(header), _INVERTED: is_inverse}
        stack = Stack(
            count=len(numbers),
            height=header.Rows,
            width=header.Columns,
            read=lambda indices: _read(path, header, [numbers[at] for at in indices]),
            fps=stated_rate(header),
            times=times,
            pixel_aspect=_pixel_aspect(Frame(header, numbers[0])),
            decoding_rules=tuple(rule for rule, applies in decoding_rules.items() if applies),
            doubts=text_warnings(header),
            region=scan_region(header),
            volume=volume,
            pixel_size=_pixel_size(header, Frame(header, numbers[0])),
        )
    yield stack


def _pixel_aspect(frame: Frame) -> float:
    for name in ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing"):
        sides = [positive(side) for side in np.ravel(frame.get(name) or ())]  # down, across
        if len(sides) == 2 and sides[0] and sides[1]:
            return sides[1] / sides[0]
    return 1.0


def _pixel_size(header: pydicom.Dataset, frame: Frame) -> float | None:
    """Ultrasound states it for each region, and it is known if those that measure length agree."""
    if len(spacing := np.ravel(frame.get("PixelSpacing") or ())) == 2:
        return in_millimetres(spacing[0], "mm")
    heights = {
        in_millimetres(region.get("PhysicalDeltaY"), "cm")
        for region in header.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    }
    return heights.pop() if len(heights) == 1 else None


def _padding(header: pydicom.Dataset) -> tuple[int, int] | None:
    """The stored values, inclusive, that fill the frame around the picture (C.7.5.1.1.2)."""
    stated = [header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")]
    is_grey = str(header.get("PhotometricInterpretation")).startswith("MONOCHROME")
    if not is_grey or not isinstance(stated[0], int) or header.get("BitsAllocated") != 16:
        return None
    # Writers often store the value unsigned although the pixels are signed.
    kind = np.int16 if header.get("PixelRepresentation") else np.uint16
    values = np.array([value for value in stated if isinstance(value, int)]).astype(kind)
    return int(values.min()), int(values.max())


def _read(path: Path, header: pydicom.Dataset, numbers: list[int]) -> Iterator[np.ndarray]:
    with without_quotes():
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
        wanted = None if numbers == list(range(frame_total(header))) else numbers
        frames = iter_pixels(source, indices=wanted)  # YBR arrives as RGB
        if header.get("PhotometricInterpretation") == "YBR_FULL_422" and not (
            syntax and syntax.is_compressed
        ):
            frames = (pixel_array(source, index=number) for number in numbers)  # `iter_pixels` garbles these
        for position, pixels in enumerate(frames):
            yield _displayed(pixels, header, Frame(header, wanted[position] if wanted else position))


def _displayed(pixels: np.ndarray, header: pydicom.Dataset, frame: Frame) -> np.ndarray:
    kind = header.get("PhotometricInterpretation")
    if kind == "PALETTE COLOR":
        colours = apply_color_lut(pixels, header)
        return colours if colours.dtype == np.uint8 else (colours >> 8).astype(np.uint8)
    if padding := _padding(header):  # what is no number stays out of the window, and is shown black
        pixels = np.where((pixels >= padding[0]) & (pixels <= padding[1]), np.nan, pixels)
    slope, intercept = float(frame.get("RescaleSlope") or 1), float(frame.get("RescaleIntercept") or 0)
    # The frames of a clip may each have their own scale. Fewer than 8 bits need a window too.
    if (slope, intercept) != (1, 0) or (header.get("BitsStored") or 8) < 8:
        pixels = pixels * slope + intercept
    return inverted(pixels) if _is_inverted(header) else pixels


def _is_inverted(header: pydicom.Dataset) -> bool:
    """Together, the two state one inversion."""
    kind, shape = header.get("PhotometricInterpretation"), header.get("PresentationLUTShape")
    return kind == "MONOCHROME1" or (kind, shape) == ("MONOCHROME2", "INVERSE")


def segment_names(path: Path) -> dict[int, str]:
    with without_quotes():
        segments = read_header(path).get("SegmentSequence") or ()
        return {int(each.SegmentNumber): str(each.get("SegmentLabel")) for each in segments}
