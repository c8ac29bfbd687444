"""What npy, npz and HDF5 share: arrays whose axes have no names, and are told by their lengths."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onetake.errors import DataError
from onetake.media.readers.stack import Stack

RATE_NAMES = ("fps", "frame_rate", "framerate")
_SMALLEST_SIDE = 16  # below this, an array among others is a list of coordinates or of labels

_TIME_LAST = "the last axis taken for time"
_CURE = "Saved as (T, H, W, 1), it leaves no doubt."
_IS_TIME_LAST = f"The array is read as (H, W, T), since (T, H, W) would give very narrow frames. {_CURE}"
_MAY_BE_TIME_LAST = f"The array is read as (T, H, W), though its shape also suits (H, W, T). {_CURE}"


def _axes(shape: tuple[int, ...]) -> str | None:
    if len(shape) == 2:
        return "HW"
    if len(shape) == 3:
        if shape[2] in (1, 3):
            return "HWC"
        is_picture = min(shape[:2]) >= _SMALLEST_SIDE and max(shape[:2]) <= 2 * min(shape[:2])
        return "HWT" if is_picture and shape[1] > 3 * shape[2] else "THW"
    if len(shape) == 4:
        if shape[3] in (1, 3, 4):
            return "THWC"
        return "TCHW" if shape[1] in (1, 3) else "CTHW" if shape[0] in (1, 3) else None
    return None


def _no_clip(shape: tuple[int, ...]) -> str:
    return f"an array of shape {shape} is no clip; save (T, H, W), or (T, H, W, C) with C 1 or 3"


def array_stack(shape: tuple[int, ...], load: Callable[[], Any]) -> Stack:
    """`load` gives the array, or anything that can be sliced like it."""
    if not (axes := _axes(shape)):
        raise DataError(_no_clip(shape))
    sides, of_frame = dict(zip(axes, shape, strict=True)), axes.replace("T", "")

    def read(indices: Sequence[int]) -> Iterator[np.ndarray]:
        array = load()
        for index in indices:
            frame = np.asarray(array[tuple(index if axis == "T" else slice(None) for axis in axes)])
            yield np.moveaxis(frame, 0, -1) if of_frame == "CHW" else frame

    stack = Stack(sides.get("T", 1), sides["H"], sides["W"], read)
    if axes == "HWT":
        return replace(stack, decoding_rules=(_TIME_LAST,), doubts=(_IS_TIME_LAST,))
    is_doubtful = axes == "THW" and shape[0] >= _SMALLEST_SIDE and shape[0] == shape[1] != shape[2]
    is_doubtful |= axes == "THW" and shape[2] < min(shape[:2]) / 1.5
    return replace(stack, doubts=(_MAY_BE_TIME_LAST,) * is_doubtful)


def clip_names(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Which of a file's arrays of numbers are clips. Two axes make a picture only if no array has more."""

    def is_clip(shape: tuple[int, ...]) -> bool:
        axes = _axes(shape) or ""
        sides = [side for axis, side in zip(axes, shape, strict=False) if axis in "HW"]
        return bool(sides) and (len(shapes) == 1 or min(sides) >= _SMALLEST_SIDE)

    names = [name for name, shape in shapes.items() if is_clip(shape)]
    if not names:
        raise DataError(_no_clip(max(shapes.values(), key=len)) if shapes else "it holds no array of numbers")
    return [name for name in names if len(shapes[name]) > 2] or names


def named_stack(shapes: Mapping[str, tuple[int, ...]], index: int, load: Callable[[str], Any]) -> Stack:
    """One of the clips among a file's arrays."""
    names = clip_names(shapes)
    stack = array_stack(shapes[names[index]], lambda: load(names[index]))
    if passed_over := [f"{name} {shapes[name]}" for name in sorted(shapes.keys() - names)]:
        listed = ", ".join(passed_over[:5]) + ", ..." * (len(passed_over) > 5)
        doubt = (
            f"These arrays in the file are not read as clips: {listed}. A clip is (T, H, W) or (T, H, W, C)."
        )
        return replace(stack, doubts=(*stack.doubts, doubt))
    return stack
