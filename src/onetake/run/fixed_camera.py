"""Whether a run's clips show one fixed scene.

Any clips of one kind share a coarse layout, such as a scan's cone. Only a fixed camera makes them share their
fine detail, so that is what is measured.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from onetake.config.schema import DataSettings
from onetake.data.batches import spread_evenly
from onetake.data.catalog import Entry
from onetake.data.frame_cache import FrameCache
from onetake.data.windows import WindowedClip, plan_windows
from onetake.media import read_frames

FEWEST_CLIPS, MEASURED_CLIPS = 8, 16
ENOUGH_SHARED = 0.5
PICTURE_FRAMES, PICTURE_PIXELS = 255, 2**26


def show_one_scene(entries: Sequence[Entry], data: DataSettings) -> bool:
    clips = [clip for clip in plan_windows(entries, data, 8) if clip.entry.split == "train"]
    if len(clips) < FEWEST_CLIPS:
        return data.scene  # too few to tell, so an initial model's choice stands
    if len({clip.size for clip in clips}) > 1:
        return False
    frames = np.stack([_late_frame(clip, data) for clip in spread_evenly(clips, MEASURED_CLIPS)])
    return shared_detail(frames) > ENOUGH_SHARED


def scene_picture(clips: Sequence[WindowedClip], cache: FrameCache) -> Tensor:
    """uint8 (C, H, W): each pixel's median over the training clips, which leaves out what passes by."""
    clips = [clip for clip in clips if clip.entry.split == "train"]
    size = Counter(clip.size for clip in clips).most_common(1)[0][0]
    count = max(FEWEST_CLIPS, min(PICTURE_FRAMES, PICTURE_PIXELS // (size[0] * size[1])))
    chosen = spread_evenly([clip for clip in clips if clip.size == size], count)
    frames = [cache.read(clip, index % clip.frames, 1)[:, 0] for index, clip in enumerate(chosen)]
    return torch.stack(frames).median(0).values


def _late_frame(clip: WindowedClip, data: DataSettings) -> np.ndarray:
    """Not the first, since clips may all open on one title or one pose."""
    wanted = (clip.entry.source, clip.entry.info, [clip.frames - 1])
    return read_frames(*wanted, fps=data.fps, size=clip.size, channels=data.channels, crop=data.crop)[0]


def shared_detail(frames: np.ndarray) -> float:
    """Of the squared steps between neighbouring pixels of (N, H, W, C), the share that all frames have."""
    steps = np.hstack([np.diff(frames.astype(float), axis=axis).reshape(len(frames), -1) for axis in (1, 2)])
    whole = np.square(steps).mean()
    return float(1 - steps.var(0, ddof=1).mean() / whole) if whole else 0.0
