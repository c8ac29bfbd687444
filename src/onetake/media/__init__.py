"""Files to frames and back, without torch."""

from onetake.media.clip import Clip, ClipInfo, Skipped, Source
from onetake.media.discovery import discover
from onetake.media.fitting import fit_frames
from onetake.media.reading import probe, read_frames, read_video
from onetake.media.text_search import find_text
from onetake.media.tiling import tile
from onetake.media.timeline import frame_count
from onetake.media.writing import WRITE_FORMATS, write_picture, write_video

__all__ = [
    "WRITE_FORMATS",
    "Clip",
    "ClipInfo",
    "Skipped",
    "Source",
    "discover",
    "find_text",
    "fit_frames",
    "frame_count",
    "probe",
    "read_frames",
    "read_video",
    "tile",
    "write_picture",
    "write_video",
]
