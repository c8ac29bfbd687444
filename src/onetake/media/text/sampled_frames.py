"""A few frames spread over a clip, to judge the whole by."""

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter

from onetake.media.clip import ClipInfo, Source
from onetake.media.fitting import Fitter
from onetake.media.readers.container import with_decoding_rules
from onetake.media.reading import read_frames

_HELD, _LARGEST_HELD = 32, 1920 * 1088  # frames, and the pixels of each


class HeldFrames:
    """Keeps some of the frames that `probe` decodes, since decoding a video again would take as long."""

    def __init__(self) -> None:
        self.frames: list[VideoFrame] = []
        self._seen, self._step = 0, 1

    def __call__(self, frame: VideoFrame) -> None:
        if self._seen % self._step == 0 and frame.width * frame.height <= _LARGEST_HELD:
            self.frames.append(frame)
        if len(self.frames) > _HELD:
            self.frames, self._step = self.frames[::2], 2 * self._step
        self._seen += 1


def spread_frames(
    source: Source, info: ClipInfo, side: int, count: int, held: HeldFrames | None = None
) -> np.ndarray:
    """Up to `count` frames, uint8 (T, H, W, C), whose longer side is at most `side`."""
    size, decoded = info.scaled_to(side), held.frames if held else []
    total = len(decoded) or info.frames
    indices = np.linspace(0, total - 1, min(count, total)).round().astype(int).tolist()
    if not decoded:
        return read_frames(source, info, indices, fps=None, size=size, channels=info.channels)
    fit, scaler = Fitter(info, size, info.channels), VideoReformatter()
    return np.stack([fit(with_decoding_rules(decoded[index], info, scaler)) for index in indices])
