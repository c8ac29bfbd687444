"""`--crop auto`: the part of the frame that holds the scan, without the text and borders around it."""

from dataclasses import replace

import numpy as np

from onetake.media.clip import Box, ClipInfo, Source
from onetake.media.levels import has_colour
from onetake.media.text.sampled_frames import spread_frames

BY_HEADER, BY_PIXELS = "cut to the scan region in the header", "cut to the scan that the pixels show"

_SEARCH_SIDE, _SEARCH_FRAMES = 512, 32
_COLOUR_SIDE, _COLOUR_FRAMES = 128, 256
NOISE = 8  # levels by which a codec may change a flat background
_STROKE = 1 / 100  # of the frame's side: letters and traces are drawn thinner than this
_RIVAL = 0.5  # an area with this share of the largest one's motion is a second view, and is kept


def cut_to_scan(source: Source, info: ClipInfo) -> ClipInfo:
    cut = info.cropped(
        info.region or find_scan(spread_frames(source, info, _SEARCH_SIDE, _SEARCH_FRAMES), info)
    )
    # A coloured logo or trace outside the scan does not make the clip colour.
    colour = info.channels == 3 and any(
        map(has_colour, spread_frames(source, cut, _COLOUR_SIDE, _COLOUR_FRAMES))
    )
    rule = BY_HEADER if info.region else BY_PIXELS
    return replace(cut, channels=3 if colour else 1, decoding_rules=(*info.decoding_rules, rule))


def find_scan(frames: np.ndarray, info: ClipInfo) -> Box:
    """The box around the solid area that differs from the background and holds the most motion."""
    from scipy import ndimage

    grey = frames.max(axis=3).astype(np.int16)
    edge = np.concatenate([grey[0, 0], grey[0, -1], grey[0, :, 0], grey[0, :, -1]])
    moving = np.ptp(grey, axis=0) > NOISE
    shown = moving | (np.abs(grey - np.bincount(edge).argmax()).max(axis=0) > NOISE)
    stroke = max(3, round(_STROKE * max(shown.shape)) | 1)
    areas, count = ndimage.label(ndimage.grey_opening(shown.astype(np.uint8), size=stroke))
    if not count:
        return 0, 0, info.width, info.height
    weights = np.bincount(areas[moving], minlength=count + 1)[1:]
    if not weights.any():  # a still
        weights = np.bincount(areas.ravel())[1:]
    rows, columns = np.nonzero(np.isin(areas, 1 + np.flatnonzero(weights >= _RIVAL * weights.max())))
    across, down = info.width / shown.shape[1], info.height / shown.shape[0]
    x, y = int(columns.min() * across), int(rows.min() * down)
    return x, y, round((columns.max() + 1) * across) - x, round((rows.max() + 1) * down) - y
