"""EchoLVFM's loaders. `cfg` is an OmegaConf object or a nested dict."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import diffusers  # it loads its models on first use, which takes seconds
import torch
from diffusers.image_processor import VaeImageProcessor
from torch import Tensor, nn

from onetake.config.tree import read_tree, value_at
from onetake.echolvfm.flows import LinearFlow, RMMFlow
from onetake.echolvfm.network import UNet3D
from onetake.echolvfm.translate import flow_kind, load_strictly
from onetake.errors import ConfigError, ModelError
from onetake.models.weights import torch_load
from onetake.pipeline.folder import fetch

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
    folder = fetch(f"{repo_id}/{subfolder}" if subfolder else repo_id, revision)
    if not (folder / "config.yaml").is_file():
        raise ModelError(f"There is no config.yaml in {folder}. Name the subfolder that holds the model.")
    cfg, weights = read_tree(folder / "config.yaml"), torch_load(folder, "model.safetensors")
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


def _required(cfg: Config, dotted_key: str) -> Any:
    value = value_at(cfg, dotted_key)
    if value is None:
        raise ConfigError(f"The config has no {dotted_key}. Add it.")
    return value
