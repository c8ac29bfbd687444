"""A whole model to a folder as it is, and back. What is handed on goes through `publishing`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diffusers import ModelMixin

from onetake.config.migration import current_spec
from onetake.errors import ConfigError, ModelError, known_names
from onetake.models.segmenter import Segmenter
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import folder
from onetake.pipeline.consistency import check_networks, check_spec
from onetake.pipeline.spec import ModelSpec
from onetake.system.leftovers import clear_leftovers
from onetake.system.storage import atomic_folder, check_version, write_json

logger = logging.getLogger(__name__)

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "token")
# diffusers' keywords that change nothing here: there is one safetensors file per network, and no code.
IDLE_OPTIONS = ("low_cpu_mem_usage", "use_safetensors", "trust_remote_code", "disable_mmap")


def check_weight_format(safe_serialization: bool, variant: str | None) -> None:
    if variant:
        raise ConfigError(f"A model has one set of weights, and no variant '{variant}'. Leave variant out.")
    if not safe_serialization:
        logger.warning("Weights are always stored as safetensors, so that loading them runs no code.")


def write_model(
    path: Path,
    generator: ModelMixin,
    tokenizer: Tokenizer | None,
    spec: ModelSpec,
    segmenter: Segmenter | None,
) -> None:
    """Replace an earlier model in `path`, and leave other files alone."""
    networks = {"generator": generator, "tokenizer": tokenizer}
    if spec.masks:
        if not segmenter:
            raise ConfigError(
                "This model has masks, and was built without its segmenter. Give it as segmenter=."
            )
        networks["segmenter"] = segmenter
    _check_replaceable(path, [name for name, network in networks.items() if network])
    clear_leftovers(path)
    index: dict[str, Any] = {"_class_name": "VideoPipeline", "format_version": folder.MODEL_FORMAT_VERSION}
    for name, network in networks.items():
        network = getattr(network, "_orig_mod", network)  # under torch.compile
        index[name] = [type(network).__module__, type(network).__name__] if network else [None, None]
        if network:
            with atomic_folder(path / name) as partial:
                folder.save_network(network, partial)
    write_json(path / folder.INDEX, index | {"spec": spec.model_dump(mode="json")})


def _check_replaceable(path: Path, names: list[str]) -> None:
    def is_ours(part: Path) -> bool:
        if part.name == folder.INDEX:
            return folder.read_json(part).get("_class_name") == "VideoPipeline"
        return (
            part.is_dir()
            and {file.name for file in part.iterdir()} == {"config.json", folder.WEIGHTS}
            and folder.stored_class(folder.read_json(part / "config.json")) is not None
        )

    if path.is_file():
        raise ConfigError(f"{path} is a file. Save the model to a folder.")
    for part in (path / name for name in (*names, folder.INDEX)):
        if part.exists() and not is_ours(part):
            raise ConfigError(f"Saving would replace {part}, which Onetake did not write. Give a new folder.")


def locate(model: str | Path, revision: str | None, options: Mapping[str, Any]) -> Path:
    known = (*HUB_OPTIONS, *IDLE_OPTIONS)
    if unknown := next((name for name in options if name not in known), None):
        raise ConfigError(f"from_pretrained has no option '{unknown}'. {known_names(unknown, known)}")
    return folder.fetch(model, revision, **{key: options[key] for key in HUB_OPTIONS if key in options})


def read_model(location: Path) -> tuple[ModelMixin, Tokenizer | None, ModelSpec, Segmenter | None]:
    if (path := folder.find_model(location)) is None:
        unfinished = (
            " It has no model yet: run its train command again." * (location / "checkpoints").is_dir()
        )
        raise ModelError(
            f"{location} holds no model: there is no {folder.INDEX} in it or in its model/.{unfinished}"
        )
    index = folder.read_json(path / folder.INDEX)
    check_version(index.get("format_version"), folder.MODEL_FORMAT_VERSION, str(path / folder.INDEX))
    stored, file = current_spec(index.get("spec"), index["format_version"]), path / folder.INDEX
    spec = folder.validated(ModelSpec, stored, file, folder.COPY_AGAIN, "spec")
    check_spec(spec, file, folder.COPY_AGAIN)
    tokenizer = None if index.get("tokenizer") == [None, None] else folder.load_network(path / "tokenizer")
    generator = folder.load_network(path / "generator")
    segmenter = folder.load_network(path / "segmenter") if spec.masks else None
    check_networks(spec, generator, tokenizer, segmenter, file)
    return generator, tokenizer, spec, segmenter
