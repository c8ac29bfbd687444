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


class Contents(NamedTuple):
    """What a file's header says about how it divides into clips."""

    clips: int = 1
    series: str = ""  # shared by one-frame files that belong together; NUMBERED if their names decide
    place: str = ""  # shared by the files of a series that show one slice


NUMBERED = "numbered"
FORMATS = [
    Format(
        "container", "mp4 m4v mov mkv webm avi mpeg mpg m2v vob ts mts m2ts gif wmv flv ogv 3gp mxf y4m h264"
    ),
    Format("dicom", "dcm dicom ima", peeks=True),
    Format("nifti", "nii nii.gz", peeks=True),
    Format("tiff", "tif tiff", peeks=True),
    Format("picture", "png jpg jpeg bmp webp pgm ppm"),
    Format("npy", "npy"),
]


def format_by_name(name: str) -> Format | None:
    endings = {".".join(name.lower().split(".")[1:][-count:]) for count in (1, 2)}
    return next((entry for entry in FORMATS if endings.intersection(entry.suffixes.split())), None)


def reader_for(path: Path) -> ModuleType:
    with path.open("rb") as file:
        head = file.read(132)
    if not head:
        raise DataError("the file is empty")
    # Scanners name their files IM0001 or 1.2.840..., so DICOM is known by its mark.
    entry = format_by_name(path.name) or (format_by_name(".dcm") if head[128:] == b"DICM" else None)
    if entry is None:
        raise DataError("not a video, DICOM, NIfTI, TIFF, picture or npy file")
    return import_module(f"{__name__}.{entry.module}")
