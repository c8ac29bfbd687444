"""A clip, where it is stored, and what is known of it before it is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

import numpy as np

from onetake.errors import DataError
from onetake.media.readers import module_of_clip

# Bits of ClipInfo.orientation, applied to a stored frame in this order.
TRANSPOSE, FLIP_ROWS, FLIP_COLUMNS = 1, 2, 4

Box = tuple[int, int, int, int]  # x, y, width, height

# Warnings about a clip (`doubts`) that are dropped once an option or a label answers them.
BURNED_IN = (
    "The header says that text is burned into the pixels, and a model can draw it again. "
    "Check on the contact sheet that none is left. --crop auto also cuts off all around the scan."
)
AROUND_SCAN = (
    "The scan fills only a part of the frame, and scanners write names and dates around it. "
    "Cut them off with --crop auto, and check the contact sheet."
)
NO_TIME_UNIT = "The time step has no known unit, so there is no rate. Give one in a column named fps."
REPETITION_TIME = (
    "The time step is the scanner's repetition time, which is far shorter than the time between frames, "
    "so there is no rate. Give one in a column named fps."
)
LONG_STEP = (
    "The header puts many seconds between frames, but ITK writes seconds whatever the unit was. "
    "If they are milliseconds, give the rate in a column named fps."
)
RATE_DOUBTS = (NO_TIME_UNIT, REPETITION_TIME, LONG_STEP)

SEGMENTATION = "it is a DICOM segmentation; in training, --masks '*' pairs it with the clip that it refers to"


class Volume(IntEnum):
    """Whether the frames are slices of a volume, and not moments in time."""

    NO = 0
    MAYBE = 1  # the format calls the axis space, but people store time in it
    LIKELY = 2  # the file also gives the slices a thickness or positions


class MaskLike(IntEnum):
    """How much the pixels resemble a segmentation mask."""

    NO = 0
    FEW_LEVELS = 1
    REGIONS = 2  # flat areas of whole numbers
    CLASSES = 3  # flat areas of small whole numbers on a background of 0


@dataclass(frozen=True, eq=False)
class Clip:
    frames: np.ndarray  # uint8 (T, H, W, C), C is 1 or 3
    fps: float | None


@dataclass(frozen=True)
class Stream:
    """uint8 frames (H, W, C) that are made one at a time, since together they may not fit in memory."""

    shape: tuple[int, int, int, int]  # T, H, W, C
    frames: Callable[[], Iterator[np.ndarray]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.frames()


@dataclass(frozen=True, slots=True)
class Source:
    """One clip: a file, one of the clips in a file, or a folder that holds a file per frame."""

    path: Path
    index: int | None = None  # which one, where the file or folder holds several
    files: tuple[str, ...] = ()  # the names of a folder's frames
    plane: tuple[int, int] | None = None  # if each of those is a volume: the clip and the frame to take of it
    separable: bool = False  # no header ties the files together, so a table may list them as stills
    attached: tuple[str, ...] = ()  # the file beside a header that holds its pixels
    doubt: str = ""  # what was assumed in joining the files

    @property
    def format(self) -> str:
        """The name of its module in `readers`."""
        return module_of_clip(self.files[0] if self.files else self.path.name)

    @property
    def paths(self) -> list[Path]:
        if self.files:
            return [self.path / name for name in self.files]
        return [self.path, *map(self.path.with_name, self.attached)]


@dataclass(frozen=True, slots=True)
class ClipInfo:
    """What a full decode found. The size is upright and undistorted; a variable rate gives its mean."""

    frames: int
    height: int
    width: int
    channels: int
    fps: float | None
    # These let a part of the clip be read without decoding all of it again.
    window: tuple[float, float] | None = None  # the stored values that become 0 and 255
    orientation: int = 0
    start: float | None = None  # the first timestamp; None where timestamps cannot guide a seek
    keyframe_gap: int = 0  # the most frames from one keyframe to the next
    times: bytes = field(default=b"", repr=False)  # float32 seconds per frame, only at a variable rate
    within: Box | None = None  # once cropped: its x and y in the whole frame, and that frame's size
    # Each rule that gives this file other frames or another rate than the first release gave it, in a few
    # words. They are part of the cache's keys, so a new rule must add one.
    decoding_rules: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # sentences for the user: what was assumed, and how to settle it
    region: Box | None = None  # where the header says that the scan is
    blanked: tuple[Box, ...] = ()  # burned-in text, in the whole frame, which is read as black
    volume: Volume = Volume.NO
    mask_like: MaskLike = MaskLike.NO
    pixel_size: float | None = None  # the side of a square pixel, in millimetres

    @property
    def duration(self) -> float | None:
        return self.frames / self.fps if self.fps else None

    def scaled_to(self, side: int, *, enlarge: bool = False) -> tuple[int, int]:
        """(height, width) whose longer side is `side`, or less for a small clip unless `enlarge`."""
        scale = side / max(self.height, self.width, 0 if enlarge else side)
        return max(1, round(self.height * scale)), max(1, round(self.width * scale))

    def cropped(self, box: Box) -> "ClipInfo":
        """The clip as if it held only `box` of its whole frame."""
        x, y, width, height = box
        return replace(self, width=width, height=height, within=(x, y, self.width, self.height))

    def uncropped(self, crop: Box | None = None) -> tuple["ClipInfo", Box]:
        """The clip's whole frame, and the box in it that the clip shows, or that `crop` leaves of that."""
        left, top, across, down = self.within or (0, 0, self.width, self.height)
        x, y, width, height = crop or (0, 0, self.width, self.height)
        return replace(self, width=across, height=down, within=None), (left + x, top + y, width, height)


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
