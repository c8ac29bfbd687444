"""MetaImage, through SimpleITK: an .mha file, or an .mhd header beside its pixels."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from onetake.errors import ConfigError, DataError
from onetake.media.readers import Contents
from onetake.media.readers.stack import Stack
from onetake.media.readers.volumes import Grid, attached_file, loaded_stack
from onetake.system.extras import require

try:
    require("metaimage")
except ConfigError as error:
    raise DataError(f"MetaImage needs an extra. {error}") from None

import SimpleITK

_HEADER_BYTES = 2**26  # a tracked sequence has several lines for each frame
_DATA_FILE = re.compile(rb"^\s*ElementDataFile\s*[=:][ \t]*(.*?)[ \t\r]*$", re.MULTILINE)
_TIMESTAMP = re.compile(r"Seq_Frame[0-9]+_Timestamp")


def _attached(path: Path) -> tuple[str, ...]:
    """SimpleITK would open the file that the header names without telling which it is."""
    with path.open("rb") as file:
        lines = iter(lambda: file.readline(max(0, _HEADER_BYTES - file.tell())), b"")
        named = next(filter(None, map(_DATA_FILE.match, lines)), None)
    if not named:
        raise DataError("its header is cut off, or it is no MetaImage file")
    name = named[1].decode(errors="surrogateescape")
    return () if name.upper() == "LOCAL" else attached_file(path, name)


def open_volume(path: Path) -> tuple[Grid, Callable[[], np.ndarray]]:
    attached = _attached(path)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    with _without_internals():
        reader.ReadImageInformation()
    axes = reader.GetDimension()
    affine, space = np.eye(3, 4), min(axes, 3)
    affine[:space, :space] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:3, :3]
    affine[:space, 3] = reader.GetOrigin()[:3]
    stamps = [key for key in reader.GetMetaDataKeys() if _TIMESTAMP.fullmatch(key)]
    times = [float(reader.GetMetaData(key)) for key in sorted(stamps, key=lambda key: (len(key), key))]
    shape, steps = reader.GetSize(), reader.GetSpacing()

    def load() -> np.ndarray:
        with _without_internals():
            pixels = SimpleITK.GetArrayFromImage(reader.Execute())  # (..., y, x), and then any channels
        return np.moveaxis(pixels, range(axes), range(axes)[::-1])

    return Grid(shape, steps, affine, third_is_time=bool(times), times=times, attached=attached), load


@contextmanager
def _without_internals() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # its text is a place in ITK's source
        raise DataError("the MetaImage file is cut off or damaged") from error


def peek(path: Path) -> Contents:
    return open_volume(path)[0].contents()


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    yield loaded_stack(index, *open_volume(path))
