"""Video containers, through PyAV."""

import io
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av import VideoFrame, VideoStream
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter

from onetake.errors import DataError
from onetake.media.clip import FLIP_COLUMNS, FLIP_ROWS, TRANSPOSE, ClipInfo, Source
from onetake.media.hdr import is_hdr, tone_mapped
from onetake.media.levels import HOT_PIXELS, LevelRange, has_colour
from onetake.media.limits import MAX_SIDE, check_side
from onetake.media.mask_likeness import MaskTest
from onetake.media.readers.truncation import is_cut_off
from onetake.media.timeline import measure_rate, nearest_frames, time_of

# FFmpeg goes by content, so a playlist named clip.mp4 would open what it lists. None of these demuxers
# follows a reference (mov only if `enable_drefs` is set).
_DEMUXERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,m4v,h264,hevc,gif,asf,flv,ogg,mxf,yuv4mpegpipe"
_OPTIONS = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "file", "max_pixels": str(MAX_SIDE**2)}
_INDEXED = ("mov", "matroska")  # a seek lands on the keyframe before the time asked for
_SEEK_COST = 16  # in frames decoded
_COLOUR_SIDE = 128  # colour is looked for at this size, which averages a codec's noise away

_DEINTERLACED, _TONE_MAPPED = "deinterlaced", "tone-mapped from HDR"
_FIRST_STREAM = "Only the first of several video streams is read. Save each other one as its own file."


@contextmanager
def open_video(video: Path | bytes) -> Iterator[tuple[InputContainer, VideoStream]]:
    def opened(**keywords: Any) -> InputContainer:
        file = f"file:{video}" if isinstance(video, Path) else io.BytesIO(video)
        return av.open(file, "r", options=_OPTIONS, **keywords)

    try:
        try:
            container = opened()
        except UnicodeDecodeError:  # a tag that is not UTF-8 stops PyAV 18 alone, and 19 lacks the keyword
            container = opened(metadata_errors="ignore")
    except av.FFmpegError as error:
        raise DataError("it is cut off, damaged or not a video") from error
    with container:
        stream = next(iter(_video_streams(container)), None)
        if stream is None:
            raise DataError("it holds only audio" if container.streams.audio else "it holds no video")
        if (codec := stream.codec_context) is None:
            raise DataError("it is cut off, or its codec is unknown")
        if codec.width and codec.height:
            check_side(codec.height, codec.width)
        codec.thread_count = 1  # callers decode many clips at once
        yield container, stream


def _video_streams(container: InputContainer) -> list[VideoStream]:
    cover_art = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if not stream.disposition & cover_art]


def probe(source: Source) -> ClipInfo:
    return probe_video(source.path)


def probe_video(video: Path | bytes, watch: Callable[[VideoFrame], None] | None = None) -> ClipInfo:
    with open_video(video) as (container, stream):
        if isinstance(video, Path) and is_cut_off(video, container.format.name):
            raise DataError("the file is cut off; copy it again")
        frames = container.decode(stream)
        first = next(frames, None)
        if first is None:
            raise DataError("it holds no frame that decodes")
        orientation = _orientation(first)
        height, width = first.height, max(1, round(first.width * (stream.sample_aspect_ratio or 1)))
        if orientation & TRANSPOSE:
            height, width = width, height
        check_side(height, width)

        deep, scaler = _is_deep_grey(first), VideoReformatter()
        times, colour, since_key, gap, interlaced = array("d"), False, 0, 0, 0
        window, mask_test, to_grey = LevelRange(), MaskTest(lossy=True), VideoReformatter()
        for frame in chain([first], frames):
            if watch:
                watch(frame)
            times.append(np.nan if frame.pts is None else frame.time)
            since_key = 1 if frame.key_frame else since_key + 1
            gap = max(gap, since_key)
            interlaced += frame.interlaced_frame
            if not mask_test.done:
                mask_test.add(_deep_pixels(frame, scaler) if deep else _pixels(frame, to_grey, 1))
            if deep:
                window.add(_deep_pixels(frame, scaler))
            else:
                colour = colour or _has_colour(frame, scaler)
        if frame.is_corrupt:  # all that shows of a cut in an MPEG stream, which declares no length
            raise DataError("the file is cut off; copy it again")
        streams = len(_video_streams(container))
        stated = float(stream.guessed_rate or stream.average_rate or 0) or None

    # Some files lack timestamps or hold them out of order. Their frames are counted at the stated rate.
    steps = np.diff(times)
    timed = bool((steps >= 0).all() and times[-1] > times[0])
    fps, packed = measure_rate(times if timed else (), stated)
    decoding_rules = {
        _DEINTERLACED: 2 * interlaced > len(times),
        _TONE_MAPPED: is_hdr(first) and not deep,
        HOT_PIXELS: deep and window.has_faults,
    }
    return ClipInfo(
        len(times),
        height,
        width,
        3 if colour else 1,
        fps,
        window=window.limits if deep else None,
        orientation=orientation,
        start=times[0] if timed and steps.all() else None,
        keyframe_gap=gap,
        times=packed,
        decoding_rules=tuple(rule for rule, applies in decoding_rules.items() if applies),
        doubts=(_FIRST_STREAM,) * (streams > 1),
        mask_like=mask_test.result(),
    )


def _orientation(frame: VideoFrame) -> int:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 0
    # The matrix shows the stored pixel (x, y) at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return TRANSPOSE | FLIP_ROWS * (b < 0) | FLIP_COLUMNS * (c < 0)
    return FLIP_ROWS * (d < 0) | FLIP_COLUMNS * (a < 0)


def _is_deep_grey(frame: VideoFrame) -> bool:
    components = frame.format.components
    return len(components) <= 2 and components[0].bits > 8


def _deep_pixels(frame: VideoFrame, scaler: VideoReformatter) -> np.ndarray:
    if frame.format.name not in ("gray10le", "gray12le", "gray16le", "grayf32le"):
        frame = scaler.reformat(frame, format="gray16le", threads=1)
    return frame.to_ndarray()[..., None]


def _pixels(frame: VideoFrame, scaler: VideoReformatter, channels: int) -> np.ndarray:
    layout = "gray" if channels == 1 else "rgb24"
    converted = scaler.reformat(frame, format=layout, dst_color_range=ColorRange.JPEG, threads=1)
    return converted.to_ndarray().reshape(frame.height, frame.width, channels)


def _has_colour(frame: VideoFrame, scaler: VideoReformatter) -> bool:
    if frame.format.name in ("yuv420p", "yuvj420p") and all(map(_is_neutral, frame.planes[1:])):
        return False  # the usual grey video, told without converting it
    width, height = min(frame.width, _COLOUR_SIDE), min(frame.height, _COLOUR_SIDE)
    return has_colour(scaler.reformat(frame, width, height, "rgb24", threads=1).to_ndarray())


def _is_neutral(plane: Any) -> bool:
    chroma = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
    return bool(chroma.min() >= 127 and chroma.max() <= 129)


def read(source: Source, info: ClipInfo, indices: Sequence[int]) -> Iterator[VideoFrame | np.ndarray]:
    return read_video(source.path, info, indices)


def read_video(
    video: Path | bytes, info: ClipInfo, indices: Sequence[int]
) -> Iterator[VideoFrame | np.ndarray]:
    """The stored frames with these strictly increasing numbers, not yet converted."""
    done, scaler = 0, VideoReformatter()
    # A second pass that only counts finishes the work if a seek went astray.
    for may_seek in (info.start is not None, False):
        with open_video(video) as (container, stream):
            for frame in _select(container, stream, info, indices[done:], may_seek):
                done += 1
                yield with_decoding_rules(frame, info, scaler)
        if done == len(indices):
            return


def with_decoding_rules(
    frame: VideoFrame, info: ClipInfo, scaler: VideoReformatter
) -> VideoFrame | np.ndarray:
    if info.window:
        pixels = _deep_pixels(frame, scaler)
    elif _TONE_MAPPED in info.decoding_rules:
        pixels = tone_mapped(frame, scaler)
    elif _DEINTERLACED in info.decoding_rules:
        pixels = _pixels(frame, scaler, info.channels)
    else:
        return frame
    # One field, which fitting stretches back. A filter that looks at other frames would make a frame
    # depend on where the reading began.
    return pixels[::2] if _DEINTERLACED in info.decoding_rules else pixels


def _select(
    container: InputContainer, stream: VideoStream, info: ClipInfo, indices: Sequence[int], may_seek: bool
) -> Iterator[VideoFrame]:
    # Without an index a seek lands anywhere, and the timestamps just after it are guesses.
    lead = 0 if container.format.name.startswith(_INDEXED) else info.keyframe_gap + round(info.fps or 0)
    frames: Iterator[tuple[int, VideoFrame]] = enumerate(container.decode(stream))
    number = -1
    for wanted in indices:
        if may_seek and wanted - number > lead + info.keyframe_gap + _SEEK_COST:
            frames = _seek(container, stream, info, wanted - lead)
        number, frame = next((pair for pair in frames if pair[0] >= wanted), (-1, None))
        if frame is None or number != wanted:
            return
        yield frame


def _seek(
    container: InputContainer, stream: VideoStream, info: ClipInfo, target: int
) -> Iterator[tuple[int, VideoFrame]]:
    """Frames from a keyframe near `target`, numbered by their timestamps. It ends early if it fails."""
    start, whole = info.start or 0.0, False
    # A little early: a keyframe is found by when it is decoded, which precedes when it is shown.
    seconds = start + time_of(info, max(0, target - _SEEK_COST // 2))
    try:
        container.seek(int(seconds / (stream.time_base or 1)), stream=stream)
        for frame in container.decode(stream):
            if frame.pts is None:
                return
            whole = whole or frame.key_frame  # earlier frames refer to ones that were not decoded
            if whole:
                yield int(nearest_frames(info, np.array([frame.time - start]))[0]), frame
    except av.FFmpegError:
        return
