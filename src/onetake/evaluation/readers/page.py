"""The readers' page: one file that needs no network, and is never given the key."""

import base64
from collections.abc import Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from onetake.evaluation.readers.files import STUDY_FORMAT_VERSION
from onetake.media import write_video
from onetake.system.scratch import temporary_folder

BOX_HEADER = 8  # bytes: an MP4 box's length and its type


def study_page(study: str, clips: Sequence[np.ndarray], fps: float | None) -> str:
    videos = [base64.b64encode(video).decode() for video in _of_equal_length(_encoded(clips, fps))]
    environment = Environment(
        loader=PackageLoader("onetake.evaluation"), autoescape=True, undefined=StrictUndefined
    )
    template = environment.get_template("study.html.jinja")
    return template.render(study=study, format_version=STUDY_FORMAT_VERSION, videos=videos)


def _encoded(clips: Sequence[np.ndarray], fps: float | None) -> list[bytes]:
    """All by one encoder with one setting, and without names or dates."""
    videos = []
    with temporary_folder() as folder:
        for clip in clips:
            write_video(path := folder / "clip.mp4", clip, fps)
            videos.append(path.read_bytes())
    return videos


def _of_equal_length(videos: Sequence[bytes]) -> list[bytes]:
    """Smooth clips make small files, so each is filled up with a `free` box, which players skip."""
    length = max(map(len, videos)) + BOX_HEADER
    return [
        (video + (length - len(video)).to_bytes(4, "big") + b"free").ljust(length, b"\0") for video in videos
    ]
