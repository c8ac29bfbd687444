"""How far the `cpu` preset compresses: as far as the clips' own detail allows.

A small generator learns few numbers best, and draws blotches where it has many. But edges that the latents
cannot hold are lost for good. So we measure what a linear code keeps of each clip's mean over time, in which
the edges stay and the speckle, which the decoder draws anew, averages out.
"""

from collections.abc import Sequence

import numpy as np
from einops import rearrange

from onetake.config.schema import DataSettings
from onetake.data.batches import spread_evenly
from onetake.data.catalog import Entry
from onetake.data.windows import WindowedClip, plan_windows
from onetake.media import read_frames

# (space factor, latent channels), by rising numbers per pixel
CHOICES = ((16, 12), (16, 16), (16, 24), (8, 8), (8, 12), (8, 16), (8, 24), (8, 32))
FEWEST_CELLS = 8  # on a side, for the factor 16
ENOUGH_PSNR = 33.0  # dB
MEASURED_CLIPS, MEASURED_FRAMES, MEASURED_PIXELS = 24, 17, 2**21


def choose_compression(
    entries: Sequence[Entry], data: DataSettings, without_scene: bool = False
) -> tuple[int, int]:
    """The first of `CHOICES` that keeps the training clips' detail, or else the last."""
    fits_16 = data.size >= 16 * FEWEST_CELLS and data.size % 16 == 0
    choices = [(side, channels) for side, channels in CHOICES if side == 8 or fits_16]
    if without_scene:  # the bare scene is most of a picture, and has no error
        choices.remove((8, 8))
    count = min(MEASURED_CLIPS, MEASURED_PIXELS // data.size**2)
    clips = [clip for clip in plan_windows(entries, data, 8) if clip.entry.split == "train"]
    if not (count and clips):
        return choices[0]
    pictures = [_mean_picture(clip, data) for clip in spread_evenly(clips, count)]
    if without_scene and len({each.shape for each in pictures}) == 1:
        pictures = list(pictures - np.median(pictures, axis=0))
    errors = {side: linear_code_errors(pictures, side) for side in dict(choices)}
    most = 255**2 / 10 ** (ENOUGH_PSNR / 10)
    return next(((side, kept) for side, kept in choices if errors[side][kept] <= most), choices[-1])


def _mean_picture(clip: WindowedClip, data: DataSettings) -> np.ndarray:
    wanted = (clip.entry.source, clip.entry.info, list(range(min(clip.frames, MEASURED_FRAMES))))
    return read_frames(*wanted, fps=data.fps, size=clip.size, channels=data.channels, crop=data.crop).mean(0)


def linear_code_errors(pictures: Sequence[np.ndarray], side: int) -> np.ndarray:
    """At k: the mean squared error when each block of these (H, W, C) keeps k principal components."""
    blocks = np.concatenate(
        [rearrange(p, "(h p) (w q) c -> (h w) (p q c)", p=side, q=side) for p in pictures]
    )
    rising = np.linalg.eigvalsh(np.cov(blocks.T, bias=True))
    return rising.cumsum()[::-1] / len(rising)
