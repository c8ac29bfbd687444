"""Load any model that Onetake can sample from."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from onetake.echolvfm.files import open_model
from onetake.echolvfm.imported import with_statistics
from onetake.errors import ConfigError
from onetake.pipeline import VideoPipeline
from onetake.pipeline.folder import load_tokenizer
from onetake.pipeline.gate import History
from onetake.pipeline.output import VideoOutput
from onetake.system.hardware import pick_device

if TYPE_CHECKING:
    from onetake.run.evidence.screening import RunScreen


def load(
    model: str | Path,
    *,
    device: str | torch.device = "auto",
    tokenizer: str | Path | None = None,
    latent_stats: str | Path | None = None,
    revision: str | None = None,
    checkpoint: str | int | None = None,
) -> VideoPipeline:
    """Load a run, an exported folder or a Hub id, or EchoLVFM's Hub layout or Lightning run.

    A model that was imported, or trained on latents, needs `tokenizer` to make pictures, and an
    imported one also EchoLVFM's scaling file as `latent_stats`. `checkpoint` is "best", "last" or a step of
    a run, whose weights replace the published ones.
    """
    target = pick_device(device)
    pipe = open_model(model, revision)
    if latent_stats:
        pipe.spec = with_statistics(pipe.spec, Path(latent_stats))
    if tokenizer:
        if pipe.tokenizer:
            raise ConfigError(
                f"{model} has its own tokenizer, the only one its latents fit. Leave --tokenizer out."
            )
        if not pipe.spec.decodable:
            raise ConfigError(
                f"{model} holds no latent statistics. Give EchoLVFM's scaling .pt as --latent-stats."
            )
        pipe.tokenizer = load_tokenizer(tokenizer, scaled=False)
        pipe.tokenizer.check_fit(pipe.spec.latent_channels, pipe.spec.time_factor)
    path = Path(model).expanduser().absolute()
    if checkpoint is not None:
        from onetake.run.folder.checkpoint import load_checkpoint  # it imports all that training needs

        load_checkpoint(pipe, path, checkpoint)
    pipe.open_screen = partial(open_screen, path)
    return pipe.to(target)


def open_screen(run: Path, pipe: VideoPipeline) -> "RunScreen":
    from onetake.run.evidence.screening import RunScreen

    return RunScreen(run, pipe)


def _read_history(pipe: VideoPipeline) -> History:
    from onetake.run.evidence.history import history_of

    return history_of(pipe)


def _write_output(made: VideoOutput, out: Path, format: str, publish: str | Sequence[str]) -> list[Path]:
    from onetake.workflows.sample import save_output

    return save_output(made, out, format, publish)


VideoPipeline.read_history, VideoOutput.write = _read_history, _write_output
