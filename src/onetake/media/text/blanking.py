"""What to black out of a clip so that no burned-in text is left: from its pixels and from its header."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onetake.media.clip import AROUND_SCAN, BURNED_IN, Box, ClipInfo, Source
from onetake.media.failures import reading
from onetake.media.text.sampled_frames import HeldFrames, spread_frames
from onetake.media.text.scan_region import NOISE, find_scan
from onetake.media.text.search import SEARCHED_FRAMES, find_text

BLANKED = "burned-in text is blanked"
_LARGEST_SIDE = 1920  # larger frames are searched at this size


def text_in(source: Source, info: ClipInfo, held: HeldFrames | None = None) -> tuple[Box, ...]:
    """Boxes in the whole upright frame. `info` is that of the clip without a crop."""
    frames = spread_frames(source, info, _LARGEST_SIDE, SEARCHED_FRAMES, held)
    scale = info.width / frames.shape[2]
    boxes = [_scaled(box, scale, scale) for box in find_text(frames)]
    is_declared = BURNED_IN in info.doubts
    if info.region and (boxes or is_declared or AROUND_SCAN in info.doubts):
        kept = _ultrasound_regions(source, info)
    elif is_declared and not boxes:  # it is there, though not found
        kept = find_scan(frames, info)
    else:
        return tuple(boxes)
    # The margins cover a line that lies outside, and its own box would reach into the scan.
    boxes = [box for box in boxes if _overlap(box, kept, inset=min(box[2:]) // 3)]
    for margin in _around(kept, info):
        x, y, width, height = _scaled(margin, 1 / scale, 1 / scale)
        pixels = frames[:, y : y + height, x : x + width]
        if pixels.size and np.ptp(pixels, axis=(0, 1, 2)).max() > NOISE:
            boxes.append(margin)
    return tuple(boxes)


def blanked(info: ClipInfo, boxes: Sequence[Box], crop: Box | None = None) -> ClipInfo:
    """The clip with `boxes` black. Those that a crop cuts off anyway do not count."""
    _, view = info.uncropped(crop)
    shown = tuple(box for box in boxes if _overlap(box, view))
    doubts = tuple(doubt for doubt in info.doubts if doubt != AROUND_SCAN)
    return replace(
        info, blanked=shown, decoding_rules=info.decoding_rules + (BLANKED,) * bool(shown), doubts=doubts
    )


def _ultrasound_regions(source: Source, info: ClipInfo) -> Box:
    """The box around all of them, since a Doppler spectrum or an M-mode strip is data too."""
    from onetake.media.readers.dicom_headers import read_header, region_corners

    with reading(source.path):
        header = read_header(source.paths[0])
    x, y, right, bottom = region_corners(header, scans_only=False) or (0, 0, 0, 0)
    return _scaled((x, y, right + 1 - x, bottom + 1 - y), info.width / header.Columns, 1)


def _overlap(box: Box, other: Box, inset: int = 0) -> bool:
    return all(inset - box[2 + axis] < box[axis] - other[axis] < other[2 + axis] - inset for axis in (0, 1))


def _around(box: Box, info: ClipInfo) -> list[Box]:
    x, y, width, height = box
    right, bottom = x + width, y + height
    sides = [(0, y, x, height), (right, y, info.width - right, height)]
    margins = [(0, 0, info.width, y), (0, bottom, info.width, info.height - bottom), *sides]
    return [margin for margin in margins if min(margin[2:]) > 0]


def _scaled(box: Box, across: float, down: float) -> Box:
    x, y, width, height = box
    left, top = int(x * across), int(y * down)
    return left, top, math.ceil((x + width) * across) - left, math.ceil((y + height) * down) - top
