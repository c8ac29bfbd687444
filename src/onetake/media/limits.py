"""Sizes that are refused before anything is allocated for them."""

import math

from onetake.errors import DataError

MAX_SIDE = 16_384
_ALWAYS_FITS = 64 * 2**20  # below this, asking the system costs more than it protects


def check_side(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise DataError(
            f"a frame of {height}x{width} pixels is over the limit of {MAX_SIDE:,} a side; scale it down"
        )
    if min(height, width) < 1:
        raise DataError(f"a frame of {height}x{width} pixels is empty")


def check_memory(shape: tuple[int, int, int, int]) -> None:
    """Refuse a uint8 (T, H, W, C) array that the free memory cannot hold."""
    needed = math.prod(shape)
    if needed <= _ALWAYS_FITS:
        return
    import psutil

    free = psutil.virtual_memory().available
    if needed > free:
        raise DataError(
            f"{shape[0]:,} frames of {shape[1]}x{shape[2]} need {needed / 2**30:,.1f} GiB of memory and "
            f"{free / 2**30:,.1f} GiB are free; ask for fewer or smaller frames"
        )
