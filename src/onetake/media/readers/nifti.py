"""NIfTI: (x, y), (x, y, t), or (x, y, z, t) with a clip per slice."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from onetake.errors import DataError
from onetake.media.readers import Contents
from onetake.media.readers.stack import Stack, positive

_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_MAX_SLICES = 32_767  # NIfTI-1's own limit; a damaged NIfTI-2 header can claim billions


def _load(path: Path) -> Any:
    # Kept open, or a compressed file is inflated from its start for every frame.
    image: Any = nibabel.load(path, mmap=False, keep_file_open=True)
    shape = image.shape
    if len(shape) < 2 or any(side != 1 for side in shape[4:]) or not 0 < _slices(shape) <= _MAX_SLICES:
        raise DataError(f"a volume of shape {shape} is no clip; save (x, y, t) or (x, y, z, t)")
    return image


def _slices(shape: tuple[int, ...]) -> int:
    return int(shape[2]) if len(shape) >= 4 else 1


def peek(path: Path) -> Contents:
    return Contents(clips=_slices(_load(path).shape))


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    image = _load(path)
    shape, steps = image.shape, image.header.get_zooms()

    def read(indices: Sequence[int]) -> Iterator[np.ndarray]:
        for frame in indices:
            position = (index, frame) if len(shape) >= 4 else (frame,)[: len(shape) - 2]
            pixels = image.dataobj[(slice(None), slice(None), *position)].reshape(shape[:2]).T
            yield structured_to_unstructured(pixels) if pixels.dtype.names else pixels

    # Only the fourth axis has a unit of time; the step of a third is in millimetres.
    step = positive(steps[3]) if len(shape) >= 4 else None
    unit = _SECONDS.get(image.header.get_xyzt_units()[1])
    across, down = positive(steps[0]), positive(steps[1])
    yield Stack(
        count=int(shape[min(len(shape), 4) - 1]) if len(shape) > 2 else 1,
        height=int(shape[1]),
        width=int(shape[0]),
        read=read,
        fps=1 / (step * unit) if step and unit else None,
        pixel_aspect=across / down if across and down else 1.0,
    )
