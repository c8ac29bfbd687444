"""Files to frames and back, without torch."""

from onetake.media.clip import Clip, ClipInfo, Skipped, Source
from onetake.media.finding.discovery import discover
from onetake.media.fitting import fit_frames
from onetake.media.reading import probe, read_frames, read_video
from onetake.media.text.search import find_text
from onetake.media.tiling import tile
from onetake.media.timeline import frame_count
from onetake.media.writing import WRITE_FORMATS, write_picture, write_video
