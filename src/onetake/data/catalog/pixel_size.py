"""How large a pixel of the training clips is, where their headers say."""

from collections.abc import Sequence
from statistics import median

from onetake.config.schema import DataSettings
from onetake.data.windows import WindowedClip


def typical_pixel_size(clips: Sequence[WindowedClip], data: DataSettings) -> float | None:
    """The median side in millimetres, after resizing. None unless every training clip's is known."""
    sizes = []
    for clip in clips:
        info = clip.entry.info
        if clip.entry.split == "train":
            if info.pixel_size is None:
                return None
            width, height = data.crop[2:] if data.crop else (info.width, info.height)
            sizes.append(info.pixel_size / max(clip.size[0] / height, clip.size[1] / width))
    return float(f"{median(sizes):.4g}") if sizes else None
