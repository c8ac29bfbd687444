"""Turn a stored frame upright, crop it, and resize it to cover a size without distortion."""

from collections.abc import Iterable

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from onetake.errors import ConfigError, DataError
from onetake.media.clip import FLIP_COLUMNS, FLIP_ROWS, TRANSPOSE, Box, ClipInfo
from onetake.media.levels import to_8_bits
from onetake.media.limits import check_memory, check_side

# swscale widens the kernel when it shrinks, so this antialiases. Without the two flags, it halves the
# output's colour resolution and is off by several levels.
_INTERPOLATION = int(Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND)
# Scaling a whole frame and cutting afterwards is the fast way, until this many times too much is scaled.
_MAX_OVERHANG = 4
_TO_FULL_RANGE = bytes(min(255, max(0, round((level - 16) * 255 / 219))) for level in range(256))


class Fitter:
    """Fits the frames of one clip. It keeps swscale's tables, so it serves one thread."""

    def __init__(self, info: ClipInfo, size: tuple[int, int], channels: int, crop: Box | None = None) -> None:
        if channels not in (1, 3):
            raise ConfigError(f"A clip has 1 or 3 channels, not {channels}.")
        check_side(*size)
        info, crop = info.uncropped(crop)
        self._info, self._channels = info, channels
        self._format = "rgb24" if min(channels, info.channels) == 3 else "gray"
        # Every matrix gives the same grey, and from any but this one swscale makes a slow detour by RGB.
        self._matrix = Colorspace.ITU601 if info.channels == 1 else None
        self._converter, self._scaler = VideoReformatter(), VideoReformatter()

        box = _trim_overhang(_checked_crop(crop, info), size)
        self._box = None if box == (0, 0, info.width, info.height) else box
        scale = max(size[0] / box[3], size[1] / box[2])
        self._cover = max(size[0], round(box[3] * scale)), max(size[1], round(box[2] * scale))
        top, left = (self._cover[0] - size[0]) // 2, (self._cover[1] - size[1]) // 2
        self._centre = np.s_[top : top + size[0], left : left + size[1]]

    def __call__(self, frame: VideoFrame | np.ndarray) -> np.ndarray:
        """uint8 (H, W, C) from a decoded frame or a stored (h, w, c) array."""
        pixels = self._fitted(frame)
        # Several times faster than broadcasting along so short an axis.
        return pixels if pixels.shape[2] == self._channels else np.concatenate([pixels] * 3, axis=2)

    def _fitted(self, frame: VideoFrame | np.ndarray) -> np.ndarray:
        if isinstance(frame, VideoFrame):
            if self._box is None and not self._info.blanked:  # one pass both converts and scales
                height, width = self._cover[::-1] if self._info.orientation & TRANSPOSE else self._cover
                return self._upright(self._reformat(self._scaler, frame, height, width))[self._centre]
            frame = self._reformat(self._converter, frame, frame.height, frame.width)
        if self._info.blanked:
            pixels = self._cropped(self._blanked(to_8_bits(self._upright(frame), self._info.window).copy()))
        else:
            pixels = to_8_bits(self._cropped(self._upright(frame)), self._info.window)
        stored_format = "gray" if pixels.shape[2] == 1 else "rgb24"
        if pixels.shape[:2] != self._cover or stored_format != self._format:
            pixels = self._reformat(self._scaler, as_video_frame(pixels), *self._cover)
        return pixels[self._centre]

    def _reformat(self, scaler: VideoReformatter, frame: VideoFrame, height: int, width: int) -> np.ndarray:
        unscaled = (frame.height, frame.width) == (height, width)
        if unscaled and self._info.channels == 1 and frame.format.name == "yuv420p":
            return _luma(frame)
        # Callers decode many clips at once, so threads within a frame would only contend.
        scaled = scaler.reformat(
            frame,
            width,
            height,
            self._format,
            src_colorspace=self._matrix,
            interpolation=_INTERPOLATION,
            dst_color_range=ColorRange.JPEG,
            threads=1,
        )
        pixels = scaled.to_ndarray()
        return pixels if pixels.ndim == 3 else pixels[..., None]

    def _upright(self, pixels: np.ndarray) -> np.ndarray:
        orientation = self._info.orientation
        if orientation & TRANSPOSE:
            pixels = pixels.swapaxes(0, 1)
        if orientation & FLIP_ROWS:
            pixels = pixels[::-1]
        return pixels[:, ::-1] if orientation & FLIP_COLUMNS else pixels

    def _cropped(self, pixels: np.ndarray) -> np.ndarray:
        return pixels if self._box is None else self._part(pixels, self._box)

    def _blanked(self, pixels: np.ndarray) -> np.ndarray:
        """Before any scaling, which would spread a letter beyond its box."""
        for box in self._info.blanked:
            self._part(pixels, box)[:] = 0
        return pixels

    def _part(self, pixels: np.ndarray, box: Box) -> np.ndarray:
        x, y, width, height = box
        rows = _stored_span(y, height, pixels.shape[0] / self._info.height)
        return pixels[rows, _stored_span(x, width, pixels.shape[1] / self._info.width)]


def _luma(frame: VideoFrame) -> np.ndarray:
    """(H, W, 1) at full range. A table look-up is faster than swscale where nothing is scaled."""
    plane = bytes(frame.planes[0])
    if frame.color_range != ColorRange.JPEG:
        plane = plane.translate(_TO_FULL_RANGE)
    return np.frombuffer(plane, np.uint8).reshape(frame.height, -1, 1)[:, : frame.width]


def _stored_span(start: int, length: int, scale: float) -> slice:
    """A span of square pixels in stored ones, of which there are `scale` times as many."""
    first = int(start * scale)
    return slice(first, max(first + 1, round((start + length) * scale)))


def _checked_crop(crop: Box, info: ClipInfo) -> Box:
    x, y, width, height = crop
    if min(x, y) < 0 or min(width, height) < 1 or x + width > info.width or y + height > info.height:
        raise DataError(
            f"the crop {x},{y},{width},{height} (X,Y,W,H) does not lie inside the frame, which is "
            f"{info.width} wide and {info.height} high; choose one that does"
        )
    return crop


def _trim_overhang(box: Box, size: tuple[int, int]) -> Box:
    x, y, width, height = box
    kept_width = min(width, max(1, round(height * size[1] / size[0])))
    kept_height = min(height, max(1, round(width * size[0] / size[1])))
    if width * height <= _MAX_OVERHANG * kept_width * kept_height:
        return box
    return x + (width - kept_width) // 2, y + (height - kept_height) // 2, kept_width, kept_height


def as_video_frame(pixels: np.ndarray) -> VideoFrame:
    """Wrap a uint8 (H, W, C) array for FFmpeg."""
    if pixels.shape[2] == 1:
        return VideoFrame.from_ndarray(np.ascontiguousarray(pixels[..., 0]), format="gray")
    return VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")


def check_frames(frames: np.ndarray) -> None:
    if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] not in (1, 3) or frames.size == 0:
        raise DataError(
            f"Frames must be uint8 (T, H, W, C) with 1 or 3 channels, not {frames.dtype} {frames.shape}."
        )


def stacked(frames: Iterable[np.ndarray], shape: tuple[int, int, int, int]) -> np.ndarray:
    """uint8 (T, H, W, C), filled a frame at a time, so that the clip is in memory only once."""
    check_memory(shape)
    return np.fromiter(frames, np.dtype((np.uint8, shape[1:])), shape[0])


def fit_frames(frames: np.ndarray, size: tuple[int, int], channels: int) -> np.ndarray:
    """Resize uint8 (T, h, w, c) to cover `size`, keep the centre, and convert to `channels`."""
    check_frames(frames)
    count, height, width, stored_channels = frames.shape
    fit = Fitter(ClipInfo(count, height, width, stored_channels, None), size, channels)
    return stacked(map(fit, frames), (count, *size, channels))
