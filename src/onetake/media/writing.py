"""Write clips and pictures, in the format that the file's suffix names."""

import uuid
from collections.abc import Iterable, Iterator
from fractions import Fraction
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from PIL import Image

from onetake.errors import ConfigError, known_names
from onetake.media import writers
from onetake.media.clip import Stream
from onetake.media.fitting import as_video_frame, check_frames, stacked
from onetake.system.storage import atomic_file


class _Encoding(NamedTuple):
    codec: str
    grey: str  # pixel formats
    colour: str
    options: dict[str, str]


_ENCODINGS = {
    # Slower presets halve the file by smoothing speckle, and take nearly as long as generating the clip.
    "mp4": _Encoding("libx264", "yuv420p", "yuv420p", {"crf": "10", "preset": "superfast"}),
    "webm": _Encoding("libvpx-vp9", "yuv420p", "yuv420p", {"crf": "8", "b": "0", "cpu-used": "4"}),
    "avi": _Encoding("mjpeg", "yuvj420p", "yuvj420p", {"qmin": "1", "qmax": "1"}),
    "mkv": _Encoding("ffv1", "gray", "bgr0", {}),
    "gif": _Encoding("gif", "pal8", "pal8", {}),  # Pillow's own writer would merge frames that are equal
}
_LOSSLESS_MP4 = _Encoding("libx264", "gray", "rgb24", {"qp": "0", "preset": "ultrafast"})
LOSSY_FORMATS = ("webm", "avi", "gif")  # even with `lossless`
VIDEO_FORMATS = tuple(_ENCODINGS)
WRITE_FORMATS = (*VIDEO_FORMATS, "npy", *writers.SUFFIXES)
_PICTURE_FORMATS = ("png", "jpg", "jpeg", "webp", "bmp", "tif", "tiff")
_DEFAULT_FPS = 25.0
_MAX_GIF_FPS = 50.0  # players slow shorter delays down to 10 fps
_BT709 = 1  # FFmpeg's number for the matrix and the primaries
_SRGB = 13  # and for the transfer curve, with which a browser shows the levels unchanged
_ACCURATE = int(Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INP)


def _format_of(path: Path, known: tuple[str, ...]) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in known:
        raise ConfigError(
            f"Cannot write {path.name}: unknown format '{suffix}'. {known_names(suffix, known)}"
        )
    return suffix


def write_video(
    path: Path,
    frames: np.ndarray | Stream,
    fps: float | None,
    *,
    lossless: bool = False,
    pixel_size: float | None = None,
    subject: int | None = None,
    is_real: bool = False,
) -> None:
    """Write uint8 (T, H, W, C). Unless `lossless`, mp4 needs even sides: an odd one gets its last line twice.

    nii, dcm and tif state `pixel_size`, in millimetres, and whether the clip is synthetic or `is_real` in
    any part. DICOM files of one `subject` form one study.
    """
    path = Path(path)
    suffix = _format_of(path, WRITE_FORMATS)
    if isinstance(frames, np.ndarray):
        check_frames(frames)
    if fps is not None and not 0.001 <= fps <= 1_000_000:
        raise ConfigError(f"The frame rate must lie between 0.001 and 1,000,000, not {fps}.")
    with atomic_file(path) as partial:
        if suffix in VIDEO_FORMATS:
            return _encode(partial, suffix, frames, fps or _DEFAULT_FPS, lossless)
        file = BytesIO()  # on a full disk, these libraries raise errors that have lost their cause
        if suffix == "npy":
            np.save(file, _whole(frames), allow_pickle=False)
        else:
            facts = writers.FileHeader(fps, pixel_size, subject or uuid.uuid4().int, is_real)
            import_module(f"{writers.__name__}.{suffix}").write(file, _whole(frames), facts)
        partial.write_bytes(file.getbuffer())


def _whole(frames: np.ndarray | Stream) -> np.ndarray:
    return frames if isinstance(frames, np.ndarray) else stacked(frames, frames.shape)


def as_stored(frames: np.ndarray, suffix: str) -> np.ndarray:
    """(T, H, W, C) with the sides that it will have in a file of this format."""
    if suffix != "mp4":
        return frames
    return np.pad(frames, [(0, 0), (0, frames.shape[1] % 2), (0, frames.shape[2] % 2), (0, 0)], "edge")


def _encode(path: Path, suffix: str, frames: np.ndarray | Stream, fps: float, lossless: bool) -> None:
    encoding = _LOSSLESS_MP4 if lossless and suffix == "mp4" else _ENCODINGS[suffix]
    pixel_format = encoding.grey if frames.shape[3] == 1 else encoding.colour
    if encoding is _ENCODINGS["mp4"]:
        frames = as_stored(_whole(frames), suffix)
    name = "libx264rgb" if pixel_format == "rgb24" else encoding.codec
    rate = Fraction(min(fps, _MAX_GIF_FPS) if suffix == "gif" else float(fps)).limit_denominator(1001)
    options = {"movflags": "+faststart"} if suffix == "mp4" else {}
    with av.open(f"file:{path}", "w", container_options=options) as container:
        stream: Any = container.add_stream(name, rate, options=dict(encoding.options))
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = frames.shape[1], frames.shape[2], pixel_format
        if pixel_format == "yuv420p":  # untagged, players guess the matrix from the size
            codec.colorspace = codec.color_primaries = _BT709
            codec.color_trc, codec.color_range = _SRGB, ColorRange.MPEG
        elif encoding is _LOSSLESS_MP4:
            codec.color_range = ColorRange.JPEG
        converted = _with_palette(_whole(frames)) if suffix == "gif" else _converted(frames, pixel_format)
        for position, frame in enumerate(converted):
            frame.pts, frame.time_base = position, 1 / rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _converted(frames: Iterable[np.ndarray], pixel_format: str) -> Iterator[VideoFrame]:
    scaler = VideoReformatter()
    matrix, levels = Colorspace.ITU601, ColorRange.JPEG
    if pixel_format == "yuv420p":
        matrix, levels = Colorspace.ITU709, ColorRange.MPEG
    for frame in frames:
        yield scaler.reformat(
            as_video_frame(frame),
            format=pixel_format,
            dst_colorspace=matrix,
            dst_color_range=levels,
            interpolation=_ACCURATE,
            threads=1,
        )


def _with_palette(frames: np.ndarray) -> Iterator[VideoFrame]:
    """Frames that share one palette, so that colours do not flicker. Grey loses nothing."""
    palette = np.full((256, 4), 255, np.uint8)  # ARGB
    if frames.shape[3] == 1:
        palette[:, 1:] = np.arange(256)[:, None]
        indexed = (frame[..., 0] for frame in frames)
    else:
        sample = np.concatenate(list(frames[:: -(-len(frames) // 16)]))
        reference = Image.fromarray(sample).quantize(256)
        colours = np.reshape(reference.getpalette() or [], (-1, 3))
        palette[: len(colours), 1:] = colours
        indexed = (
            np.asarray(Image.fromarray(frame).quantize(palette=reference, dither=Image.Dither.NONE))
            for frame in frames
        )
    for indices in indexed:
        pair: Any = (np.ascontiguousarray(indices), palette)
        yield VideoFrame.from_ndarray(pair, format="pal8")


def write_picture(path: Path, frame: np.ndarray) -> None:
    """Write uint8 (H, W, C)."""
    path = Path(path)
    _format_of(path, _PICTURE_FORMATS)
    check_frames(frame[None])
    with atomic_file(path) as partial:
        Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame).save(partial, quality=95)
