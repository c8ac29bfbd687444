from fractions import Fraction

import av
import numpy as np
import pytest


def _encode(
    path, frames, *, codec="libx264", pix_fmt="yuv420p", rate=25, times=None, options=None, setup=None
):
    """Write arrays or frames with PyAV alone. `times` are in milliseconds."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options=options or {})
        stream.pix_fmt = pix_fmt
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        for number, frame in enumerate(frames):
            if isinstance(frame, np.ndarray):
                frame = av.VideoFrame.from_ndarray(frame, format="gray" if frame.ndim == 2 else "rgb24")
            if number == 0:
                stream.width, stream.height = frame.width, frame.height
                if setup:
                    setup(stream)
            if times is not None:
                frame.pts, frame.time_base = times[number], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="session")
def encode():
    return _encode


@pytest.fixture(scope="session")
def formats(shared):
    return shared / "data" / "formats"
