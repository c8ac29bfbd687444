"""Train a small segmenter on real pairs, on synthetic ones and on both, and test on held-out patients."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from onetake.data.batches import spread_evenly
from onetake.data.caches.mask_pairs import MaskPairs
from onetake.data.masks.augment import augmented_pair
from onetake.data.masks.checks import review_masks
from onetake.data.randomness import rng_at
from onetake.data.windows import WindowedClip
from onetake.evaluation.intervals import FEWEST_PATIENTS, Bootstrap, percentile_interval
from onetake.evaluation.patients import held_out_clips, patients_of
from onetake.evaluation.real_clips import RealClips
from onetake.evaluation.results import Evaluation, SegmentationStudy
from onetake.media.masks import IGNORED, coded, to_classes
from onetake.models.segmenter import Segmenter, dice, segmentation_loss
from onetake.pipeline import VideoPipeline

CLIPS_PER_COUNT, STEPS_PER_COUNT = 8, 5  # both grow with `--count`
SYNTHETIC_FRAMES = 4  # of each clip
WIDTH, BATCH, LEARNING_RATE = 16, 16, 5e-3

Pair = tuple[Tensor, Tensor]  # uint8 (C, H, W) and (H, W)


def study_segmentation(found: Evaluation, pipe: VideoPipeline, real: RealClips) -> None:
    """Fills in `found`. It takes the clips of the model's commonest size, so that all share a batch."""
    assert pipe.spec.masks is not None
    values, count = pipe.spec.masks.values, found.generated_clips
    cache = MaskPairs(real.cache.folder.with_name("masks"))

    def outlined(clips: Sequence[WindowedClip]) -> list[WindowedClip]:
        some = spread_evenly([clip for clip in clips if clip.entry.mask_file], CLIPS_PER_COUNT * count)
        return review_masks(some, cache.fill(some, real.data), values).usable

    training = outlined([clip for clip in real.split("train") if clip.size == pipe.sizes[0]])
    test = outlined(held_out_clips(real))
    if not training or len(set(patients_of(test))) < FEWEST_PATIENTS:
        found.notes.append(
            f"The segmentation study needs masks in training, and of {FEWEST_PATIENTS} held-out patients."
        )
        return
    given = [pair for clip in training for pair in zip(*cache.classes(clip, values), strict=True)]
    made = _synthetic_pairs(pipe, CLIPS_PER_COUNT * count, found.seed)
    bootstrap = Bootstrap.of_patients(patients_of(test), rng_at(found.seed, "segmentation"))

    def scores(network: Segmenter) -> np.ndarray:
        pairs = (cache.classes(clip, values) for clip in test)
        each = [dice(network.outline(pictures), classes.numpy(), IGNORED) for pictures, classes in pairs]
        return bootstrap.mean(np.array(each))

    arms = {"real": [given], "synthetic": [made], "both": [given, made]}
    steps = STEPS_PER_COUNT * count
    resampled = {
        name: scores(_trained(sets, len(values), steps, found.seed, pipe.device))
        for name, sets in arms.items()
    }
    resampled["gain"] = resampled["both"] - resampled["real"]  # on the same resamples, so it is paired
    resampled["model"] = scores(pipe.segmenter)
    found.segmentation = SegmentationStudy.model_validate(
        {name: percentile_interval(each, bootstrap.units) for name, each in resampled.items()}
        | {"real_pairs": len(given), "synthetic_pairs": len(made), "steps": steps}
        | {"test_clips": len(test), "test_patients": bootstrap.units}
    )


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
) -> Segmenter:
    """Each set gives an equal part of every batch. Weights and augmentations depend on the seed alone."""
    channels, *size = sets[0][0][0].shape
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Segmenter.for_size(channels, classes, WIDTH, min(size)).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, betas=(0.9, 0.95))
    warmup = steps // 10 + 1
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: min((i + 1) / warmup, 1 - i / steps))
    for step in range(steps):
        rng, rows = rng_at(seed, "segmentation", step), []
        for row in range(BATCH):
            pairs = sets[row % len(sets)]
            rows.append(augmented_pair(*pairs[int(rng.random() * len(pairs))], classes, rng))
        pictures, shares = (torch.stack(each).to(device) for each in zip(*rows, strict=True))
        optimizer.zero_grad()
        segmentation_loss(network(pictures), shares).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
    return network.eval()
