"""Generate clips to set beside real ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from onetake.data.labels import Labels
from onetake.data.randomness import normal, rng_at
from onetake.data.windows import WindowedClip
from onetake.models.pixels import from_pictures, to_pictures
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import VideoPipeline


def generate_like(
    pipe: VideoPipeline,
    real: Sequence[WindowedClip],
    count: int,
    seed: int,
    steps: int | None = None,
    first: int = 0,
) -> tuple[list[np.ndarray], list[Labels]]:
    """With the real clips' sizes and lengths, or those alone would tell the sets apart.

    They are the seed's clips from number `first` on.
    """
    shapes = defaultdict(list)
    for index in range(count):
        like = real[index * len(real) // count]
        shapes[min(like.frames, pipe.spec.window), _nearest_size(pipe, like)].append(index)
    made: dict[int, tuple[np.ndarray, Labels]] = {}
    for (frames, size), indices in shapes.items():
        output = pipe(frames=frames, size=size, seed=seed, steps=steps, indices=[first + i for i in indices])
        assert output.frames is not None
        made |= dict(zip(indices, zip(output.frames, output.conditions, strict=True), strict=True))
    return [made[index][0] for index in range(count)], [made[index][1] for index in range(count)]


def reconstruct(tokenizer: Tokenizer, clips: Iterable[np.ndarray], seed: int) -> Iterator[np.ndarray]:
    """Through the tokenizer, with the speckle that it also draws on generated clips."""
    for index, clip in enumerate(clips):
        latents = tokenizer.encode(from_pictures(clip)[None].to(tokenizer.device))
        noise = torch.from_numpy(normal(rng_at(seed, "speckle", index), *latents.shape)).to(tokenizer.device)
        yield to_pictures(tokenizer.decode(latents, len(clip), clip.shape[1:3], noise)[0])


def _nearest_size(pipe: VideoPipeline, clip: WindowedClip) -> tuple[int, int]:
    """The trained size nearest to its shape, which is its own unless no training clip had that."""
    ratio = clip.size[0] / clip.size[1]
    return min(pipe.sizes, key=lambda size: (size != clip.size, abs(np.log(size[0] / size[1] / ratio))))
