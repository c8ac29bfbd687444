"""Pictures, through Pillow. An animated PNG or WebP is a clip."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from onetake.errors import DataError
from onetake.media.limits import MAX_SIDE, check_side
from onetake.media.readers.stack import Stack, positive

# Pillow goes by content, and would hand a renamed PostScript file to Ghostscript.
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "PPM")
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width


@contextmanager
def open_stack(path: Path, index: int) -> Iterator[Stack]:
    try:
        image = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise DataError(
            f"the picture is over the limit of {MAX_SIDE:,} a side or 178 million pixels; scale it down"
        ) from None
    with image:

        def read(indices: Sequence[int]) -> Iterator[np.ndarray]:
            for frame in indices:
                image.seek(frame)
                yield _pixels(ImageOps.exif_transpose(image))

        # The further pictures in a phone's JPEG are previews and depth maps.
        count = getattr(image, "n_frames", 1) if image.format in ("PNG", "WEBP") else 1
        height, width = image.height, image.width
        check_side(height, width)  # now, since the EXIF look-up may decode
        if image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
            height, width = width, height
        milliseconds = None
        if count > 1:
            image.load()
            milliseconds = positive(image.info.get("duration"))
        yield Stack(count, height, width, read, fps=1000 / milliseconds if milliseconds else None)


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # more than 8 bits
        return np.asarray(image)
    return np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"))
