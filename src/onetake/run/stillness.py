"""Whether little of a run's clips moves, as when a small heart beats in a still chest."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from onetake.config.schema import DataSettings
from onetake.data.batches import spread_evenly
from onetake.data.catalog import Entry
from onetake.data.windows import WindowedClip, plan_windows
from onetake.media import read_frames

MEASURED_CLIPS, MEASURED_FRAMES = 15, 17
LITTLE = 0.035  # cardiac MRI has 0.02, and two sets of lung ultrasound have 0.06 and 0.18


def hardly_move(entries: Sequence[Entry], data: DataSettings) -> bool:
    planned = plan_windows(entries, data, 8)
    clips = [clip for clip in planned if clip.entry.split == "train" and clip.frames > 1]
    shares = [moving_share(_frames(clip, data)) for clip in spread_evenly(clips, MEASURED_CLIPS)]
    return bool(shares) and median(shares) < LITTLE


def _frames(clip: WindowedClip, data: DataSettings) -> np.ndarray:
    wanted = (clip.entry.source, clip.entry.info, list(range(min(clip.frames, MEASURED_FRAMES))))
    return read_frames(*wanted, fps=data.fps, size=clip.size, channels=data.channels, crop=data.crop)


def moving_share(frames: np.ndarray) -> float:
    """Of the squared steps between neighbouring pixels of (T, H, W, C), the share that changes over time."""
    steps = np.diff(frames.astype(float), axis=2)
    whole = np.square(steps).mean()
    return float(steps.var(0).mean() / whole) if whole else 0.0
