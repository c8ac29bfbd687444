"""From the controls' values to what the player shows."""

import base64
import logging
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from onetake.errors import OnetakeError
from onetake.media import fit_frames, write_video
from onetake.media.overlay import overlay
from onetake.pipeline import VideoPipeline
from onetake.playground.controls import Control, Order
from onetake.system.hardware import is_out_of_memory

logger = logging.getLogger(__name__)

MAX_NAME_BYTES = 200  # file systems take 255
MAX_WORD = 24


def answer(
    pipe: VideoPipeline, controls: Sequence[Control], values: Sequence[Any], scratch: Path
) -> dict[str, Any]:
    """A clip, or a `problem`. The clip travels whole, so each tab holds its own and the server holds none."""
    try:
        order, remaining = Order(), iter(values)
        for control in controls:
            control.apply(order, *islice(remaining, len(control.inputs)))
        return _clip(pipe, order, scratch)
    except OnetakeError as error:
        return {"problem": str(error)}
    except Exception as error:
        if is_out_of_memory(error):
            return {"problem": "There is not enough memory for that clip. Ask for a shorter one."}
        logger.warning("A clip could not be made: %r", error)
        return {"problem": "The clip could not be made. The terminal that runs the playground says why."}


def _clip(pipe: VideoPipeline, order: Order, scratch: Path) -> dict[str, Any]:
    made = pipe(1, **order.keywords)
    assert made.frames is not None
    frames, source = made.frames[0], order.source
    fps = (source and source.fps) or made.fps
    masks = made.masks[0] if order.overlaid and made.masks is not None else None
    shown = {
        "clip": _encoded(overlay(frames, masks), fps, scratch),
        "name": file_name(order),
        "stated": order.stated,
        "notes": order.notes,
    }
    if source and source.pictures is not None:  # cut and scaled as the model saw it
        real = fit_frames(source.pictures[: len(frames)], frames.shape[1:3], frames.shape[3])
        shown["source"] = _encoded(real, fps, scratch)
    return shown


def file_name(order: Order) -> str:
    """Such as `clip_ef-55_view-A4C_frames-17_seed-0.mp4`. It never holds an upload's name."""

    def safe(text: str) -> str:
        return re.sub(r"[^\w.+-]+", "-", text.replace("<", "under ").replace(">", "over "))[:MAX_WORD]

    parts = [f"{safe(name)}-{safe(value)}" for name, value in order.stated]
    while len("_".join(parts).encode()) > MAX_NAME_BYTES:
        parts.pop(len(parts) // 2)  # the first labels and the seed stay longest
    kind = "edited" if "source" in order.keywords else "completed" if order.source else "clip"
    return "_".join([kind, *parts]) + ".mp4"


def _encoded(frames: np.ndarray, fps: float | None, scratch: Path) -> str:
    with TemporaryDirectory(dir=scratch) as folder:
        write_video(path := Path(folder, "clip.mp4"), frames, fps)
        return base64.b64encode(path.read_bytes()).decode()
