"""Train a small segmenter on real pairs, on synthetic ones and on both, and test on held-out patients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onetake.data.batches import spread_evenly
from onetake.data.caches.mask_pairs import MaskPairs
from onetake.data.masks.augment import augmented_pair
from onetake.data.masks.checks import review_masks
from onetake.data.windows import WindowedClip
from onetake.evaluation.intervals import FEWEST_PATIENTS, Bootstrap, PerClip
from onetake.evaluation.labels.network import BATCH, fit
from onetake.evaluation.real_clips import RealClips, patients_of
from onetake.evaluation.results import SegmentationStudy
from onetake.media.masks import IGNORED, coded, to_classes
from onetake.models.segmenter import Segmenter, dice, segmentation_loss
from onetake.pipeline import VideoPipeline

CLIPS_PER_COUNT, STEPS_PER_COUNT = 8, 5  # both grow with `--count`
SYNTHETIC_FRAMES = 4  # of each clip
WIDTH = 16

Pair = tuple[Tensor, Tensor]  # uint8 (C, H, W) and (H, W)


def read_segmentation(pipe: VideoPipeline, real: RealClips, count: int, seed: int) -> PerClip | None:
    """Each held-out clip's Dice in each arm. It trains on the commonest size, so that all share a batch."""
    assert pipe.spec.masks is not None
    values = pipe.spec.masks.values
    cache = MaskPairs(real.cache.folder.with_name("masks"))

    def outlined(clips: Sequence[WindowedClip]) -> list[WindowedClip]:
        some = spread_evenly([clip for clip in clips if clip.entry.mask_file], CLIPS_PER_COUNT * count)
        return review_masks(some, cache.fill(some, real.data), values).usable

    training = outlined([clip for clip in real.split("train") if clip.size == pipe.sizes[0]])
    test = outlined(real.held_out)
    if not training or len(set(patients_of(test))) < FEWEST_PATIENTS:
        return None
    given = [pair for clip in training for pair in zip(*cache.classes(clip, values), strict=True)]
    made, steps = _synthetic_pairs(pipe, CLIPS_PER_COUNT * count, seed), STEPS_PER_COUNT * count

    def scores(network: Any) -> np.ndarray:
        pairs = (cache.classes(clip, values) for clip in test)
        return np.array(
            [dice(network.outline(frames), classes.numpy(), IGNORED) for frames, classes in pairs]
        )

    arms = {"real": [given], "synthetic": [made], "both": [given, made]}
    found = {
        name: scores(_trained(sets, len(values), steps, seed, pipe.device)) for name, sets in arms.items()
    }
    found |= {"gain": found["both"] - found["real"], "model": scores(pipe.segmenter)}
    facts = {"real_pairs": len(given), "synthetic_pairs": len(made), "steps": steps}
    return PerClip(patients_of(test), found, facts)


def score_segmentation(read: PerClip, seed: int) -> SegmentationStudy:
    bootstrap = Bootstrap(read.patients, seed)
    scores = {name: bootstrap.interval(bootstrap.mean(each)) for name, each in read.columns.items()}
    tested = {"test_clips": len(read.patients), "test_patients": bootstrap.units}
    return SegmentationStudy.model_validate({**scores, **read.facts, **tested})


def _synthetic_pairs(pipe: VideoPipeline, count: int, seed: int) -> list[Pair]:
    pairs: list[Pair] = []
    for start in range(0, count, BATCH):
        made = pipe(seed=seed, indices=range(start, min(start + BATCH, count)))
        assert made.frames is not None and made.masks is not None and pipe.spec.masks is not None
        kept = spread_evenly(range(made.frames.shape[1]), SYNTHETIC_FRAMES)
        pictures = torch.from_numpy(made.frames[:, kept]).flatten(0, 1).movedim(-1, 1)
        classes = to_classes(coded(made.masks[:, kept]), pipe.spec.masks.numbers, "A generated mask")
        pairs += zip(pictures, torch.from_numpy(classes).flatten(0, 1), strict=True)
    return pairs


def _trained(
    sets: Sequence[Sequence[Pair]], classes: int, steps: int, seed: int, device: torch.device
) -> nn.Module:
    """Each set gives an equal part of every batch."""
    channels, *size = sets[0][0][0].shape

    def loss(network: nn.Module, rng: np.random.Generator) -> Tensor:
        drawn = [pairs[int(rng.random() * len(pairs))] for pairs in sets for _ in range(BATCH // len(sets))]
        rows = [augmented_pair(*pair, classes, rng) for pair in drawn]
        pictures, shares = (torch.stack(each).to(device) for each in zip(*rows, strict=True))
        return segmentation_loss(network(pictures), shares).mean()

    return fit(lambda: Segmenter.for_size(channels, classes, WIDTH, min(size)), loss, steps, seed, device)
