"""Several clips side by side in one."""

from collections.abc import Sequence

import numpy as np

from onetake.errors import ConfigError
from onetake.media.fitting import check_frames
from onetake.media.limits import check_memory

_GAP = 2
_BACKGROUND = 32  # apart from the black around a scan


def tile(clips: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """A grid of uint8 (T, H, W, C) clips, row by row. Smaller ones are centred and shorter ones loop."""
    if len(clips) == 0 or columns < 1:
        raise ConfigError("A grid needs at least one clip and one column.")
    for clip in clips:
        check_frames(clip)
    count, height, width, channels = (max(clip.shape[axis] for clip in clips) for axis in range(4))
    columns = min(columns, len(clips))
    rows = -(-len(clips) // columns)
    shape = (count, rows * (height + _GAP) - _GAP, columns * (width + _GAP) - _GAP, channels)
    check_memory(shape)
    grid = np.full(shape, _BACKGROUND, np.uint8)
    for position, clip in enumerate(clips):
        row, column = divmod(position, columns)
        top = row * (height + _GAP) + (height - clip.shape[1]) // 2
        left = column * (width + _GAP) + (width - clip.shape[2]) // 2
        grid[:, top : top + clip.shape[1], left : left + clip.shape[2]] = clip[np.arange(count) % len(clip)]
    return grid
