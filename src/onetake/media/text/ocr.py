"""PP-OCRv6's text detector and recogniser, from the weights in RapidOCR's wheel.

RapidOCR's own classes are not used: they import OpenCV, whose copy of FFmpeg clashes with PyAV's on macOS.
"""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

from onetake.system.extras import quiet_onnxruntime

_STRIDE = 32  # the detector takes sides that are multiples of this
_LINE_HEIGHT = 48  # the recogniser's
_LONGEST_LINE = 192  # about eight letters, which is enough to tell


def text_probability(picture: np.ndarray) -> np.ndarray:
    """For each pixel of uint8 (H, W, 3), how likely it lies on the core of a line of text."""
    height, width = picture.shape[:2]
    padded = np.pad(picture, ((0, -height % _STRIDE), (0, -width % _STRIDE), (0, 0)), mode="edge")
    return _run("det", padded)[0, :height, :width]


def legible_characters(line: np.ndarray) -> int:
    """How many letters and digits are read with confidence at the start of a line, uint8 (H, W, 3)."""
    width = max(round(_LINE_HEIGHT * line.shape[1] / line.shape[0]), _LINE_HEIGHT // 2)
    scaled = np.asarray(Image.fromarray(line).resize((width, _LINE_HEIGHT), Image.Resampling.BICUBIC))
    steps = _run("rec", scaled[:, :_LONGEST_LINE])  # (steps, classes), to be decoded by CTC
    best = steps.argmax(axis=1)
    read = best[(np.diff(best, prepend=0) != 0) & (steps.max(axis=1) > 0.8)]
    return int(_is_alphanumeric()[read].sum())


@cache
def _is_alphanumeric() -> np.ndarray:
    characters = _session("rec").get_modelmeta().custom_metadata_map["character"].splitlines()
    return np.array([each.isalnum() for each in ("", *characters, " ")])  # CTC's blank comes first


def _run(network: str, picture: np.ndarray) -> np.ndarray:
    bgr = picture[None, :, :, ::-1].transpose(0, 3, 1, 2)
    return _session(network).run(None, {"x": bgr.astype(np.float32) / 127.5 - 1})[0][0]


@cache
def _session(network: str) -> Any:
    onnxruntime = quiet_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # callers search many clips at once
    options.enable_cpu_mem_arena = False  # or the largest picture's memory is held through training
    weights = files("rapidocr") / "models" / f"PP-OCRv6_{network}_small.onnx"
    return onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
