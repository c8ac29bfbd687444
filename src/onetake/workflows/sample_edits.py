"""Beside the samples of an edit, a video of each one next to the clip that it was made from."""

from pathlib import Path

import numpy as np

from onetake.media import fit_frames, tile, write_video
from onetake.system.ownership import RUN_MARKER

EDITS = "edits"


def has_comparisons(out: Path, numbers: range) -> bool:
    return all(_path(out, number).exists() for number in numbers)


def write_comparisons(
    out: Path, numbers: range, source: np.ndarray, clips: np.ndarray, fps: float | None
) -> None:
    (out / EDITS).mkdir(exist_ok=True)
    (out / EDITS / RUN_MARKER).touch()  # so that they are not taken for clips when the output is DATA
    before = fit_frames(source[: clips.shape[1]], clips.shape[2:4], clips.shape[4])
    for number, clip in zip(numbers, clips, strict=True):
        if not (path := _path(out, number)).exists():
            write_video(path, tile([before, clip], 2), fps)


def _path(out: Path, number: int) -> Path:
    return out / EDITS / f"edit-{number:04}.mp4"
