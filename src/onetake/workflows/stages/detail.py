"""The stage that trains the detail network, until a critic cannot tell patches of samples from real ones.

Half of its rows are the generator's own clips, since the decoder draws those worse than its training frames.
The others are reconstructions, each set against its own real clip. They show how strong the lost detail is.
A generated clip may get little more than that, or the detail network would try to make up for all that the
generator gets wrong, and draw stripes that are in no clip.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.data.batches import RepeatingBatchPlan, spread_evenly
from onetake.data.buckets import Shape
from onetake.data.caches.parallel import map_clips
from onetake.data.randomness import rng_at
from onetake.data.windows import WindowedClip
from onetake.evaluation.report import Curve
from onetake.models.network import Network
from onetake.models.pixels import to_unit_range
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.models.tokenizers.detail import (
    ANGLES,
    Critic,
    Detail,
    band_energies,
    distance_travelled,
    positions,
)
from onetake.pipeline import VideoPipeline
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.task import Batch, Replayable, to_device
from onetake.workflows.stages.generator import preview_of, publish_model

CROP_BLOCKS, LAGS = 16, (1, 1, 2, 4)  # on a side; frames between the two of a pair
MOST_CLIPS, MOST_NUMBERS = 512, 2**27  # of the generated clips that it learns on, and of the reconstructed
ANCHOR_WEIGHT = 30.0  # of the mean squared change in the means of 2 x 2 blocks
ENERGY_WEIGHT = 4.0  # of the squared error in the logarithms of the band energies
ENERGY_MARGIN = 0.3  # by which a generated clip's may exceed those of the detail that a reconstruction lost
PENALTY_PERIOD = 4  # the critic's gradient is penalised in every fourth update
CRITIC_LOSS = 0.64  # which the penalty's weight steers towards. At 0.69 the critic is guessing
LOG_PENALTIES = (math.log(0.1), math.log(3), math.log(300))  # that weight's lowest, first and highest
ADVERSARIAL = {"betas": (0, 0.99), "weight_decay": 0.1, "clip": 1e3, "ema": 0.1}
MOST_DEFAULT_STEPS = 20_000

Kind = tuple[tuple[int, int], int]  # a clip's size, and its frames up to the longest lag


class Game(Network):
    """The detail network and its critic, which one backward pass trains against each other."""

    HIDDEN = (*(f"detail.{part}" for part in ("down", "coarse", "up", "fine")), "critic")
    MOMENTUM = 0.5  # more would make the two circle each other

    def __init__(self, detail: Detail, critic: Critic) -> None:
        super().__init__()
        self.detail, self.critic = detail, critic
        self.log_penalty = nn.Parameter(torch.tensor([LOG_PENALTIES[1]]))

    def forward(self, batch: Batch, penalises: bool) -> dict[str, Tensor]:
        plain, places, block = batch["plain"].float(), batch["places"], self.detail.block
        made = self.detail(plain, distance_travelled(plain, block), batch["times"], batch["angles"], places)
        anchor = F.avg_pool2d((made - plain).flatten(1, 2), 2 * block).square().mean((1, 2, 3))
        made, real = made.clamp(-1, 1), to_unit_range(batch["real"])
        excess = band_energies(made, plain, block) - band_energies(
            real, batch["reconstructed"].float(), block
        )
        beyond = (excess[:, ::2] - ENERGY_MARGIN).relu()  # the detail's bands alone, without the change's
        paired, unpaired = (each.square().mean((1, 2, 3)) for each in (excess, beyond))
        energy = paired.where(batch["is_paired"], unpaired / 2)
        # The critic sees whole grey levels, as of a real clip. The gradient passes by, with its sign turned.
        made = to_unit_range(((made.detach() + 1) * 127.5).round()) - (made - made.detach())
        both = Critic.inputs(torch.cat([real, made]), places.repeat(2, 1, 1, 1), block)
        of_real, of_made = self.critic(both).float().chunk(2)
        loss = F.softplus(of_made - of_real).mean((1, 2, 3))  # relativistic, as in R3GAN (Huang et al. 2024)
        # The penalty's weight is a Lagrange multiplier: it rises while the critic wins, and else it falls.
        within = self.log_penalty.detach().clamp(LOG_PENALTIES[0], LOG_PENALTIES[2])
        steering = self.log_penalty * (loss.detach() - CRITIC_LOSS) + (self.log_penalty - within).square()
        objective = loss + ANCHOR_WEIGHT * anchor + ENERGY_WEIGHT * energy
        objective = objective + (steering - steering.detach())
        if penalises:
            both = both.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.critic(both).mean((1, 2, 3)).sum(), both, create_graph=True)
            # With more pixels in a block, each has a smaller part in the score.
            penalty = slope.square().sum((1, 2, 3)).view(2, -1).mean(0) * (block / 2) ** 2
            objective = objective + within.exp() * PENALTY_PERIOD * penalty
        return {
            "objective": objective,
            "loss": loss,
            "anchor": anchor,
            "penalty_weight": within.exp().expand_as(loss),
        }


class DetailTask:
    name = "detail"
    memory_settings = "Raise detail.train.accumulate, or start a run with a lower detail.train.batch_size."

    def __init__(self, run: Run, clips: Sequence[WindowedClip], pipe: VideoPipeline) -> None:
        self.run, self.pipe, self.seed = run, pipe, run.config.seed
        self.settings = run.config.detail.train.in_full(**ADVERSARIAL)
        self.clips = [clip for clip in clips if clip.entry.split == "train"]
        self.block = pipe.tokenizer.detail.block
        crops = [
            Shape(1, *(min(side, CROP_BLOCKS * self.block) for side in clip.size)) for clip in self.clips
        ]
        self.plan = RepeatingBatchPlan(crops, self.settings.batch_size, self.seed)
        self.largest = max(clip.frames * math.prod(clip.size) for clip in self.clips)
        self.places: dict[tuple[int, int], Tensor] = {}
        self.generated, self.reconstructed = self._generate(), self._reconstruct()

    def rows(self, step: int) -> int:
        return len(self.plan.batch(step))

    def load(self, step: int, rows: range) -> Batch:
        """Each row is the same crop of a real clip and of a decoded one, in two frames."""
        members, loaded = self.plan.batch(step), defaultdict(list)
        for row in rows:
            kind, rng = _kind(self.clips[members[row]]), rng_at(self.seed, self.name, step, row)
            pairs, like = self.reconstructed[kind], self.generated[kind]
            clip, start, own = pairs[rng.integers(len(pairs))]
            lag, other = min(LAGS[rng.integers(len(LAGS))], clip.frames - 1), like[rng.integers(len(like))]
            first, elsewhen = (int(rng.integers(each.shape[1] - lag)) for each in (own, other))
            y, x = (_crop(side, self.block, rng) for side in clip.size)
            real = self.run.frames.read(clip, start + first, lag + 1)
            real, own, other = (
                video[:, :, y, x][:, [at, at + lag]]
                for video, at in ((real, 0), (own, first), (other, elsewhen))
            )
            loaded["is_paired"].append(torch.tensor(row % 2 == 1))
            loaded["real"].append(real)
            loaded["reconstructed"].append(own)
            loaded["plain"].append(own if row % 2 else other)
            loaded["places"].append(self.places[clip.size][:, y, x][:, :: self.block, :: self.block])
            loaded["times"].append(torch.tensor([0.0, lag]))
            angles = rng.random((ANGLES, *loaded["places"][-1].shape[1:]), dtype=np.float32)
            loaded["angles"].append(torch.from_numpy(2 * math.pi * angles))
        batch = {name: torch.stack(each) for name, each in loaded.items()}
        return batch | {"penalises": torch.tensor(step % PENALTY_PERIOD == 0)}

    def losses(self, learner: Learner, batch: Batch, progress: float) -> dict[str, Tensor]:
        return learner.wrapped(
            to_device(_without_choice(batch), learner.devices.device), bool(batch["penalises"])
        )

    def replayable(self, batch: Batch, progress: float) -> Replayable | None:
        return Replayable(_without_choice(batch), {"penalises": batch["penalises"]}, None)

    def validate(self, network: nn.Module) -> dict[str, float]:
        return {}

    def preview(self, network: nn.Module) -> tuple[np.ndarray, float | None] | None:
        return preview_of(self.pipeline(network), self.seed)

    def publish(self, network: nn.Module) -> None:
        publish_model(self.pipeline(network), self.run)

    def pipeline(self, game: Any) -> VideoPipeline:
        pipe, tokenizer = self.pipe, copy.deepcopy(self.pipe.tokenizer)
        tokenizer.detail.load_state_dict(game.detail.state_dict())
        return VideoPipeline(pipe.generator, tokenizer, pipe.spec, pipe.segmenter)

    def _generate(self) -> dict[Kind, list[Tensor]]:
        pipe, generated = self.pipe, {}
        of_latents, factor = VideoPipeline(pipe.generator, None, pipe.spec), pipe.tokenizer.grid.space_factor
        for (size, frames), like in self._examples(MOST_CLIPS // math.isqrt(pipe.spec.default_steps)).items():
            labels = [pipe.spec.labels.within_range(clip.entry.labels) for clip in like]
            longest, cells = max(clip.frames for clip in like), (size[0] // factor, size[1] // factor)
            made = of_latents(frames=longest, conditions=labels, seed=self.seed, size=cells).latents
            generated[size, frames] = self._decoded(lambda latents: latents[None], made)
            blocks = positions(size[0] // self.block, size[1] // self.block, torch.device("cpu"))
            self.places[size] = F.interpolate(blocks[None], scale_factor=self.block)[0]
        return generated

    def _reconstruct(self) -> dict[Kind, list[tuple[WindowedClip, int, Tensor]]]:
        """Windows of training clips, each with the frame that it starts at, and as it is decoded."""
        tokenizer, rng, pairs = self.pipe.tokenizer, rng_at(self.seed, self.name), {}

        def encode(window: tuple[WindowedClip, int]) -> Tensor:
            pixels = self.run.frames.read(*window, window[0].frames)
            return tokenizer.encode(to_unit_range(pixels[None].to(tokenizer.device)))

        for kind, clips in self._examples(MOST_CLIPS).items():
            windows = [(clip, clip.offset(int(rng.integers(len(clip.starts))))) for clip in clips]
            pairs[kind] = [(*a, b) for a, b in zip(windows, self._decoded(encode, windows), strict=True)]
        return pairs

    def _decoded(self, latents_of: Callable[[Any], Tensor], items: Any) -> list[Tensor]:
        """Clips without detail, (C, T, H, W) on the host."""
        tokenizer = self.pipe.tokenizer

        def decode(item: Any) -> Tensor:
            return tokenizer.decode(latents_of(item).to(tokenizer.device))[0].half().cpu()

        return list(map_clips(decode, items, tokenizer.device, self.largest, tokenizer))

    def _examples(self, most: int) -> dict[Kind, list[WindowedClip]]:
        """About `most` training clips, as far as memory allows, and at least one of each kind."""
        kinds = defaultdict(list)
        for clip in self.clips:
            kinds[_kind(clip)].append(clip)
        most = min(
            most, 4 * len(self.clips), MOST_NUMBERS // (self.largest * self.pipe.tokenizer.grid.channels)
        )
        counts = {kind: max(1, most * len(clips) // len(self.clips)) for kind, clips in kinds.items()}
        return {kind: spread_evenly(kinds[kind] * -(-n // len(kinds[kind])), n) for kind, n in counts.items()}


def _kind(clip: WindowedClip) -> Kind:
    return clip.size, min(clip.frames, max(LAGS) + 1)


def _crop(side: int, block: int, rng: np.random.Generator) -> slice:
    """Of whole blocks. Crops at the border are favoured, or few would hold it."""
    spare = max(side // block - CROP_BLOCKS, 0)
    start = min(max(int(rng.integers(-4, spare + 5)), 0), spare)
    return slice(start * block, (start + CROP_BLOCKS) * block)


def _without_choice(batch: Batch) -> Batch:
    return {name: each for name, each in batch.items() if name != "penalises"}


def fit_detail(run: Run, products: Products) -> None:
    config, pipe = run.config, products.pipe
    assert pipe is not None
    if not (config.detail.time_share and products.clips):
        return
    tokenizer = copy.deepcopy(pipe.tokenizer)
    assert isinstance(tokenizer, FrameAutoencoder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        if tokenizer.detail is None:
            tokenizer.add_detail(config.detail.width)
        assert tokenizer.detail is not None
        critic = Critic(tokenizer.grid.channels, config.detail.width, tokenizer.detail.block)
        game = Game(copy.deepcopy(tokenizer.detail), critic)
    pipe = VideoPipeline(pipe.generator, tokenizer.to(run.devices.device), pipe.spec, pipe.segmenter)
    task = DetailTask(run, products.clips, pipe)
    steps = task.settings.steps or (
        None if config.minutes else min(config.train.steps or 1, MOST_DEFAULT_STEPS)
    )
    learner = Learner(game.requires_grad_(), task.settings, run.devices, sharded=False)
    products.pipe = task.pipeline(Loop(task, learner, run.budget(steps), run).train())
    products.tokenizer = products.pipe.tokenizer


def _plan(run: Run) -> str:
    return "a last network adds speckle and sharp edges" if run.config.detail.time_share else ""


DETAIL = Stage(
    DetailTask.name,
    fit_detail,
    _plan,
    [
        Curve(
            "the critic's loss",
            {"loss": "training"},
            caption="At 0.69 the critic cannot tell patches of generated clips from real ones. The lower "
            "the line ends, the more easily it can.",
        )
    ],
    most_clips=MOST_CLIPS // 4,
)
