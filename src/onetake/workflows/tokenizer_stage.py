"""The stages up to a tokenizer: decode the clips, then train one or take the one given."""

import logging
from collections.abc import Sequence
from typing import cast

import torch

from onetake.data.batches import evenly
from onetake.data.catalog import Entry
from onetake.data.windows import WindowedClip, plan_windows, playback_rate
from onetake.errors import ConfigError, RunError
from onetake.models.pixels import to_unit_range
from onetake.models.tokenizer import Tokenizer
from onetake.models.vae import CausalVAE
from onetake.pipeline.folder import save_network
from onetake.progress import say
from onetake.storage import atomic_folder
from onetake.training.budget import Budget
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.training.tokenizer_task import TokenizerTask
from onetake.training.tuning import transfer_weights
from onetake.workflows.opening import Run

logger = logging.getLogger(__name__)

PIXELS_FOR_LINEAR_CODE = 2**23


def plan_clips(run: Run, entries: Sequence[Entry]) -> list[WindowedClip]:
    config = run.config
    factor = run.tokenizer.grid.space_factor if run.tokenizer else config.tokenizer.space_factor
    return plan_windows([entry for entry in entries if entry.split != "test"], config.data, factor)


def decode_clips(run: Run, clips: Sequence[WindowedClip]) -> None:
    devices = run.devices
    decoded = run.frames.fill(clips[devices.rank :: devices.count], run.config.data)
    say(f"Decoded {devices.total(decoded):,} of {len(clips):,} clips.")


def trains_tokenizer(run: Run) -> bool:
    """In `train`, a tokenizer from `init` is tuned only if it was given steps."""
    settings = run.config.tokenizer
    return not (settings.source or run.record.spec) and (run.tokenizer is None or bool(settings.train.steps))


def obtain_tokenizer(run: Run, clips: Sequence[WindowedClip], budget: Budget) -> Tokenizer:
    if trains_tokenizer(run):
        return fit_tokenizer(run, clips, budget)
    assert run.tokenizer is not None
    keep_inherited(run, run.tokenizer)
    return run.tokenizer


def keep_inherited(run: Run, tokenizer: Tokenizer) -> None:
    """A tokenizer that came with `init` is saved, so that the run outlives that model."""
    if not (run.config.tokenizer.source or run.record.spec) and run.devices.is_first:
        with atomic_folder(run.folder / "tokenizer") as partial:
            save_network(tokenizer, partial)


def fit_tokenizer(run: Run, clips: Sequence[WindowedClip], budget: Budget) -> Tokenizer:
    config = run.config
    if run.tokenizer and not isinstance(run.tokenizer, CausalVAE):
        raise ConfigError(
            f"{config.init} has a diffusers VAE, which is used as it is. Only ours can be tuned."
        )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        shape = {name: getattr(config.tokenizer, name) for name in CausalVAE.SHAPE}
        network = CausalVAE(channels=config.data.channels, **shape)
    task = TokenizerTask(
        config, network.grid, clips, run.frames, playback_rate(config.data, clips), run.folder / "tokenizer"
    )
    if run.tokenizer:
        say(f"Tokenizer from {config.init}. {transfer_weights(run.tokenizer, network)}")
    else:
        sample = evenly(
            task.clips, max(8, PIXELS_FOR_LINEAR_CODE // (config.data.size**2 * config.data.frames))
        )
        network.fit_linear_code(to_unit_range(run.frames.window(clip)[None]) for clip in sample)
    learner = Learner(network, config.tokenizer.train, run.devices, sharded=False)
    return cast(Tokenizer, Loop(task, learner, budget, run).train())


def notice_tokenizer(run: Run, tokenizer: Tokenizer) -> None:
    """The generator's latents mean nothing to another encoder."""
    record, name = run.record, run.config.tokenizer.source or run.folder / "tokenizer"
    encoder, whole = tokenizer.digest(with_decoder=False), tokenizer.digest(with_decoder=True)
    if record.encoder not in (None, encoder):
        raise RunError(
            f"The tokenizer {name} changed since this run began. Restore it, or give another --out."
        )
    if record.tokenizer not in (None, whole):
        logger.warning(
            "The decoder of the tokenizer %s changed since this run began. The new one is used.", name
        )
    record.encoder, record.tokenizer = encoder, whole
