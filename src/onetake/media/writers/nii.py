"""NIfTI-1 with the axes (x, y, 1, t)."""

from io import BytesIO
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from onetake.media.writers import FileHeader

_RGB = np.dtype([(name, np.uint8) for name in "RGB"])


def write(file: BytesIO, frames: np.ndarray, facts: FileHeader) -> None:
    pixels = frames[..., 0] if frames.shape[3] == 1 else unstructured_to_structured(frames, _RGB)
    side = facts.pixel_size or 1.0
    # x and y point left and back, as DICOM's do, so that viewers show the clip upright.
    affine = np.diag([-side, -side, 1, 1])
    image: Any = nibabel.Nifti1Image(pixels.T[:, :, None], affine)
    image.set_qform(affine, "aligned")
    step, unit = 1.0, "unknown"
    if facts.fps:  # readers take a step of exactly 1 for a placeholder
        step, unit = (1000.0, "msec") if facts.fps == 1 else (1 / facts.fps, "sec")
    image.header.set_zooms((side, side, 1, step))
    image.header.set_xyzt_units("mm" if facts.pixel_size else "unknown", unit)
    image.header["descrip"] = facts.description.encode()
    file.write(image.to_bytes())
