"""The stage that trains the detail network, until a critic cannot tell patches of samples from real ones.

It learns on the generator's own clips, and not on reconstructions: the decoder draws its training frames
far better than new ones, so reconstructions would teach it to add too little.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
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
from onetake.models.tokenizers.detail import ANGLES, Critic, Detail, distance_travelled, positions
from onetake.pipeline import VideoPipeline
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.task import Batch, Replayable, to_device
from onetake.workflows.stages.generator import preview_of, publish_model

CROP, LAGS = 32, (1, 1, 2, 4)  # pixels; frames between the two of a pair
MOST_CLIPS, MOST_NUMBERS = 512, 2**27  # of the generated clips that it learns on
ANCHOR_WEIGHT = 10.0  # of the mean change in the picture at a quarter size
PENALTY_WEIGHT, PENALTY_PERIOD = 5.0, 4  # of the critic's squared gradient, in every fourth update
ADVERSARIAL = {"optimizer": "adamw", "betas": (0, 0.99), "ema": 0.1, "schedule": {"lr_type": "FIXED"}}
MOST_DEFAULT_STEPS = 20_000

Kind = tuple[tuple[int, int], int]  # a clip's size, and its frames up to the longest lag


class Game(Network):
    """The detail network and its critic, which one backward pass trains against each other."""

    def __init__(self, detail: Detail, critic: Critic) -> None:
        super().__init__()
        self.detail, self.critic = detail, critic

    def forward(self, batch: Batch, penalises: bool) -> dict[str, Tensor]:
        plain, places = batch["plain"].float(), batch["places"]
        made = self.detail(plain, distance_travelled(plain), batch["times"], batch["angles"], places)
        anchor = F.avg_pool2d((made - plain).flatten(1, 2), 4).abs().mean((1, 2, 3))
        # The critic sees whole grey levels, as of a real clip. The gradient passes by, with its sign turned.
        made = made.clamp(-1, 1)
        made = to_unit_range(((made.detach() + 1) * 127.5).round()) - (made - made.detach())
        both = Critic.inputs(torch.cat([to_unit_range(batch["real"]), made]), places.repeat(2, 1, 1, 1))
        of_real, of_made = self.critic(both).float().chunk(2)
        loss = F.softplus(of_made - of_real).mean((1, 2, 3))  # relativistic, as in R3GAN (Huang et al. 2024)
        objective = loss + ANCHOR_WEIGHT * anchor
        if penalises:
            both = both.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.critic(both).mean((1, 2, 3)).sum(), both, create_graph=True)
            penalty = slope.square().sum((1, 2, 3)).view(2, -1).mean(0)
            objective = objective + PENALTY_WEIGHT * PENALTY_PERIOD * penalty
        return {"objective": objective, "loss": loss, "anchor": anchor}


class DetailTask:
    name = "detail"
    memory_settings = "Raise detail.train.accumulate, or start a run with a lower detail.train.batch_size."

    def __init__(self, run: Run, clips: Sequence[WindowedClip], pipe: VideoPipeline) -> None:
        self.run, self.pipe, self.seed = run, pipe, run.config.seed
        self.settings = run.config.detail.train.in_full(**ADVERSARIAL)
        self.clips = [clip for clip in clips if clip.entry.split == "train"]
        crops = [Shape(1, *(min(side, CROP) for side in clip.size)) for clip in self.clips]
        self.plan = RepeatingBatchPlan(crops, self.settings.batch_size, self.seed)
        self.places: dict[tuple[int, int], Tensor] = {}
        self.generated = self._generate()

    def rows(self, step: int) -> int:
        return len(self.plan.batch(step))

    def load(self, step: int, rows: range) -> Batch:
        """Each row is the same crop of a real clip and of a generated one, in two frames."""
        members, loaded = self.plan.batch(step), defaultdict(list)
        for row in rows:
            clip, rng = self.clips[members[row]], rng_at(self.seed, self.name, step, row)
            lag, like = min(LAGS[rng.integers(len(LAGS))], clip.frames - 1), self.generated[_kind(clip)]
            plain = like[rng.integers(len(like))]
            start = clip.offset(int(rng.integers(len(clip.starts)))) + int(rng.integers(clip.frames - lag))
            first = int(rng.integers(plain.shape[1] - lag))
            y, x = (_crop(side, rng) for side in clip.size)
            loaded["real"].append(self.run.frames.read(clip, start, lag + 1)[:, :, y, x][:, [0, lag]])
            loaded["plain"].append(plain[:, :, y, x][:, [first, first + lag]])
            loaded["places"].append(self.places[clip.size][:, y, x][:, ::2, ::2])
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
        """Decoded clips without detail, (C, T, H, W) on the host, of each kind of training clip."""
        pipe, tokenizer, kinds = self.pipe, self.pipe.tokenizer, defaultdict(list)
        for clip in self.clips:
            kinds[_kind(clip)].append(clip)
        largest = max(clip.frames * math.prod(clip.size) for clip in self.clips)
        most = min(MOST_CLIPS // math.isqrt(pipe.spec.default_steps), 4 * len(self.clips))
        most = min(most, MOST_NUMBERS // (largest * tokenizer.grid.channels))
        of_latents, generated = VideoPipeline(pipe.generator, None, pipe.spec), {}

        def decode(latents: Tensor) -> Tensor:
            return tokenizer.decode(latents[None].to(tokenizer.device))[0].half().cpu()

        for (size, frames), clips in kinds.items():
            cells = (size[0] // tokenizer.grid.space_factor, size[1] // tokenizer.grid.space_factor)
            count, longest = max(1, most * len(clips) // len(self.clips)), max(clip.frames for clip in clips)
            like = spread_evenly(clips * -(-count // len(clips)), count)
            labels = [pipe.spec.labels.within_range(clip.entry.labels) for clip in like]
            made = of_latents(frames=longest, conditions=labels, seed=self.seed, size=cells).latents
            assert made is not None
            generated[size, frames] = list(map_clips(decode, made, tokenizer.device, largest, tokenizer))
            halves = positions(size[0] // 2, size[1] // 2, torch.device("cpu"))
            self.places[size] = F.interpolate(halves[None], scale_factor=2)[0]
        return generated


def _kind(clip: WindowedClip) -> Kind:
    return clip.size, min(clip.frames, max(LAGS) + 1)


def _crop(side: int, rng: np.random.Generator) -> slice:
    """On even pixels. Crops at the border are favoured, or few would hold it."""
    spare = max(side - CROP, 0) // 2
    start = 2 * min(max(int(rng.integers(-4, spare + 5)), 0), spare)
    return slice(start, start + CROP)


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
        game = Game(copy.deepcopy(tokenizer.detail), Critic(tokenizer.grid.channels, config.detail.width))
    pipe = VideoPipeline(pipe.generator, tokenizer.to(run.devices.device), pipe.spec, pipe.segmenter)
    task = DetailTask(run, products.clips, pipe)
    steps = task.settings.steps or (
        None if config.minutes else min(config.train.steps or 1, MOST_DEFAULT_STEPS)
    )
    learner = Learner(game.requires_grad_(), task.settings, run.devices, sharded=False)
    products.pipe = task.pipeline(Loop(task, learner, run.budget(steps), run).train())
    products.tokenizer = products.pipe.tokenizer


def _plan(run: Run) -> str:
    return "learns on the generator's clips, against a critic" if run.config.detail.time_share else ""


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
