"""MetaImage, through SimpleITK: an .mha file, or an .mhd header beside its pixels."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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

_HEADER_BYTES = 2**16
_DATA_FILE = re.compile(rb"^\s*ElementDataFile\s*[=:][ \t]*(.*?)[ \t\r]*$", re.MULTILINE)


def _attached(path: Path) -> tuple[str, ...]:
    """SimpleITK would open the file that the header names without telling which it is."""
    with path.open("rb") as file:
        named = _DATA_FILE.search(file.read(_HEADER_BYTES))
    if not named:
        raise DataError("its header is cut off, or it is no MetaImage file")
    name = named[1].decode(errors="surrogateescape")
    return () if name.upper() == "LOCAL" else attached_file(path, name)


def _open(path: Path) -> tuple[Any, Grid, tuple[str, ...]]:
    attached = _attached(path)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    with _without_internals():
        reader.ReadImageInformation()
    axes = reader.GetDimension()
    directions = np.eye(3, 2)
    directions[: min(axes, 3)] = np.reshape(reader.GetDirection(), (axes, axes))[:3, :2]
    return reader, Grid(reader.GetSize(), reader.GetSpacing(), directions), attached


@contextmanager
def _without_internals() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # its text is a place in ITK's source
        raise DataError("the MetaImage file is cut off or damaged") from error


def peek(path: Path) -> Contents:
    _, grid, attached = _open(path)
    return grid.contents(attached)


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    reader, grid, _ = _open(path)

    def load() -> np.ndarray:
        with _without_internals():
            pixels = SimpleITK.GetArrayFromImage(reader.Execute())  # (..., y, x), and then any channels
        axes = range(len(grid.shape))
        return np.moveaxis(pixels, axes, axes[::-1])

    yield loaded_stack(grid, index, load)
