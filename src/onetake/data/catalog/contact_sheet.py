"""One picture with a frame of many clips, as training reads them."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from onetake.data.batches import spread_evenly
from onetake.data.catalog.building import Entry
from onetake.media import read_frames, tile, write_picture
from onetake.system.terminal import printable

_CLIPS, _SIDE, _LINE = 64, 160, 14


def write_contact_sheet(path: Path, entries: Sequence[Entry]) -> None:
    """Whole middle frames, so that text at the borders shows. Blanked clips come first, with outlines."""
    blanked = [entry for entry in entries if entry.info.blanked]
    others = [entry for entry in entries if not entry.info.blanked]
    chosen = spread_evenly(blanked, max(_CLIPS // 2, _CLIPS - len(others)))
    chosen += spread_evenly(others, _CLIPS - len(chosen))
    pictures = [captioned(_picture(entry), entry.name)[None] for entry in chosen]
    write_picture(path, tile(pictures, math.ceil(math.sqrt(len(chosen))))[0])


def captioned(picture: np.ndarray, text: str) -> np.ndarray:
    """uint8 (H, W, C) with a line of text below it. A long text loses its start."""
    strip = Image.new("L", (picture.shape[1], _LINE))
    draw, text = ImageDraw.Draw(strip), " ".join(printable(text).split())
    draw.text((min(2, strip.width - draw.textlength(text)), 1), text, fill=255)
    return np.concatenate([picture, np.asarray(strip)[..., None].repeat(picture.shape[2], 2)])


def _picture(entry: Entry) -> np.ndarray:
    info = entry.info
    scale = _SIDE / max(info.height, info.width)
    size = info.scaled_to(_SIDE, enlarge=True)
    channels = 3 if info.blanked else info.channels
    frames = read_frames(entry.source, info, [info.frames // 2], fps=None, size=size, channels=channels)
    if not info.blanked:
        return frames[0]
    picture, (left, top, _, _) = Image.fromarray(frames[0]), info.uncropped()[1]
    for x, y, width, height in info.blanked:
        corners = np.array([x - left, y - top, x - left + width - 1, y - top + height - 1]) * scale
        ImageDraw.Draw(picture).rectangle(corners.tolist(), outline="red")
    return np.asarray(picture)
