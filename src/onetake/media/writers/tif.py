"""A TIFF stack over time, as ImageJ and Fiji describe one."""

from io import BytesIO
from typing import Any

import numpy as np
import tifffile

from onetake.media.writers import FileHeader


def write(file: BytesIO, frames: np.ndarray, facts: FileHeader) -> None:
    is_grey = frames.shape[3] == 1
    described: dict[str, Any] = {"axes": "TYX" if is_grey else "TYXS", "Info": facts.description}
    if facts.fps:
        described |= {"finterval": 1 / facts.fps, "fps": facts.fps}
    if facts.pixel_size:
        described["unit"] = "mm"
    tifffile.imwrite(
        file,
        frames[..., 0] if is_grey else frames,
        imagej=True,
        photometric="minisblack" if is_grey else "rgb",
        resolution=(1 / facts.pixel_size, 1 / facts.pixel_size) if facts.pixel_size else None,
        metadata=described,
    )
