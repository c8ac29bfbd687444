"""What DICOM's headers say about each frame. The sections named are those of the standard's part 3.

The library's messages may quote header fields, so they are replaced.
"""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.valuerep import DT

from onetake.errors import DataError, InstallError
from onetake.media.clip import AROUND_SCAN, BURNED_IN, Box
from onetake.media.failures import cause_of
from onetake.media.readers import Plane
from onetake.media.readers.stack import positive

# Its warnings about malformed fields print their values.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE

# The functional group macro (C.7.6.16.2, C.8.13.5) in which an enhanced file keeps each of these.
_MACROS = {
    "PixelMeasuresSequence": "PixelSpacing",
    "SegmentIdentificationSequence": "ReferencedSegmentNumber",
    "FrameContentSequence": "StackID InStackPositionNumber TemporalPositionIndex FrameReferenceDateTime",
    "PlanePositionSequence": "ImagePositionPatient",
    "PlanePositionVolumeSequence": "ImagePositionVolume",
    "PlaneOrientationSequence": "ImageOrientationPatient",
    "CardiacSynchronizationSequence": "NominalCardiacTriggerDelayTime",
    "TemporalPositionSequence": "TemporalPositionTimeOffset",
    "PixelValueTransformationSequence": "RescaleSlope RescaleIntercept",
    "MRImageFrameTypeSequence": "FrameType ComplexImageComponent",
    "MREchoSequence": "EffectiveEchoTime",
    "MRDiffusionSequence": "DiffusionBValue",
}
_MACRO_OF = {keyword: macro for macro, keywords in _MACROS.items() for keyword in keywords.split()}
_KINDS = ("ImageType", "FrameType", "ComplexImageComponent", "EchoNumbers", "EchoTime", "EffectiveEchoTime")
# Older files with several frames list a value for each frame instead (C.8.4.8, C.8.6.4).
_SLICE_VECTORS = ("SliceVector", "SliceLocationVector", "AngularViewVector")
_KIND_VECTORS = ("EnergyWindowVector", "DetectorVector", "RRIntervalVector")
_TWO_DIMENSIONAL = 1  # a region's spatial format (C.8.5.5.1.1); the others are traces and graphics
_PATIENT_ID = 0x00100020
_ANY_DAY = datetime(2000, 1, 1)


@contextmanager
def without_quotes() -> Iterator[None]:
    try:
        yield
    except (DataError, InstallError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:
        damage = "the DICOM file is cut off, damaged or compressed in an unknown way"
        raise DataError(cause_of(error, damage)) from None


def read_header(path: Path) -> pydicom.Dataset:
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    if not header.get("Rows") or not header.get("Columns"):
        raise DataError("it holds no DICOM picture")
    return header


def patient_of(path: Path) -> str:
    """To be compared in memory, and never stored or shown. It is empty if the header names nobody."""
    with without_quotes(), path.open("rb") as file:
        start = read_partial(file, stop_when=lambda tag, *_: tag > _PATIENT_ID, force=True)
        return str(start.get("PatientID") or start.get("PatientName") or "").strip()


def frame_total(header: pydicom.Dataset) -> int:
    return int(positive(header.get("NumberOfFrames")) or 1)


def digest(*fields: object) -> str:
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:12]


def stated_rate(header: pydicom.Dataset) -> float | None:
    if frame_time := positive(header.get("FrameTime")):
        return 1000 / frame_time
    return positive(header.get("CineRate")) or positive(header.get("RecommendedDisplayFrameRate"))


def region_corners(header: pydicom.Dataset, *, scans_only: bool) -> tuple[int, int, int, int] | None:
    """Left, top, right and bottom, inclusive, around the ultrasound regions, or the two-dimensional ones."""
    names = [f"RegionLocation{bound}" for bound in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
    bounds = [
        [region.get(name) for name in names]
        for region in header.get("SequenceOfUltrasoundRegions") or ()
        if not scans_only or region.get("RegionSpatialFormat") == _TWO_DIMENSIONAL
    ]
    if not (bounds := [each for each in bounds if None not in each]):
        return None
    return (*np.min(bounds, axis=0)[:2].tolist(), *np.max(bounds, axis=0)[2:].tolist())


def scan_region(header: pydicom.Dataset) -> Box | None:
    x, y, right, bottom = region_corners(header, scans_only=True) or (0, 0, 0, 0)
    # Bounds far outside the frame were not updated when the picture was scaled down.
    if right > header.Columns or bottom > header.Rows or x >= right or y >= bottom:
        return None
    return x, y, min(right + 1, header.Columns) - x, min(bottom + 1, header.Rows) - y


def text_warnings(header: pydicom.Dataset) -> tuple[str, ...]:
    stated = str(header.get("BurnedInAnnotation") or "").upper()
    if stated == "YES":
        return (BURNED_IN,)
    is_framed = scan_region(header) not in (None, (0, 0, header.Columns, header.Rows))
    return (AROUND_SCAN,) * (is_framed and stated != "NO")


def has_frame_fields(header: pydicom.Dataset) -> bool:
    """Whether it says anything of single frames, beyond their times."""
    vectors = (*_SLICE_VECTORS, *_KIND_VECTORS, "TimeSlotVector") if frame_total(header) > 1 else ()
    groups = ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
    return any(header.get(name) for name in (*groups, *vectors))


class Frame:
    """A frame's fields: from its own functional groups, else the shared ones, else the file's."""

    def __init__(self, header: pydicom.Dataset, index: int) -> None:
        own = header.get("PerFrameFunctionalGroupsSequence") or ()
        shared = header.get("SharedFunctionalGroupsSequence") or ()
        self.header, self.index = header, index
        self._groups = [*([own[index]] if index < len(own) else []), *shared]

    def get(self, keyword: str) -> Any:
        for group in self._groups if keyword in _MACRO_OF else ():
            for item in group.get(_MACRO_OF[keyword]) or ():
                if (value := item.get(keyword)) is not None:
                    return value
        return self.header.get(keyword)

    def number(self, *keywords: str) -> float | None:
        """The first of these fields that holds one."""
        for keyword in keywords:
            try:
                if math.isfinite(value := float(self.get(keyword))):
                    return value
            except (TypeError, ValueError):
                continue
        return None

    def plane(self) -> Plane:
        position = self.get("ImagePositionPatient") or self.get("ImagePositionVolume")
        numbers = [
            *(position or [self.number("SliceLocation")]),
            *(self.get("ImageOrientationPatient") or ()),
        ]
        place = [round(float(each), 1) + 0.0 for each in numbers if each is not None]  # -0.0 + 0.0 is 0.0
        stacked = [self.get("StackID"), self.get("InStackPositionNumber"), *map(self._listed, _SLICE_VECTORS)]
        place += [each for each in stacked if each is not None]
        kind = [str(self.get(keyword)) for keyword in (*_KINDS, "DiffusionBValue", "Rows", "Columns")]
        phase = self.number("TemporalPositionIndex", "TemporalPositionIdentifier")
        return Plane(
            place=digest(place) if place else "",
            kind=digest(kind, *map(self._listed, _KIND_VECTORS)),
            trigger=self.number("NominalCardiacTriggerDelayTime", "TriggerTime"),
            phase=self._listed("TimeSlotVector") if phase is None else phase,
            number=self.index if frame_total(self.header) > 1 else self.number("InstanceNumber"),
        )

    def affine(self) -> np.ndarray | None:
        """(3, 4): the steps to the next column, the next row and out of the plane, and the first pixel."""
        names = ("ImageOrientationPatient", "PixelSpacing", "ImagePositionPatient")
        cosines, spacing, position = (np.array(self.get(name) or (), float) for name in names)
        if (cosines.size, spacing.size, position.size) != (6, 2, 3):
            return None
        across, down = cosines.reshape(2, 3)
        return np.column_stack([across * spacing[1], down * spacing[0], np.cross(across, down), position])

    def sources(self) -> list[tuple[str, int]]:
        """The instances, and the frames of those from 0, that this frame was derived from."""
        return [
            (image.get("ReferencedSOPInstanceUID"), int(number) - 1)
            for group in self._groups
            for derivation in group.get("DerivationImageSequence") or ()
            for image in derivation.get("SourceImageSequence") or ()
            for number in np.ravel(image.get("ReferencedFrameNumber") or 1)
        ]

    def clock(self) -> float | None:
        """When it was acquired, in seconds from any fixed moment."""
        if (offset := self.number("TemporalPositionTimeOffset")) is not None:
            return offset
        stated = self.get("FrameReferenceDateTime") or self.get("AcquisitionDateTime")
        if not stated and (time := self.get("AcquisitionTime")):
            stated = f"{self.get('AcquisitionDate') or '20000101'}{time}"
        try:
            moment = DT(str(stated or ""))
        except ValueError:
            return None
        if not moment:
            return None
        return (datetime.combine(moment.date(), moment.time()) - _ANY_DAY).total_seconds()

    def _listed(self, keyword: str) -> Any:
        values = self.header.get(keyword)
        is_listed = isinstance(values, list | MultiValue) and self.index < len(values)
        return float(values[self.index]) if is_listed else None
