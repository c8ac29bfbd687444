"""Where text is in a clip's frames."""

import numpy as np
from PIL import Image

from onetake.media.clip import Box
from onetake.media.ocr import legible_characters, text_probability


def find_text(frames: np.ndarray) -> list[Box]:
    """A box (x, y, width, height) around each line of text in one clip, uint8 (T, H, W, C)."""
    from scipy import ndimage

    height, width = frames.shape[1:3]
    scale = 2 if max(height, width) <= 192 else 1
    mean = Image.fromarray(frames.mean(axis=0).astype(np.uint8).repeat(3 // frames.shape[3], axis=2))
    picture = np.asarray(mean.resize((width * scale, height * scale), Image.Resampling.BICUBIC))
    boxes = []
    for rows, columns in ndimage.find_objects(ndimage.label(text_probability(picture) > 0.3)[0]):
        margin = min(rows.stop - rows.start, columns.stop - columns.start) * 3 // 4 + 2
        top, left = max(rows.start - margin, 0), max(columns.start - margin, 0)
        line = picture[top : rows.stop + margin, left : columns.stop + margin]
        if legible_characters(line) >= 2:
            boxes.append((left // scale, top // scale, line.shape[1] // scale, line.shape[0] // scale))
    return boxes
