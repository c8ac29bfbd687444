"""Generate clips to set beside real ones."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from onetake.data.labels import Labels
from onetake.data.windows import WindowedClip
from onetake.pipeline import VideoPipeline


def generate_like(
    pipe: VideoPipeline, real: Sequence[WindowedClip], count: int, seed: int, steps: int | None = None
) -> tuple[list[np.ndarray], list[Labels]]:
    """With the real clips' sizes and lengths, or those alone would tell the sets apart."""
    shapes = defaultdict(list)
    for index in range(count):
        like = real[index * len(real) // count]
        shapes[min(like.frames, pipe.spec.window), _nearest_size(pipe, like)].append(index)
    made: dict[int, tuple[np.ndarray, Labels]] = {}
    for (frames, size), indices in shapes.items():
        output = pipe(frames=frames, size=size, seed=seed, steps=steps, indices=indices)
        assert output.frames is not None
        made |= dict(zip(indices, zip(output.frames, output.conditions, strict=True), strict=True))
    return [made[index][0] for index in range(count)], [made[index][1] for index in range(count)]


def _nearest_size(pipe: VideoPipeline, clip: WindowedClip) -> tuple[int, int]:
    """The trained size nearest to its shape, which is its own unless no training clip had that."""
    ratio = clip.size[0] / clip.size[1]
    return min(pipe.sizes, key=lambda size: (size != clip.size, abs(np.log(size[0] / size[1] / ratio))))
