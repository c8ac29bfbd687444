"""A clip, where it is stored, and what is known of it before it is read."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onetake.errors import DataError

# Bits of ClipInfo.orientation, applied to a stored frame in this order.
TRANSPOSE, FLIP_ROWS, FLIP_COLUMNS = 1, 2, 4


@dataclass(frozen=True, eq=False)
class Clip:
    frames: np.ndarray  # uint8 (T, H, W, C), C is 1 or 3
    fps: float | None


@dataclass(frozen=True, slots=True)
class Source:
    """One clip: a file, one of the clips in a file, or a folder that holds a file per frame."""

    path: Path
    index: int | None = None  # which one, where the file or folder holds several
    files: tuple[str, ...] = ()  # the names of a folder's frames

    @property
    def paths(self) -> list[Path]:
        return [self.path / name for name in self.files] or [self.path]


@dataclass(frozen=True, slots=True)
class ClipInfo:
    """What a full decode found. The size is upright and undistorted; a variable rate gives its mean."""

    frames: int
    height: int
    width: int
    channels: int
    fps: float | None
    # The rest lets a part of the clip be read without decoding all of it again.
    window: tuple[float, float] | None = None  # the stored values that become 0 and 255
    orientation: int = 0
    start: float | None = None  # the first timestamp; None where timestamps cannot guide a seek
    keyframe_gap: int = 0  # the most frames from one keyframe to the next
    times: bytes = field(default=b"", repr=False)  # float32 seconds per frame, only at a variable rate

    @property
    def duration(self) -> float | None:
        return self.frames / self.fps if self.fps else None


@dataclass(frozen=True, slots=True)
class Skipped:
    path: str  # posix, relative to the folder that was searched
    reason: str


class UnreadableError(DataError):
    """A DataError that keeps the reason apart, for lists that already name the file."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.reason}."
