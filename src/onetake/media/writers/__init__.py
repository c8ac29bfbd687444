"""The formats of medicine and microscopy: a module each, named after its suffix and imported when needed.

Each has `write(path, frames, facts)` for uint8 (T, H, W, C), and loses nothing.
"""

from typing import NamedTuple

SUFFIXES = ("nii", "dcm", "tif")


class Facts(NamedTuple):
    """What a header may state. What is None is left out, and not made up."""

    fps: float | None
    pixel_size: float | None  # in millimetres
    subject: int  # 128 random bits that a clip shares with its mask
