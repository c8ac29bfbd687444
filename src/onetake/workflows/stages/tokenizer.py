"""The stage that trains a tokenizer, or takes the one that was given."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from onetake.config.schema import LossWeight, RunConfig
from onetake.data.augment import video_train_augmentations
from onetake.data.batches import RepeatingBatchPlan, spread_evenly
from onetake.data.buckets import Shape
from onetake.data.catalog import Catalog
from onetake.data.frame_cache import FrameCache
from onetake.data.randomness import normal, rng_at
from onetake.data.windows import WindowedClip, playback_rate
from onetake.errors import ConfigError
from onetake.evaluation.fidelity import psnr, ssim
from onetake.evaluation.report import Curve
from onetake.media import tile
from onetake.models.pixels import to_pictures, to_unit_range
from onetake.models.resampling import about_centre
from onetake.models.tokenizers.base import LatentGrid, Tokenizer
from onetake.models.tokenizers.kinds import VAES
from onetake.models.tokenizers.matted import MattedVAE
from onetake.models.tokenizers.speckle import band_mismatch
from onetake.models.tokenizers.vae import CausalVAE
from onetake.pipeline.folder import save_network
from onetake.run.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say
from onetake.system.storage import atomic_folder
from onetake.training.budget import Budget
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.perceptual import PerceptualLoss
from onetake.training.task import Batch, Replayable, to_device
from onetake.training.tuning import transfer_weights
from onetake.workflows.stages.scene import give_scene, scene_of

PIXELS_FOR_LINEAR_CODE = 2**23
VALIDATION_CLIPS = 16
PREVIEW_CLIPS = 4


class TokenizerTask:
    name = "tokenizer"
    memory_settings = (
        "Raise tokenizer.train.accumulate, which this run allows, or start a run with a lower "
        "tokenizer.train.batch_size, tokenizer.crop or tokenizer.width."
    )

    def __init__(
        self,
        config: RunConfig,
        grid: LatentGrid,
        clips: Sequence[WindowedClip],
        cache: FrameCache,
        fps: float | None,
        destination: Path,
        scene: Tensor | None,
    ) -> None:
        """`scene` is the picture of a tokenizer that holds one, uint8 (C, H, W)."""
        self.config, self.settings, self.seed = config.tokenizer, config.tokenizer.train, config.seed
        self.grid, self.cache, self.fps, self.destination = grid, cache, fps, destination
        self.clips, self.scene = [clip for clip in clips if clip.entry.split == "train"], scene
        self.held_out = spread_evenly([clip for clip in clips if clip.entry.split == "val"], VALIDATION_CLIPS)
        shapes = [Shape(min(clip.frames, self.config.crop_frames), *clip.size) for clip in self.clips]
        self.plan = RepeatingBatchPlan(shapes, self.settings.batch_size, self.seed)
        self.augmentations = {
            size: video_train_augmentations(["video"], min(size), min(self.config.crop, max(size)))
            for size in {clip.size for clip in self.clips}
        }
        weights = self.config.perceptual_weight
        is_perceptual = any(weight for _, weight in weights) if isinstance(weights, list) else weights > 0
        self.perceptual = PerceptualLoss(self.config.perceptual_model) if is_perceptual else None

    def rows(self, step: int) -> int:
        return len(self.plan.batch(step))

    def load(self, step: int, rows: range) -> Batch:
        members, grid = self.plan.batch(step), self.grid
        videos, masks, noises = [], [], []
        for row in rows:
            clip, rng = self.clips[members[row]], rng_at(self.seed, self.name, step, row)
            frames = min(clip.frames, self.config.crop_frames)
            start = clip.offset(int(rng.integers(len(clip.starts)))) + int(
                rng.integers(clip.frames - frames + 1)
            )
            pixels = self.cache.read(clip, start, frames)
            if self.scene is not None:  # as further channels, so that it gets the same crop
                pixels = torch.cat([pixels, about_centre(self.scene, clip.size)[:, None].expand_as(pixels)])
            sample = self._crop(pixels, clip.size, rng)
            order = torch.arange(grid.padded_frames(frames))
            videos.append(sample["video"][:, order.clamp(max=frames - 1)])
            masks.append(~sample["padding_mask"] & (order < frames)[:, None, None])
            cells = (side // grid.space_factor for side in sample["video"].shape[2:])
            noises.append(normal(rng, grid.latent_channels, grid.latent_frames(frames), *cells))
        return {
            "video": torch.stack(videos),
            "valid": torch.stack(masks),
            "noise": torch.from_numpy(np.stack(noises)),
        }

    def _crop(self, video: Tensor, size: tuple[int, int], rng: np.random.Generator) -> dict[str, Any]:
        if not self.config.augment:
            # On the block grid, where it will meet these clips. That matters most for a fixed scene.
            cell, crop = self.grid.space_factor, self.config.crop
            top, left = (cell * int(rng.integers(max(side - crop, 0) // cell + 1)) for side in size)
            video = to_unit_range(video[..., top : top + crop, left : left + crop])
            return {"video": video, "padding_mask": torch.zeros_like(video[:1, :1], dtype=torch.bool)}
        sample = {"video": video, "generator": torch.Generator().manual_seed(int(rng.integers(2**63)))}
        for augment in self.augmentations[size].values():
            sample = augment(sample)
        return sample

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        video, valid, noise = to_device(batch, learner.devices.device).values()
        video, *behind = video.split(self.grid.channels, dim=1)
        scene = [each[:, :, :1] for each in behind]
        reconstruction, divergence, speckle, direction_error = learner.wrapped(video, noise, *scene)
        terms = reconstruction_terms(reconstruction, video, valid) | {"kl": divergence.flatten(1).mean(1)}
        if self.config.gradient_weight:
            terms["gradient"] = sum(_difference_error(reconstruction - video, valid, axis) for axis in (3, 4))
        if speckle is not None:  # detached, or the rest of the decoder would draw a fixed pattern instead
            terms["speckle"] = (
                band_mismatch(reconstruction.detach() + speckle, video, valid) + direction_error
            )
        if self.perceptual:
            terms["perceptual"] = self.perceptual.to(video.device)(reconstruction, video, valid)
        weighted = [
            _weight(getattr(self.config, f"{name}_weight"), progress) * term for name, term in terms.items()
        ]
        return {"objective": torch.stack(weighted).sum(0), "loss": terms.pop("l1"), **terms}

    def replayable(self, batch: Batch, progress: float) -> Replayable | None:
        is_scheduled = any(isinstance(value, list) for _, value in self.config)
        return None if self.perceptual or is_scheduled else Replayable(batch, {}, None)

    def validate(self, network: nn.Module) -> dict[str, float]:
        scores = []
        for clip in self.held_out:
            video, result = self._round_trip(network, clip)
            scores.append(
                [(result - video).abs().mean().item(), psnr(result, video).item(), ssim(result, video).item()]
            )
        return (
            dict(zip(("val_loss", "val_psnr", "val_ssim"), np.mean(scores, axis=0).tolist(), strict=True))
            if scores
            else {}
        )

    def preview(self, network: nn.Module) -> tuple[np.ndarray, float | None]:
        pairs = [
            self._round_trip(network, clip)
            for clip in spread_evenly(self.held_out or self.clips, PREVIEW_CLIPS)
        ]
        return tile([to_pictures(pair[side][0]) for side in (0, 1) for pair in pairs], len(pairs)), self.fps

    def publish(self, network: nn.Module) -> None:
        with atomic_folder(self.destination) as partial:
            save_network(network, partial)

    def _round_trip(self, network: Any, clip: WindowedClip) -> tuple[Tensor, Tensor]:
        video = to_unit_range(self.cache.window(clip)[None].to(network.device))
        return video, network.decode(network.encode(video), clip.frames)


def reconstruction_terms(result: Tensor, video: Tensor, valid: Tensor) -> dict[str, Tensor]:
    """Each clip's mean absolute error, and that of its frame differences, over valid pixels."""
    error = result - video
    return {"l1": _mean_absolute(error, valid), "flicker": _difference_error(error, valid, 2)}


def _difference_error(error: Tensor, valid: Tensor, axis: int) -> Tensor:
    pairs = valid.shape[axis] - 1
    return _mean_absolute(error.diff(dim=axis), valid.narrow(axis, 0, pairs) & valid.narrow(axis, 1, pairs))


def _mean_absolute(errors: Tensor, loss_mask: Tensor) -> Tensor:
    total = errors.abs().mul(loss_mask).flatten(1).sum(1)
    return total / (loss_mask.flatten(1).sum(1) * errors.shape[1]).clamp(min=1)


def _weight(weight: LossWeight, progress: float) -> float:
    if not isinstance(weight, list):
        return weight
    shares, values = zip(*sorted(weight), strict=True)
    return float(np.interp(progress, shares, values))


def _trains_tokenizer(run: Run) -> bool:
    """In `train`, a tokenizer from `init` is tuned only if it was given steps."""
    settings = run.config.tokenizer
    if settings.source or run.record.spec or not isinstance(run.data, Catalog):
        return False
    return run.tokenizer is None or bool(settings.train.steps)


def obtain_tokenizer(run: Run, products: Products) -> None:
    settings = run.config.tokenizer
    if _trains_tokenizer(run):
        products.tokenizer = fit_tokenizer(
            run, products.clips, run.budget(settings.train.steps, settings.time_share)
        )
        return
    if isinstance(run.tokenizer, MattedVAE) and products.clips:
        give_scene(run, run.tokenizer, products.clips)
    if run.tokenizer and not (settings.source or run.record.spec) and run.devices.is_first:
        with atomic_folder(
            run.folder / "tokenizer"
        ) as partial:  # so that the run outlives the model of `init`
            save_network(run.tokenizer, partial)


def fit_tokenizer(run: Run, clips: Sequence[WindowedClip], budget: Budget) -> Tokenizer:
    config = run.config
    if run.tokenizer and not isinstance(run.tokenizer, CausalVAE):
        raise ConfigError(
            f"{config.init} has a diffusers VAE, which is used as it is. Only ours can be tuned."
        )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        shape = {name: getattr(config.tokenizer, name) for name in CausalVAE.SHAPE}
        network = VAES[config.tokenizer.type](channels=config.data.channels, **shape)
    scene = None
    if isinstance(network, MattedVAE):
        scene = scene_of(run, clips)
        for each in (network, run.tokenizer):  # or the given one's would be copied over it
            if isinstance(each, MattedVAE):
                each.set_scene(to_unit_range(scene))
    fps, folder = playback_rate(config.data, clips), run.folder / "tokenizer"
    task = TokenizerTask(config, network.grid, clips, run.frames, fps, folder, scene)
    if run.tokenizer:
        say(f"Tokenizer from {config.init}. {transfer_weights(run.tokenizer, network)}")
    else:
        sample = spread_evenly(
            task.clips, max(8, PIXELS_FOR_LINEAR_CODE // (config.data.size**2 * config.data.frames))
        )
        network.fit_linear_code(to_unit_range(run.frames.window(clip)[None]) for clip in sample)
    learner = Learner(network, config.tokenizer.train, run.devices, sharded=False)
    return cast(Tokenizer, Loop(task, learner, budget, run).train())


def describe_training(run: Run) -> str:
    settings = run.config.tokenizer
    shape = f"{settings.time_factor}x{settings.space_factor}x{settings.space_factor}"
    return f"trained here, {shape} pixels to {settings.latent_channels} numbers"


def _plan(run: Run) -> str:
    if _trains_tokenizer(run):
        return describe_training(run)
    if run.tokenizer:
        return run.config.tokenizer.source or "already trained"
    return "none, so samples are latents. Pictures need --tokenizer"


def _summary(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return [
        f"It reconstructs held-out clips with a PSNR of {rows[-1]['val_psnr']:.1f} dB, and a structural "
        f"similarity (SSIM) of {rows[-1]['val_ssim']:.3f}, where 1 is a perfect match."
    ]


TOKENIZER = Stage(
    TokenizerTask.name,
    obtain_tokenizer,
    _plan,
    [
        Curve(
            "absolute error",
            {"loss": "training", "val_loss": "held out"},
            "log",
            "How far a reconstruction is from its clip. Both lines should fall and then level off.",
        ),
        Curve(
            "PSNR (dB)",
            {"val_psnr": "held out"},
            caption="Peak signal-to-noise ratio of the reconstructions, in decibels. Higher is better: each "
            "6 dB more halves the error in the pixels.",
        ),
    ],
    _summary,
)
