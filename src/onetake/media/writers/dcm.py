"""Multi-frame secondary capture DICOM (PS3.3, A.8.3 and A.8.5), built from nothing but the pixels."""

from importlib.metadata import version
from io import BytesIO

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from onetake.media.text.search import find_text
from onetake.media.writers import FileHeader

# The standard wants these to be present, and lets them be empty.
_UNKNOWN = (
    *("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "ReferringPhysicianName"),
    *("AccessionNumber", "SeriesNumber", "Laterality", "PatientOrientation"),
)


def write(file: BytesIO, frames: np.ndarray, facts: FileHeader) -> None:
    header = _header(facts)
    header.BurnedInAnnotation = "YES" if find_text(frames) else "NO"  # the standard has no "unknown"
    if frames.shape[3] == 1:
        header.set_pixel_data(frames[..., 0], "MONOCHROME2", 8, generate_instance_uid=False)
        header.SOPClassUID = uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage
        header.PresentationLUTShape = "IDENTITY"
        header.RescaleSlope, header.RescaleIntercept, header.RescaleType = "1", "0", "US"
    else:
        header.set_pixel_data(frames, "RGB", 8, generate_instance_uid=False)
        header.SOPClassUID = uid.MultiFrameTrueColorSecondaryCaptureImageStorage
    if len(frames) > 1 and facts.fps:
        header.FrameIncrementPointer = Tag("FrameTime")
        header.FrameTime = format_number_as_ds(1000 / facts.fps)
    elif len(frames) > 1:
        header.FrameIncrementPointer = Tag("PageNumberVector")
        header.PageNumberVector = list(range(1, len(frames) + 1))
    if facts.pixel_size:
        header.PixelSpacing = [format_number_as_ds(float(facts.pixel_size))] * 2
    header.save_as(file, enforce_file_format=True)


def _header(facts: FileHeader) -> Dataset:
    header = Dataset()
    for name in _UNKNOWN:
        setattr(header, name, None)
    kind = "derived" if facts.is_real else "synthetic"
    header.PatientName, header.PatientID = f"{kind.title()}^Onetake", f"{kind}-{facts.subject:032x}"
    header.StudyInstanceUID, header.StudyID = f"2.25.{facts.subject}", kind
    header.SeriesInstanceUID, header.SOPInstanceUID = uid.generate_uid(None), uid.generate_uid(None)
    header.Modality, header.InstanceNumber = "OT", 1
    if facts.is_real:
        header.ImageType, header.ConversionType = ["DERIVED", "SECONDARY"], "WSD"  # by a workstation
    else:  # not the attribute SyntheticData, which is too new for Debian's dciodvfy
        header.ImageType, header.ConversionType = ["DERIVED", "SECONDARY", "SYNTHETIC"], "SYN"
    header.SeriesDescription = header.DerivationDescription = facts.description
    header.Manufacturer, header.SoftwareVersions = "Onetake", version("onetake")
    return header
