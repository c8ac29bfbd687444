"""The model folder, in diffusers' layout: `model_index.json` and a folder for each network.

Classes come from registries and weights from safetensors, so loading never runs code from a model.
"""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from diffusers import ModelMixin
from huggingface_hub import hf_hub_download, snapshot_download
from pydantic import BaseModel, RootModel, ValidationError
from safetensors.torch import save

from onetake.errors import ConfigError, ModelError, NotFiniteError, OnetakeError, known_names
from onetake.models.generators.backbone import BACKBONES
from onetake.models.parameter_count import count_parameters
from onetake.models.retired import TOKENIZERS
from onetake.models.segmenter import Segmenter
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.models.tokenizers.base import Tokenizer
from onetake.models.tokenizers.pretrained import PretrainedTokenizer, is_hub_id, load_pretrained_vae
from onetake.models.weights import (
    StateMismatchError,
    first_not_finite,
    load_state_dict,
    stored_sizes,
    torch_load,
)
from onetake.system.hub import Credit, cached_first, folder_credit
from onetake.system.storage import check_version, surviving_folder, write_json

MODEL_FORMAT_VERSION = 3
INDEX = "model_index.json"
WEIGHTS = "diffusion_pytorch_model.safetensors"
OTHER_NETWORKS = {
    kind.__name__: kind for kind in (FrameAutoencoder, *TOKENIZERS, PretrainedTokenizer, Segmenter)
}
COPY_AGAIN = "Copy the model again."

Stored = TypeVar("Stored", bound=BaseModel)


def stored_class(config: Mapping[str, Any]) -> Any:
    """The network that a `config.json` describes, or None if it is none of ours."""
    backbones = (each for each in BACKBONES if each.matches_stored(config))
    return next(backbones, OTHER_NETWORKS.get(str(config.get("_class_name"))))


def save_network(network: ModelMixin, folder: Path) -> None:
    settings = {key: value for key, value in network.config.items() if not key.startswith("_")}
    header = {"_class_name": type(network).__name__, "_format_version": MODEL_FORMAT_VERSION}
    if credits := getattr(network, "credits", ()):
        header["_credits"] = [each.model_dump() for each in credits]
    write_json(folder / "config.json", header | settings)
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    if name := first_not_finite(weights):
        raise NotFiniteError(f"The weights are not finite in {name}, so they were not saved.")
    # safetensors' own file would be readable by its owner alone, and some shares refuse to change that.
    (folder / WEIGHTS).write_bytes(save(weights, metadata={"format": "pt"}))


def load_network(folder: Path) -> Any:
    config = read_json(folder / "config.json")
    # diffusers' own save_pretrained on one of our networks writes no version, and is of the first.
    check_version(config.get("_format_version", 1), MODEL_FORMAT_VERSION, str(folder))
    if (kind := stored_class(config)) is None:
        name = str(config.get("_class_name"))
        known = [*OTHER_NETWORKS, *(each.__name__ for each in BACKBONES)]
        raise ModelError(f"{folder} holds a network of class '{name}'. {known_names(name, known)}")
    # Format 1 stored EchoLVFM's two arguments with every U-Net.
    unused = () if config.get("echolvfm") else ("echolvfm", "valid_channel")
    build = partial(kind, **{k: v for k, v in config.items() if not k.startswith("_") and k not in unused})
    sizes = stored_sizes(folder / WEIGHTS)
    damaged = f"{folder / 'config.json'} is damaged, or does not fit the weights beside it"
    # With slack, as a constructor may make a layer and then replace it.
    if (weights := count_parameters(build, 2 * len(sizes))) is None or weights > 2 * sum(sizes):
        raise ModelError(f"{damaged}: it describes a far larger network. {COPY_AGAIN}")
    try:
        with torch.random.fork_rng(devices=[]):
            network = build()
    except OnetakeError:
        raise
    except Exception as error:  # whatever a constructor makes of wrong arguments
        raise ModelError(f"{damaged} ({error}). {COPY_AGAIN}") from error
    state = torch_load(folder, WEIGHTS)
    try:
        load_state_dict(network, state)
    except StateMismatchError as error:
        raise StateMismatchError(f"{damaged}. {COPY_AGAIN}") from error
    if broken := first_not_finite(state):
        raise NotFiniteError(f"{folder / WEIGHTS} is damaged: {broken} is not finite. {COPY_AGAIN}")
    network.credits = stored_credits(config.get("_credits", []), folder / "config.json")
    return network.eval()


def stored_credits(content: object, path: Path) -> list[Credit]:
    return validated(RootModel[list[Credit]], content, path, COPY_AGAIN, "credits").root


def read_json(path: Path, cure: str = COPY_AGAIN) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. {cure}") from error
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is damaged: it is not JSON. {cure}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} is damaged: it holds no settings. {cure}")
    return content


def validated(schema: type[Stored], content: object, path: Path, cure: str, *within: str) -> Stored:
    """`content` is what `path` holds under the keys `within`."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), ConfigError):
            raise ModelError(f"{path.parent} needs code that is not loaded. {cause}") from None
        where = ".".join(map(str, (*within, *problem["loc"])))
        raise ModelError(f"{path} is damaged at {where}. {cure}") from None


def fetch(location: str | Path, revision: str | None = None, **hub_options: Any) -> Path:
    """A local path as it is, or the download of `owner/name[/subfolder]`."""
    path = Path(location).expanduser()
    if path.exists():
        return path
    if surviving_folder(path).exists():
        return surviving_folder(path)
    if not is_hub_id(str(location)):
        raise ModelError(f"There is no {location}. Give a run, a model folder, or a Hub id as owner/name.")
    inner = path.parts[2:]
    patterns = ["/".join((*inner, f"*.{suffix}")) for suffix in ("json", "yaml", "safetensors")]
    try:
        root = snapshot_download(
            "/".join(path.parts[:2]), revision=revision, allow_patterns=patterns, **hub_options
        )
    except Exception as error:  # the Hub client and its transports have errors of their own
        raise ModelError(
            f"There is no folder {location}, and the Hub did not give it either ({type(error).__name__}). "
            "Check the path, or the id, your access to it and the network."
        ) from error
    return Path(root, *inner)


def find_model(path: Path) -> Path | None:
    """The model in a model folder or in a run."""
    return next((each for each in (path, surviving_folder(path / "model")) if (each / INDEX).is_file()), None)


def load_tokenizer(
    location: str | Path, *, channels: int | None = None, scaled: bool = True, revision: str | None = None
) -> Tokenizer:
    """Load the tokenizer of a run or a model, or a diffusers VAE, from a folder or a Hub id.

    Two keywords are for a diffusers VAE: `channels=1` wraps a colour one for grey clips, and
    `scaled` applies its pipeline's latent scaling. A copy in the Hub's cache is used without asking the Hub.
    """
    if not Path(location).expanduser().exists() and is_hub_id(str(location)):
        return cached_first(partial(_hub_tokenizer, str(location), channels, scaled, revision=revision))
    path = fetch(location)
    for folder in (
        surviving_folder(path / "model") / "tokenizer",
        surviving_folder(path / "tokenizer"),
        path,
    ):
        if (folder / "config.json").is_file() and stored_class(read_json(folder / "config.json")):
            if not isinstance(tokenizer := load_network(folder), Tokenizer):
                raise ModelError(
                    f"{folder} holds a generator or a segmenter. Give the model's folder, or its tokenizer's."
                )
            return tokenizer
    if find_model(path) or (path / "checkpoints").is_dir():
        raise ModelError(
            f"{location} holds no tokenizer: it was trained on latents, or has not got that far."
        )
    return load_pretrained_vae(str(path), channels=channels, scaled=scaled)


def _hub_tokenizer(location: str, channels: int | None, scaled: bool, **hub_options: Any) -> Tokenizer:
    try:  # a pipeline's repository is large, and this fetches only its VAE
        return load_pretrained_vae(location, channels=channels, scaled=scaled, **hub_options)
    except ModelError as error:
        if not _hub_has_our_tokenizer(location, hub_options):
            raise error from None
    tokenizer = load_tokenizer(path := fetch(location, **hub_options))
    tokenizer.credits = [*tokenizer.credits, folder_credit(path)]
    return tokenizer


def _hub_has_our_tokenizer(location: str, hub_options: dict[str, Any]) -> bool:
    owner, name, *inner = Path(location).parts
    for subfolder in (inner, [*inner, "tokenizer"]):
        try:
            path = hf_hub_download(f"{owner}/{name}", "/".join([*subfolder, "config.json"]), **hub_options)
        except Exception:  # whatever the reason, the caller has a better message
            continue
        if stored_class(read_json(Path(path))):
            return True
    return False
