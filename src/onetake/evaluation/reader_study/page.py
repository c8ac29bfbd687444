"""The readers' page: one file that needs no network, and is never given the key."""

from collections.abc import Sequence

import numpy as np
from einops import rearrange
from jinja2 import Environment, PackageLoader, StrictUndefined

from onetake.evaluation.reader_study.files import STUDY_FORMAT_VERSION
from onetake.pipeline.output import video_uri

BLOCK, LARGEST_SIDE = 16, 2048  # pixels: the codec's blocks, and a video that any browser plays


def study_page(study: str, clips: Sequence[np.ndarray], fps: float | None) -> str:
    """Smooth clips make small files, which would give them away. So many clips share each video, as tiles."""
    frames, height, width, _ = clips[0].shape
    # A margin keeps the codec from mixing neighbours.
    margins = [(BLOCK // 2, BLOCK // 2 + -side % BLOCK) for side in (height, width)]
    tiles = np.pad(np.stack(clips), [(0, 0), (0, 0), *margins, (0, 0)], "edge")
    most = max(LARGEST_SIDE // max(tiles.shape[2:4]), 1) ** 2
    videos, places = list[str](), []
    for some in np.array_split(tiles, -(-len(tiles) // most)):
        columns = int(np.ceil(len(some) ** 0.5))
        for row, column in (divmod(at, columns) for at in range(len(some))):
            places.append(
                [len(videos), column * tiles.shape[3] + BLOCK // 2, row * tiles.shape[2] + BLOCK // 2]
            )
        filled = np.pad(some, [(0, -len(some) % columns), *[(0, 0)] * 4])
        videos.append(video_uri(rearrange(filled, "(r k) t h w c -> t (r h) (k w) c", k=columns), fps))
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("study.html.jinja").render(
        study=study,
        format_version=STUDY_FORMAT_VERSION,
        videos=videos,
        places=places,
        frames=frames,
        height=height,
        width=width,
    )
