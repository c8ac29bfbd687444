"""Load any model that Onetake can sample from."""

from pathlib import Path

import torch

from onetake.echolvfm.files import find_files, import_model
from onetake.echolvfm.latents import read_statistics
from onetake.errors import ConfigError, ModelError
from onetake.hardware import pick_device
from onetake.models.tokenizer import Tokenizer
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.pipeline.folder import fetch, find_model, load_tokenizer


def load(
    model: str | Path,
    *,
    device: str | torch.device = "auto",
    tokenizer: str | Path | None = None,
    latent_stats: str | Path | None = None,
    revision: str | None = None,
) -> VideoPipeline:
    """Load a run, an exported folder or a Hub id, or EchoLVFM's Hub layout or Lightning run.

    A model that was imported, or trained on latents, needs `tokenizer` to make pictures, and an
    imported one also EchoLVFM's scaling file as `latent_stats`.
    """
    target = pick_device(device)
    pipe = load_model(model, revision)
    spec = with_statistics(pipe.spec, Path(latent_stats)) if latent_stats else pipe.spec
    decoder = pipe.tokenizer
    if tokenizer:
        if decoder:
            raise ConfigError(
                f"{model} has its own tokenizer, the only one its latents fit. Leave --tokenizer out."
            )
        if not spec.decodable:
            raise ConfigError(
                f"{model} holds no latent statistics. Give EchoLVFM's scaling .pt as --latent-stats."
            )
        decoder = load_tokenizer(tokenizer, scaled=False)
        check_fit(decoder, spec.latent_channels, spec.time_factor)
    return VideoPipeline(pipe.generator, decoder, spec).to(target)


def load_model(model: str | Path, revision: str | None = None) -> VideoPipeline:
    path = fetch(model, revision)
    theirs = None if find_model(path) else find_files(path)
    return import_model(*theirs) if theirs else VideoPipeline.from_pretrained(path)


def with_statistics(spec: ModelSpec, path: Path) -> ModelSpec:
    if spec.decodable:
        raise ConfigError("This model needs no latent statistics, or has its own. Leave --latent-stats out.")
    mean, std = read_statistics(path)
    if len(mean) != spec.latent_channels:
        raise ModelError(
            f"{path} is for {len(mean)} channels, and the model's latents have {spec.latent_channels}."
        )
    scaled = (std * torch.tensor(spec.latent_std)).tolist()
    return spec.model_copy(update={"latent_mean": mean.tolist(), "latent_std": scaled, "decodable": True})


def check_fit(tokenizer: Tokenizer, latent_channels: int, time_factor: int) -> None:
    grid = tokenizer.grid
    if (grid.latent_channels, grid.time_factor) != (latent_channels, time_factor):
        raise ModelError(
            f"The latents have {latent_channels} channels and {time_factor}x compression in time, but this "
            f"tokenizer's have {grid.latent_channels} and {grid.time_factor}x. Give the one that made them."
        )
