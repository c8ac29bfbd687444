"""HDR video to ordinary levels, with the curves of ITU-R BT.2100 and the reference white of BT.2408.

swscale can do this too, but spends seconds on a table for every clip that it opens.
"""

from functools import cache

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

_PQ, _HLG = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
_PQ_WHITE, _HLG_WHITE = 0.58, 0.75  # the signals of reference white
_KNEE = 0.8  # of white's light. What is brighter is pressed into the rest, and not cut off
_BT2020_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def is_hdr(frame: VideoFrame) -> bool:
    return frame.color_trc in (_PQ, _HLG)


def tone_mapped(frame: VideoFrame, scaler: VideoReformatter) -> np.ndarray:
    """uint8 (H, W, 3) in sRGB."""
    signal = scaler.reformat(frame, format="rgb48le", dst_color_range=ColorRange.JPEG, threads=1).to_ndarray()
    light = _light_by_signal(frame.color_trc)[signal.astype(np.uint16, copy=False)]
    if frame.color_primaries != ColorPrimaries.BT709:
        light = np.maximum(light @ _BT2020_TO_709.T, 0)
    # All channels by one factor, which keeps the hue.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    light *= ((_KNEE + (1 - _KNEE) * np.tanh((peak - _KNEE) / (1 - _KNEE))) / peak)[..., None]
    return _srgb_by_light()[(light.clip(max=1) * 65535).astype(np.uint16)]


@cache
def _light_by_signal(curve: int) -> np.ndarray:
    """For each 16-bit signal, its light as a multiple of reference white's."""
    signal = np.append(np.linspace(0, 1, 2**16), _PQ_WHITE if curve == _PQ else _HLG_WHITE)
    if curve == _PQ:
        power = signal ** (1 / 78.84375)
        light = (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    else:
        light = np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
    return (light[:-1] / light[-1]).astype(np.float32)


@cache
def _srgb_by_light() -> np.ndarray:
    light = np.linspace(0, 1, 2**16)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * encoded).round().astype(np.uint8)
