"""Generate clips to set beside real ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from onetake.data.labels import Labels
from onetake.data.randomness import normal, rng_at
from onetake.data.windows import WindowedClip
from onetake.evaluation.real_clips import ClipSet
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
    labels: Labels | None = None,
) -> ClipSet:
    """With the real clips' sizes and lengths, or those alone would tell the sets apart.

    They are the seed's clips from number `first` on. Labels that are not given are drawn.
    """
    shapes = defaultdict(list)
    for index in range(count):
        like = real[index * len(real) // count]
        size = like.size if like.size in pipe.sizes else pipe.nearest_size(*like.size)
        shapes[min(like.frames, pipe.spec.window), size].append(index)
    made: dict[int, tuple[np.ndarray, Labels]] = {}
    for (frames, size), indices in shapes.items():
        output = pipe(
            None, frames, labels, seed, size=size, steps=steps, indices=[first + i for i in indices]
        )
        assert output.frames is not None
        made |= dict(zip(indices, zip(output.frames, output.conditions, strict=True), strict=True))
    pictures, drawn = zip(*(made[index] for index in range(count)), strict=True)
    return ClipSet(pictures, [None] * count, drawn)


def labels_like(pipe: VideoPipeline, labels: Labels) -> Labels:
    """For a real clip's generated twin. A label that the real one lacks is drawn, as `sample` draws it."""
    return {name: each for name, each in pipe.spec.labels.within_range(labels).items() if each is not None}


def reconstruct(tokenizer: Tokenizer, clips: Iterable[np.ndarray], seed: int) -> Iterator[np.ndarray]:
    """Through the tokenizer, with the speckle that it also draws on generated clips."""
    for index, clip in enumerate(clips):
        latents = tokenizer.encode(from_pictures(clip)[None].to(tokenizer.device))
        noise = torch.from_numpy(normal(rng_at(seed, "speckle", index), *latents.shape)).to(tokenizer.device)
        yield to_pictures(tokenizer.decode(latents, len(clip), clip.shape[1:3], noise)[0])
