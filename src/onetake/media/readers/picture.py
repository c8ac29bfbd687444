"""Pictures, through Pillow. An animated PNG or WebP is a clip."""

from collections.abc import Iterator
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

        def upright(frame: int) -> Image.Image:
            image.seek(frame)
            return ImageOps.exif_transpose(image)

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
        yield Stack(
            count,
            height,
            width,
            read=lambda indices: map(_pixels, map(upright, indices)),
            fps=1000 / milliseconds if milliseconds else None,
            stored=lambda indices: map(_stored, map(upright, indices)),
        )


def _stored(image: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
    if image.mode == "P":
        ramp = image.resize((256, 1))  # keeps the palette and its transparency
        ramp.putdata(range(256))
        return np.asarray(image), np.asarray(ramp.convert("RGBA"))[0]
    return np.asarray(image.convert("RGBA")) if image.mode in ("LA", "PA", "RGBA") else _pixels(image), None


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # more than 8 bits
        return np.asarray(image)
    return np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"))
