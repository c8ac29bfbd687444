"""The stage that trains a tokenizer, or takes the one that was given."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.data.augment import video_train_augmentations
from onetake.data.batches import RepeatingBatchPlan, spread_evenly
from onetake.data.buckets import Shape
from onetake.data.catalog import Catalog
from onetake.data.randomness import normal, rng_at
from onetake.data.warps import draw_warps, warped
from onetake.data.windows import WindowedClip, playback_rate
from onetake.errors import ConfigError
from onetake.evaluation.realism.fidelity import psnr, ssim
from onetake.evaluation.report import Curve
from onetake.media import tile
from onetake.models.pixels import to_pictures, to_unit_range
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline.folder import save_network
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say
from onetake.system.storage import atomic_folder
from onetake.training.budget import Budget
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.task import Batch, Replayable, to_device

LATENT_NOISE = 0.3  # at most, so that latents which are a little off decode well
# With few clips half of the frames are warped, or the decoder would draw only those clips well. Warps also
# cost sharpness, so beyond that count their share falls with its square.
MOST_WARPED, FEW_CLIPS = 0.5, 280
# A few frames get far more noise. A decoder that never saw such latents turns some into white blots.
FAR_SHARE, FAR_NOISE = 1 / 16, 1.8
LATENT_WEIGHT = 2e-3  # of their mean square, or they would outgrow that noise
VALIDATION_CLIPS = 16
PREVIEW_CLIPS = 4


class TokenizerTask:
    name = "tokenizer"
    memory_settings = (
        "Raise tokenizer.train.accumulate, which this run allows, or start a run with a lower "
        "tokenizer.train.batch_size or tokenizer.width."
    )

    def __init__(self, run: Run, clips: Sequence[WindowedClip]) -> None:
        config = run.config
        self.config, self.settings, self.seed = (
            config.tokenizer,
            config.tokenizer.train.in_full(),
            config.seed,
        )
        self.cache, self.fps, self.destination = (
            run.frames,
            playback_rate(config.data, clips),
            run.folder / self.name,
        )
        self.clips = [clip for clip in clips if clip.entry.split == "train"]
        self.held_out = spread_evenly([clip for clip in clips if clip.entry.split == "val"], VALIDATION_CLIPS)
        shapes = [Shape(1, *clip.size) for clip in self.clips]
        self.plan = RepeatingBatchPlan(shapes, self.settings.batch_size, self.seed)

    def rows(self, step: int) -> int:
        return len(self.plan.batch(step))

    def load(self, step: int, rows: range) -> Batch:
        members, factor, loaded = self.plan.batch(step), self.config.space_factor, defaultdict(list)
        for row in rows:
            clip, rng = self.clips[members[row]], rng_at(self.seed, self.name, step, row)
            start = clip.offset(int(rng.integers(len(clip.starts)))) + int(rng.integers(clip.frames))
            pixels = self.cache.read(clip, start, 1)
            frame, valid = self._augmented(pixels, rng)
            noise = normal(rng, self.config.latent_channels, *(side // factor for side in frame.shape[1:]))
            loaded["frames"].append(frame)
            loaded["valid"].append(valid)
            most = FAR_NOISE if rng.random() < FAR_SHARE else LATENT_NOISE
            loaded["noise"].append(torch.from_numpy(noise * (most * rng.random())))
        return {name: torch.stack(each) for name, each in loaded.items()}

    def _augmented(self, pixels: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """uint8 (C, 1, H, W) to a frame in [-1, 1], and (1, H, W), false where it is padded."""
        size = pixels.shape[2:]
        if not self.config.augment:
            frame = to_unit_range(pixels[:, 0])
            if rng.random() < MOST_WARPED * min(FEW_CLIPS / len(self.clips), 1) ** 2:
                frame = warped(frame[None], draw_warps(rng, 1))[0]
            return frame, torch.ones(1, *size, dtype=torch.bool)
        sample: Any = {"video": pixels, "generator": torch.Generator().manual_seed(int(rng.integers(2**63)))}
        for augment in video_train_augmentations(["video"], min(size), max(*size, 16)).values():
            sample = augment(sample)
        height, width = (-side % self.config.space_factor for side in sample["video"].shape[2:])
        frame, valid = (
            F.pad(each[:, 0], (0, width, 0, height)) for each in (sample["video"], ~sample["padding_mask"])
        )
        return frame, valid

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        frames, valid, noise = to_device(batch, learner.devices.device).values()
        decoded, latents = learner.wrapped(frames, noise)
        absolute, whole = reconstruction_loss(decoded, frames, valid)
        return {"objective": whole + LATENT_WEIGHT * latents.square().mean((1, 2, 3)), "loss": absolute}

    def replayable(self, batch: Batch, progress: float) -> Replayable | None:
        return Replayable(batch, {}, None)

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


def reconstruction_loss(decoded: Tensor, frames: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Each frame's mean |e|, and |e| + (|dx e| + |dy e| + rms e) / 2, for an error e that is 0 in padding.

    The differences keep edges. The root mean square keeps small things, which an absolute error gives up.
    """
    is_clipped = (frames.abs() == 1) & (decoded * frames > 1)  # beyond black or white is no error
    error = (decoded - frames) * (valid & ~is_clipped)
    absolute, down, across = (
        each.abs().mean((1, 2, 3)) for each in (error, error.diff(dim=2), error.diff(dim=3))
    )
    return absolute, absolute + (down + across + (error.square().mean((1, 2, 3)) + 1e-8).sqrt()) / 2


def _trains_tokenizer(run: Run) -> bool:
    if run.config.tokenizer.source or run.record.spec or not isinstance(run.data, Catalog):
        return False
    return isinstance(run.tokenizer, FrameAutoencoder | None)


def obtain_tokenizer(run: Run, products: Products) -> None:
    settings = run.config.tokenizer
    if _trains_tokenizer(run):
        budget = run.budget(settings.train.steps, settings.time_share)
        products.tokenizer = fit_tokenizer(run, products.clips, budget)
    elif run.tokenizer and not (settings.source or run.record.spec) and run.devices.is_first:
        with atomic_folder(
            run.folder / "tokenizer"
        ) as partial:  # so that the run outlives the model of `init`
            save_network(run.tokenizer, partial)


def fit_tokenizer(run: Run, clips: Sequence[WindowedClip], budget: Budget) -> Tokenizer:
    config, given = run.config, run.tokenizer
    if not isinstance(given, FrameAutoencoder | None):
        raise ConfigError(
            f"{config.init or run.folder} has a diffusers VAE or an earlier release's tokenizer, which is "
            "used as it is. Train a new one, with another --out and without --init."
        )
    if given:
        say(f"Tokenizer from {config.init}.")
        network = copy.deepcopy(given)
    else:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.seed)
            shape = {name: getattr(config.tokenizer, name) for name in FrameAutoencoder.SHAPE}
            network = FrameAutoencoder(channels=config.data.channels, **shape)
    network.register_to_config(trained_size=config.data.size)
    if network.detail:  # it has a stage of its own
        network.detail.requires_grad_(False)
    learner = Learner(network, config.tokenizer.train.in_full(), run.devices, sharded=False)
    return cast(Tokenizer, Loop(TokenizerTask(run, clips), learner, budget, run).train())


def describe_training(run: Run) -> str:
    settings = run.config.tokenizer
    verb, side = "tuned" if run.tokenizer else "trained", settings.space_factor
    return f"{verb} here; it compresses each {side}x{side} pixels to {settings.latent_channels} numbers"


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
