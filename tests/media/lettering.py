import numpy as np
from PIL import Image, ImageDraw, ImageFont

from onetake.data.phantom import draw_clip
from onetake.media import fit_frames

NAME = "DOE, JANE 1961"


def scan(seed, side=128, frames=9):
    return fit_frames(draw_clip(np.random.default_rng(seed), 50, frames), (side, side), 1)


def ink(size, at=(4, 3), em=14, text=NAME):
    """Its opacity, (H, W, 1) from 0 to 1."""
    picture = Image.new("L", size[::-1])
    ImageDraw.Draw(picture).text(at, text, 255, ImageFont.load_default(em))
    return np.asarray(picture)[..., None] / 255


def lettered(frames, **how):
    """The frames with white text, and where that is, (H, W)."""
    opacity = ink(frames.shape[1:3], **how)
    return (frames * (1 - opacity) + 255 * opacity).round().astype(np.uint8), opacity[..., 0] > 0
