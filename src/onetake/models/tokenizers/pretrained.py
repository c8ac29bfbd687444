"""diffusers' image and video VAEs behind the tokenizer interface."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import diffusers
import torch
from accelerate import init_empty_weights
from diffusers.configuration_utils import register_to_config
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor

from onetake.errors import DataError, ModelError, known_names
from onetake.models.tokenizers.base import Tokenizer, repeat_edges
from onetake.models.tokenizers.vae_families import FAMILIES
from onetake.system.hub import folder_credit
from onetake.system.libraries import check_call
from onetake.system.storage import check_version

FORMAT_VERSION = 1


class PretrainedTokenizer(Tokenizer):
    """Holds the VAE's config and weights, so a saved one needs nothing else.

    `channels=1` on a colour VAE repeats grey on the way in and averages on the way out.
    `scaled` applies the latent scaling of the VAE's own pipeline.
    """

    @register_to_config
    def __init__(
        self,
        vae_class: str,
        vae_config: dict[str, Any],
        channels: int | None = None,
        scaled: bool = True,
        format_version: int = FORMAT_VERSION,
    ) -> None:
        super().__init__()
        check_version(format_version, FORMAT_VERSION, "This tokenizer")
        self.vae = _supported_class(vae_class).from_config(vae_config)
        self.family = FAMILIES[vae_class](self.vae)
        native = self.family.grid
        if channels not in (None, 1, native.channels):
            raise ModelError(
                f"This VAE takes {native.channels}-channel frames and the data has {channels} channels. "
                "Use a VAE for colour, or make the data grey."
            )
        self.grid = replace(native, channels=channels or native.channels)
        if scaled:
            self._check_statistics()
        self.eval()

    def register_to_config(self, **entries: Any) -> None:
        # from_pretrained notes the folder it read, and the next save would publish that path.
        entries.pop("_name_or_path", None)
        super().register_to_config(**entries)

    def _encode(self, video: Tensor) -> Tensor:
        video = repeat_edges(video, (self.grid.time_factor, 1, 1), offset=1)
        pixels = video.to(self.vae.dtype).expand(-1, self.family.grid.channels, -1, -1, -1)
        latents = self.family.encode(pixels).float()
        frames, height, width = video.shape[2:]
        space = self.grid.space_factor
        if latents.shape[2:] != (self.grid.latent_frames(frames), height // space, width // space):
            raise ModelError(
                f"The VAE turned {(frames, height, width)} into {tuple(latents.shape[2:])}, which is not the "
                f"{self.grid.time_factor}x in time and {space}x in space that its config states. Correct it."
            )
        mean, scale = self._scaling(latents)
        return (latents - mean) * scale

    def _decode(self, latents: Tensor) -> Tensor:
        if latents.ndim != 5 or latents.shape[1] != self.grid.latent_channels:
            raise DataError(
                f"This tokenizer decodes latents of shape (B, {self.grid.latent_channels}, T, H, W), "
                f"not {tuple(latents.shape)}. Use the tokenizer that made them."
            )
        mean, scale = self._scaling(latents)
        video = self.family.decode((latents / scale + mean).to(self.vae.dtype)).float()
        return video if video.shape[1] == self.grid.channels else video.clamp_(-1, 1).mean(1, keepdim=True)

    def _scaling(self, latents: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """(mean, scale), each a number or (latent_channels, T', 1, 1)."""
        mean, std, factor = self.family.scaling() if self.config.scaled else (None, None, 1.0)

        def per_frame(values: Any) -> Tensor:
            table = torch.as_tensor(values, device=latents.device).float().view(latents.shape[1], -1)
            # Cosmos lists 16 latent frames, and its pipeline fails on more. Later ones reuse the last.
            frames = torch.arange(latents.shape[2], device=latents.device).clamp(max=table.shape[1] - 1)
            return table[:, frames, None, None]

        return 0.0 if mean is None else per_frame(mean), factor if std is None else factor / per_frame(std)

    def _check_statistics(self) -> None:
        for values in self.family.scaling()[:2]:
            if values is not None and len(values) % self.grid.latent_channels:
                raise ModelError(
                    f"The VAE's config lists {len(values)} values in latents_mean or latents_std for "
                    f"{self.grid.latent_channels} latent channels. Correct the config."
                )


def wrap_vae(vae: Any, *, channels: int | None = None, scaled: bool = True) -> PretrainedTokenizer:
    """A tokenizer that shares the weights of `vae`, and leaves `vae` as it is."""
    config = {key: value for key, value in vae.config.items() if not key.startswith("_")}
    with init_empty_weights(include_buffers=False):
        tokenizer = PretrainedTokenizer(
            vae_class=type(vae).__name__, vae_config=config, channels=channels, scaled=scaled
        )
    tokenizer.vae.load_state_dict(vae.state_dict(), assign=True)
    return tokenizer.to(vae.device)


def load_pretrained_vae(
    location: str, *, channels: int | None = None, scaled: bool = True, **hub_options: Any
) -> PretrainedTokenizer:
    """Load from a folder or from `owner/name[/subfolder]` on the Hub. A pipeline's `vae/` is found too."""
    source, subfolder, class_name, config = _find_vae(str(location), hub_options)
    vae_class = _supported_class(class_name)
    try:
        # diffusers prefers safetensors, and reads a pickle with torch's weights-only loader.
        vae, report = vae_class.from_pretrained(
            source, subfolder=subfolder, output_loading_info=True, **hub_options
        )
    except Exception as error:  # the Hub client, the config and each weight format have errors of their own
        check_call(error)
        raise ModelError(
            f"Cannot load the VAE at {location}: {_first_line(error)} Copy or download it again."
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"The VAE at {location} lacks {len(missing)} of its weights, such as {missing[0]}. "
            "Copy or download it again."
        )
    tokenizer = wrap_vae(vae, channels=channels, scaled=scaled)
    tokenizer.credits = [folder_credit(Path(source) if Path(source).is_dir() else config.parent)]
    return tokenizer


def is_hub_id(location: str) -> bool:
    parts = Path(location).parts
    return len(parts) >= 2 and not location.startswith((".", "~")) and not Path(parts[0]).exists()


def _supported_class(name: str) -> Any:
    if name not in FAMILIES:
        raise ModelError(f"A model of class {name} cannot be a tokenizer. {known_names(name, FAMILIES)}")
    return getattr(diffusers, name)


def _find_vae(location: str, hub_options: dict[str, Any]) -> tuple[str, str, str, Path]:
    """The folder or Hub repository, the subfolder in it, the class that the config there names, and that."""
    folder = Path(location).expanduser()
    parts = folder.parts
    local = folder.is_dir()
    inner: tuple[str, ...]
    if local:
        source, inner = str(folder), ()
    elif is_hub_id(location):
        source, inner = "/".join(parts[:2]), parts[2:]
    else:
        raise ModelError(f"There is no folder {location}. Give a VAE's folder, or a Hub id as owner/name.")

    found = []
    for subfolder in ("/".join(inner), "/".join((*inner, "vae"))):
        name = f"{subfolder}/config.json".lstrip("/")
        try:
            path = Path(source, name) if local else Path(hf_hub_download(source, name, **hub_options))
            class_name = str(json.loads(path.read_text(encoding="utf-8")).get("_class_name", "unknown"))
        except (FileNotFoundError, NotADirectoryError, EntryNotFoundError):
            continue
        except Exception as error:  # a damaged file, or any failure of the Hub client
            cure = "Copy it again." if local else "Check the Hub id, your access to it and the network."
            raise ModelError(f"Cannot read {name} of {source}: {_first_line(error)} {cure}") from error
        found.append((source, subfolder, class_name, path))
        if class_name in FAMILIES:
            break
    if not found:
        hint = "" if local else " It is no folder here, so the Hub was asked: check the id and the network."
        raise ModelError(f"Found no VAE at {location}: neither config.json nor vae/config.json.{hint}")
    return found[-1]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(". ") + "."
