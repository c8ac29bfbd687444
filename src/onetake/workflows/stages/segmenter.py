"""The stages that read the masks, and learn to draw them from the frames that have one.

The segmenter then labels every frame of every clip, and the generator is conditioned on those masks.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onetake.conditioning.masks import Masks
from onetake.data.batches import RepeatingBatchPlan, spread_evenly
from onetake.data.buckets import Shape
from onetake.data.caches.latents import LatentClip, augmented_frames
from onetake.data.caches.mask_pairs import MaskPairs
from onetake.data.masks.augment import augmented_pair
from onetake.data.masks.checks import MaskFacts, review_masks, shown
from onetake.data.randomness import normal, rng_at
from onetake.data.windows import WindowedClip, cache_key
from onetake.errors import DataError
from onetake.evaluation.report import Curve
from onetake.media import tile
from onetake.media.masks import IGNORED
from onetake.media.masks.placing import ON_GRID
from onetake.media.overlay import overlay
from onetake.models.generators.backbone import find_backbone
from onetake.models.pixels import to_unit_range
from onetake.models.segmenter import Segmenter, dice, segmentation_loss
from onetake.models.weights import weights_digest
from onetake.run.folder.record import cache_folder
from onetake.run.setup.opening import NAMED_SKIPS, Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import bar, say
from onetake.training.checkpoints import has_checkpoint
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.task import Batch, to_device
from onetake.training.tuning import transfer_weights

logger = logging.getLogger(__name__)

MOST_DEFAULT_STEPS = 4000
VALIDATION_CLIPS, PREVIEW_CLIPS = 64, 4
RECONSTRUCTED_SHARE = 0.25  # of the rows: generated clips come out of the tokenizer, and look like it


class SegmenterTask:
    name = "segmenter"
    memory_settings = "Raise masks.train.accumulate, or start a run with a lower masks.train.batch_size."

    def __init__(
        self, run: Run, products: Products, pairs: MaskPairs, clips: Sequence[WindowedClip], values: list[int]
    ) -> None:
        assert products.tokenizer is not None
        self.settings = run.config.masks.train.in_full(validations=3)
        self.seed, self.device = run.config.seed, run.devices.device
        self.tokenizer, self.pairs, self.values = products.tokenizer, pairs, values
        self.clips = [clip for clip in clips if clip.entry.split == "train"]
        self.held_out = spread_evenly([clip for clip in clips if clip.entry.split == "val"], VALIDATION_CLIPS)
        shapes = [Shape(1, *clip.size) for clip in self.clips]
        self.plan = RepeatingBatchPlan(shapes, self.settings.batch_size, self.seed)

    def rows(self, step: int) -> int:
        return len(self.plan.batch(step))

    def load(self, step: int, rows: range) -> Batch:
        members, grid, loaded = self.plan.batch(step), self.tokenizer.grid, defaultdict(list)
        for row in rows:
            rng, clip = rng_at(self.seed, self.name, step, row), self.clips[members[row]]
            pictures, classes = self.pairs.classes(clip, self.values)
            frame, cells = int(rng.integers(len(pictures))), [side // grid.space_factor for side in clip.size]
            picture, shares = augmented_pair(pictures[frame], classes[frame], len(self.values), rng)
            loaded["pictures"].append(picture)
            loaded["shares"].append(shares)
            loaded["noise"].append(torch.from_numpy(normal(rng, grid.latent_channels, 1, *cells)))
            loaded["reconstructed"].append(torch.tensor(rng.random() < RECONSTRUCTED_SHARE))
        return {name: torch.stack(each) for name, each in loaded.items()}

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        rows, batch = batch["reconstructed"].nonzero()[:, 0].to(self.device), to_device(batch, self.device)
        pictures = batch["pictures"]
        if len(rows):
            latents = self.tokenizer.encode(pictures[rows, :, None])
            decoded = self.tokenizer.decode(latents, 1, noise=batch["noise"][rows])
            pictures = pictures.index_copy(0, rows, decoded[:, :, 0].float())
        loss = segmentation_loss(learner.wrapped(pictures), batch["shares"])
        return {"objective": loss, "loss": loss}

    def validate(self, network: nn.Module) -> dict[str, float]:
        scores = [dice(*self._outlined(network, clip)[1:], IGNORED) for clip in self.held_out]
        return {"val_loss": 1 - float(np.mean(scores))} if scores else {}

    def preview(self, network: nn.Module) -> tuple[np.ndarray, float | None] | None:
        """The given masks above, and the drawn ones below."""
        clips = self.held_out or self.clips
        some = spread_evenly([clip for clip in clips if clip.size == clips[0].size], PREVIEW_CLIPS)
        found = [self._outlined(network, clip) for clip in some]
        pictures = [overlay(each[0][:1], each[row][:1]) for row in (2, 1) for each in found]
        return tile(pictures, len(found)), None

    def publish(self, network: nn.Module) -> None:
        """The generator's stage stores it, as a part of the model."""

    def _outlined(self, network: Any, clip: WindowedClip) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The outlined frames (N, H, W, C), the network's classes, and the given ones."""
        pictures, classes = self.pairs.classes(clip, self.values)
        return pictures.movedim(1, -1).numpy(), network.outline(pictures), classes.numpy()


def read_masks(run: Run, products: Products) -> None:
    """Before anything is trained, so that a bad mask costs no time."""
    config, begun = run.config, run.record.spec
    if not config.masks.time_share:
        return
    clips, masks = [clip for clip in products.clips if clip.entry.mask_file], begun and begun.masks
    if not (masks or clips):
        return
    if not masks and has_checkpoint(run.folder, "generator"):
        logger.warning(
            "This run began without masks, and goes on without. "
            "To use them, give another --out and --init %s.",
            run.folder,
        )
        return
    pairs = run.devices.on_first(lambda: _pairs(run).fill(clips, config.data))
    review = review_masks(clips, pairs, masks.values if masks else ())
    training = [clip for clip in review.usable if clip.entry.split == "train"]
    # A run that has begun goes on without the masks that it can no longer use.
    if not training or (review.faults and not masks):
        more = f" `onetake inspect` lists {len(review.faults) - 1:,} more." * (len(review.faults) > 1)
        raise DataError([*review.faults, "No training clip has a mask that can be used."][0] + more)
    for line in review.explanations:
        say(line)
    for line in [*review.faults[:NAMED_SKIPS], *review.notes]:
        logger.warning("%s", line)
    facts = {c.entry.name: each for c in review.usable if isinstance(each := pairs[c.entry.name], MaskFacts)}
    run.record.notice_masks({name: ", ".join(each.rules) for name, each in facts.items() if each.rules})
    share = config.masks.share if find_backbone(config.model).TAKES_MASKS else 0
    is_turned = any(ON_GRID in each.rules for each in facts.values())
    masks = masks or Masks(values=review.values, share=share, turned_with_clips=is_turned)
    stored = f" (stored as {', '.join(shown(masks.values))})" * (masks.numbers != masks.values)
    frames = sum(len(facts[clip.entry.name].frames) for clip in training)
    say(
        f"Learning the classes {', '.join(map(str, masks.numbers))}{stored} from {frames:,} outlined frames "
        f"of {len(training):,} clips."
    )
    products.masks, products.outlined = masks, review.usable


def _pairs(run: Run) -> MaskPairs:
    return MaskPairs(cache_folder(run.config.cache, run.folder) / "masks")


def fit_segmenter(run: Run, products: Products) -> None:
    config, devices, masks = run.config, run.devices, products.masks
    assert products.spec is not None
    if not masks:
        return
    products.spec = run.record.spec = products.spec.model_copy(update={"masks": masks})
    run.save_record()
    task = SegmenterTask(run, products, _pairs(run), products.outlined, masks.values)
    learner = Learner(_first_network(run, masks), task.settings, devices, sharded=False)
    steps = task.settings.steps or (
        None if config.minutes else min(config.train.steps or 1, MOST_DEFAULT_STEPS)
    )
    trained: Any = Loop(task, learner, run.budget(steps, config.masks.time_share), run).train()
    products.segmenter = trained.to(devices.device)
    if masks.share:
        products.latents = _outline_all(run, products, trained)


def _first_network(run: Run, masks: Masks) -> Segmenter:
    config = run.config
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        network = Segmenter.for_size(
            config.data.channels, len(masks.values), config.masks.width, config.data.size
        )
    initial = None if has_checkpoint(run.folder, SegmenterTask.name) else run.initial()
    if initial and initial.segmenter and initial.spec.masks and initial.spec.masks.values == masks.values:
        say(f"Segmenter from {config.init}. {transfer_weights(initial.segmenter, network)}")
    return network


def _outline_all(run: Run, products: Products, segmenter: Segmenter) -> list[LatentClip]:
    """Cache the masks of each entry's frames beside its latents."""
    digest, devices = weights_digest(segmenter.state_dict()), run.devices
    coded = [replace(c, mask_keys=tuple(cache_key(key, digest) for key in c.keys)) for c in products.latents]
    own = list(zip(products.clips, coded, strict=True))[devices.rank :: devices.count]
    present = run.latents.intact(key for _, each in own for key in each.mask_keys)
    missing = [
        (c, augmentation, key)
        for c, each in own
        for augmentation, key in enumerate(each.mask_keys)
        if key not in present
    ]
    with bar("Outlining") as advance, devices.autocast():
        for done, (clip, augmentation, key) in enumerate(missing, start=1):
            pixels, starts = augmented_frames(clip, augmentation, run.frames, run.config.data)
            classes = segmenter.segment(to_unit_range(pixels.to(devices.device))[None])[0]
            run.latents.write(key, {"classes": classes.cpu(), "starts": torch.tensor(starts)})
            advance(done, len(missing))
    devices.total(len(missing))  # waits for the other processes' entries
    return coded


def _plan(run: Run) -> str:
    if not (count := sum(bool(entry.mask_file) for entry in run.data.entries if entry.split == "train")):
        return ""
    if not run.config.masks.time_share:
        return "off, so the masks are not used"
    return f"learns from the masks of {count:,} clips; a clip's blank frames count as not outlined"


def _summary(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return [f"Its masks match the held-out clips' own at Dice {1 - rows[-1]['val_loss']:.2f}."]


MASKS = Stage("masks", read_masks)
DICE_CURVE = Curve(
    "1 - Dice", {"val_loss": "held out"}, "log", "How far drawn masks are from given ones. It should fall."
)
SEGMENTER = Stage(SegmenterTask.name, fit_segmenter, _plan, [DICE_CURVE], _summary)
