"""EchoLVFM's loaders. `cfg` is an OmegaConf object or a nested dict."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import diffusers  # it loads its models on first use, which takes seconds
import torch
import yaml
from diffusers.image_processor import VaeImageProcessor
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from onetake.config.tree import value_at
from onetake.echolvfm.flows import LinearFlow, RMMFlow
from onetake.echolvfm.network import UNet3D
from onetake.echolvfm.translate import flow_kind, load_strictly
from onetake.errors import ConfigError, ModelError

Config = Mapping[str, Any]
Device = str | torch.device


def load_model(cfg: Config, dummy_data: Mapping[str, Tensor], device: Device) -> UNet3D:
    """A new network for clips like `dummy_data["x"]`, (C, T, H, W), and `dummy_data["cond_image"]`."""
    channels, frames, _, width = dummy_data["x"].shape
    in_channels = channels + len(dummy_data["cond_image"])
    sizes = {"sample_size": width, "in_channels": in_channels, "out_channels": channels, "num_frames": frames}
    return _build_model(cfg, sizes).to(device)


def load_flow(cfg: Config, model: nn.Module) -> LinearFlow | RMMFlow:
    flow_class = RMMFlow if flow_kind(_required(cfg, "flow.type")) == "mean" else LinearFlow
    flow = flow_class(model=model, **value_at(cfg, "flow.kwargs") or {})
    if flow.null_ehs is None and (share := value_at(cfg, "trainer.uncond_prob")):
        flow.add_null_context(share)
    return flow


def load_vae_processor(cfg: Config, device: Device) -> tuple["diffusers.AutoencoderKL", VaeImageProcessor]:
    repo_id, subfolder = str(_required(cfg, "vae.repo_id")), value_at(cfg, "vae.subfolder")
    try:
        vae = diffusers.AutoencoderKL.from_pretrained(repo_id, subfolder=subfolder)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot load a VAE from {repo_id}. Check vae.repo_id and vae.subfolder. {error}"
        ) from error
    processor = VaeImageProcessor(vae_scale_factor=2 ** (len(vae.config.block_out_channels) - 1))
    return vae.to(device).eval(), processor


def load_model_from_hub(
    repo_id: str | Path, subfolder: str | None, device: Device, revision: str | None = None
) -> LinearFlow | RMMFlow:
    """The flow with its weights, in eval mode. `repo_id` may be a local folder."""
    config_file = _find_file(repo_id, subfolder, "config.yaml", revision)
    weights_file = _find_file(repo_id, subfolder, "model.safetensors", revision)
    try:
        cfg, weights = yaml.safe_load(config_file.read_bytes()), load_file(weights_file)
    except (yaml.YAMLError, SafetensorError) as error:
        raise ModelError(f"The model in {config_file.parent} is damaged. Fetch it again. {error}") from error
    flow = load_flow(cfg, _build_model(cfg, _required(cfg, "model.init")))
    if flow.null_ehs is None and "null_ehs" in weights:
        flow.add_null_context(share=0)
    load_strictly(flow, weights)
    return flow.to(device).eval()


def _build_model(cfg: Config, sizes: Mapping[str, Any]) -> UNet3D:
    model_type = _required(cfg, "model.type")
    if str(model_type).lower() != "unet":
        raise ConfigError(f"Unknown model type '{model_type}'. Set model.type to unet.")
    return UNet3D(**sizes, **value_at(cfg, "model.kwargs") or {})


def _find_file(repo_id: str | Path, subfolder: str | None, name: str, revision: str | None) -> Path:
    folder = Path(repo_id).expanduser()
    if folder.is_dir() or folder.is_absolute():
        path = folder / (subfolder or "") / name
        if not path.is_file():
            raise ModelError(
                f"There is no {path}. Name the subfolder with config.yaml and model.safetensors."
            )
        return path
    try:
        return Path(hf_hub_download(str(repo_id), name, subfolder=subfolder, revision=revision))
    except Exception as error:  # the Hub client and its transport have errors of their own
        raise ModelError(
            f"{repo_id} is no folder here, and the Hub did not give its {name}. "
            f"Check the id, the subfolder and the network. {error}"
        ) from error


def _required(cfg: Config, dotted_key: str) -> Any:
    value = value_at(cfg, dotted_key)
    if value is None:
        raise ConfigError(f"The config has no {dotted_key}. Add it.")
    return value
