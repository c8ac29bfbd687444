"""Clips and labels that Python code holds. They become files, so that one set of rules reads all."""

import hashlib
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from onetake.data.labels.tables import write_table
from onetake.errors import DataError
from onetake.system.storage import atomic_folder

FILE_COLUMN = "array file"
_TAKEN = "Give a folder, uint8 clips (N, T, H, W, C) with 1 or 3 channels, or a list of (T, H, W, C) clips"


def is_path(value: object) -> bool:
    return isinstance(value, str | PathLike)


def as_clips(videos: Any) -> list[np.ndarray]:
    """Each as uint8 (T, H, W, C). Grey ones may lack the last axis."""
    if not isinstance(videos, Iterable) or is_path(videos):
        raise DataError(f"{_TAKEN}, not a {type(videos).__name__}.")
    clips = []
    for number, clip in enumerate(map(np.asarray, videos)):
        is_grey = clip.ndim == 3 and clip.shape[2] > 4  # or it is one frame of a single clip
        if clip.dtype != np.uint8 or not clip.size or not (is_grey or clip.shape[3:] in ((1,), (3,))):
            raise DataError(f"{_TAKEN}. Item {number} is {clip.dtype} {clip.shape}.")
        clips.append(clip[..., None] if is_grey else clip)
    if not clips:
        raise DataError(f"{_TAKEN}. There are none.")
    return clips


def is_table(labels: object) -> bool:
    return hasattr(labels, "keys")  # a mapping of columns, or a DataFrame


def as_rows(labels: Any, clips: list[np.ndarray] | None) -> list[dict[str, Any]]:
    """Row i labels clip i. For files there are no `clips`, and a column must name them."""
    columns = {} if clips is None else {FILE_COLUMN: [_name(number) for number in range(len(clips))]}
    for name in labels:
        values = labels[name]
        if is_path(values) or np.ndim(values) != 1:
            raise DataError(f"The label '{name}' must be a list with one value for each clip.")
        # tolist turns the scalars of numpy and torch into Python's.
        cells = values.tolist() if hasattr(values, "tolist") else [np.asarray(each).item() for each in values]
        columns[str(name)] = ["" if str(cell) in ("None", "nan", "<NA>", "NaT") else cell for cell in cells]
        if len(cells) != (wanted := len(next(iter(columns.values())))):
            raise DataError(
                f"The label '{name}' has {len(cells):,} values for {wanted:,} clips. Give one each."
            )
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def write_arrays(folder: Path, clips: list[np.ndarray]) -> Path:
    """Into a folder that is named by their content, so that other clips never replace them."""
    content = hashlib.sha256(repr([clip.shape for clip in clips]).encode())
    for clip in clips:
        content.update(clip.tobytes())
    if not (path := folder / f"clips-{content.hexdigest()[:12]}").exists():
        with atomic_folder(path) as partial:
            for number, clip in enumerate(clips):
                np.save(partial / _name(number), clip)
    return path


def write_rows(folder: Path, rows: list[dict[str, Any]]) -> Path:
    write_table(path := folder / f"labels-{hashlib.sha256(ascii(rows).encode()).hexdigest()[:12]}.csv", rows)
    return path


def _name(number: int) -> str:
    return f"{number:06}.npy"
