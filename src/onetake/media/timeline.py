"""From timestamps to a rate, and from a resampled timeline back to stored frames."""

from collections.abc import Sequence

import numpy as np

from onetake.errors import ConfigError
from onetake.media.clip import ClipInfo

# In frames. Containers round timestamps (GIF to 10 ms), which does not make a rate variable.
_JITTER = 0.25

# OME's and NIfTI's units of time, and what people type into ImageJ and NRRD.
_UNITS = {
    1e-9: "ns nsec nanosecond",
    1e-6: "us usec \u00b5s \u03bcs \u00b5sec \u03bcsec microsecond",
    1e-3: "ms msec millisecond",
    1.0: "s sec second",
    60.0: "min minute",
    3600.0: "h hr hour",
    86_400.0: "d day",
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}


def seconds_in(unit: object) -> float | None:
    """None for what is no unit of time."""
    name = str(unit).strip(" .").lower()
    return _SECONDS.get(name) or _SECONDS.get(name.removesuffix("s"))


def measure_rate(times: Sequence[float], stated: float | None) -> tuple[float | None, bytes]:
    """ClipInfo's `fps` and `times`, from increasing timestamps in seconds and the header's rate."""
    if len(times) < 2:
        return stated, b""
    elapsed = np.asarray(times, np.float64) - times[0]
    for rate in (stated, float((len(elapsed) - 1) / elapsed[-1])):
        if rate and np.abs(elapsed * rate - np.arange(len(elapsed))).max() <= _JITTER:
            return rate, b""
    duration = elapsed[-1] + np.median(np.diff(elapsed))
    return float(len(elapsed) / duration), elapsed.astype("<f4").tobytes()


def frame_count(info: ClipInfo, fps: float | None) -> int:
    """The clip's length once resampled to `fps`. A still stays one frame."""
    if fps is not None and not 0 < fps < float("inf"):
        raise ConfigError(f"The frame rate must be above 0, not {fps}.")
    if fps is None or info.fps is None or info.frames == 1:
        return info.frames
    return max(1, round(info.frames * fps / info.fps))


def time_of(info: ClipInfo, frame: int) -> float:
    """Seconds from the first frame to a stored one."""
    return float(np.frombuffer(info.times, "<f4")[frame]) if info.times else frame / (info.fps or 1.0)


def nearest_frames(info: ClipInfo, seconds: np.ndarray) -> np.ndarray:
    """The stored frame nearest to each time. A tie goes to the earlier one."""
    if info.times:
        times = np.frombuffer(info.times, "<f4")
        after = np.searchsorted(times, seconds.astype("<f4")).clip(1, info.frames - 1)
        return after - (seconds - times[after - 1] <= times[after] - seconds + 1e-6)
    return np.floor(seconds * (info.fps or 1.0) + 0.5 - 1e-6).astype(np.int64).clip(0, info.frames - 1)


def stored_frames(info: ClipInfo, indices: Sequence[int], fps: float | None) -> list[int]:
    """The stored frame that each index of the timeline at `fps` shows."""
    wanted, count = np.asarray(indices, np.int64), frame_count(info, fps)
    if len(wanted) and (wanted[0] < 0 or wanted[-1] >= count or (wanted[1:] < wanted[:-1]).any()):
        raise ConfigError(f"Frame indices must increase and lie between 0 and {count - 1}.")
    if fps is None or info.fps is None:
        return wanted.tolist()
    return nearest_frames(info, wanted / fps).tolist()
