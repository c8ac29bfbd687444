"""One module per file format, imported when the first such file is met.

A format whose frames can be fetched by number needs only `open_stack(path, index)`, a context manager
that yields a `Stack`, and a line in `FORMATS`. If a file may hold several clips, or one frame of a clip,
the module also has `peek(path) -> Contents`.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from onetake.errors import DataError


class Format(NamedTuple):
    module: str
    suffixes: str
    peeks: bool = False


class Plane(NamedTuple):
    """Where a DICOM picture lies in its series. The texts are digests, which only tell equal from unequal."""

    place: str = ""  # the slice; empty if the header states none
    kind: str = ""  # magnitude or phase, the echo, and so on
    trigger: float | None = None  # milliseconds after the heart's R wave
    phase: float | None = None  # the number of its time point
    number: float | None = None  # its place in the order of storing


class Contents(NamedTuple):
    """What a file's header says about how it divides into clips."""

    clips: int = 1
    series: str = ""  # shared by one-frame files that may belong together; NUMBERED if their names decide
    depth: int = 0  # the frames of each clip, unless the file says that they are time
    attached: tuple[str, ...] = ()  # the file beside it that holds its pixels
    # DICOM only:
    plane: Plane | None = None
    burst: str = ""  # for a device that takes stills: shared by the pictures of the same few seconds
    series_number: str = ""  # outlives an anonymiser that gives each file a new series
    loop_of: str = ""  # the series of a file with several frames


NUMBERED = "numbered"
FORMATS = [
    Format(
        "container", "mp4 m4v mov mkv webm avi mpeg mpg m2v vob ts mts m2ts gif wmv flv ogv 3gp mxf y4m h264"
    ),
    Format("dicom", "dcm dicom ima", peeks=True),
    Format("nifti", "nii nii.gz", peeks=True),
    Format("metaimage", "mhd mha", peeks=True),
    Format("nrrd", "nrrd nhdr", peeks=True),
    Format("tiff", "tif tiff", peeks=True),
    Format("picture", "png jpg jpeg bmp webp pgm ppm"),
    Format("npy", "npy"),
    Format("npz", "npz", peeks=True),
    Format("hdf5", "h5 hdf5", peeks=True),
]


def format_by_name(name: str) -> Format | None:
    endings = {".".join(name.lower().split(".")[1:][-count:]) for count in (1, 2)}
    return next((entry for entry in FORMATS if endings.intersection(entry.suffixes.split())), None)


def module_of_clip(name: str) -> str:
    """The format of a file that is known to hold a clip. Only DICOM goes without a suffix."""
    known = format_by_name(name)
    return known.module if known else "dicom"


def reader_for(path: Path) -> ModuleType:
    with path.open("rb") as file:
        head = file.read(132)
    if not head:
        raise DataError("the file is empty")
    # Scanners name their files IM0001 or 1.2.840..., so DICOM is known by its mark.
    if format_by_name(path.name) is None and head[128:] != b"DICM":
        raise DataError("not a video, DICOM, NIfTI, MetaImage, NRRD, TIFF, picture, NumPy or HDF5 file")
    return import_module(f"{__name__}.{module_of_clip(path.name)}")
