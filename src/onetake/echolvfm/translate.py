"""EchoLVFM's keywords and weights as Onetake's settings and network."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from onetake.echolvfm.unet import EchoLVFMUNet
from onetake.errors import ConfigError, ModelError, known_names

DOWN_ATTENDS = {"CrossAttnDownBlockSpatioTemporal": True, "DownBlockSpatioTemporal": False}
UP_ATTENDS = {"CrossAttnUpBlockSpatioTemporal": True, "UpBlockSpatioTemporal": False}
# Those of diffusers, but for the context, which is one number.
UNET_DEFAULTS = {
    "down_block_types": ["CrossAttnDownBlockSpatioTemporal"] * 3 + ["DownBlockSpatioTemporal"],
    "up_block_types": ["UpBlockSpatioTemporal"] + ["CrossAttnUpBlockSpatioTemporal"] * 3,
    "block_out_channels": [320, 640, 1280, 1280],
    "num_attention_heads": [5, 10, 20, 20],
    "transformer_layers_per_block": 1,
    "layers_per_block": 2,
    "cross_attention_dim": 1,
}
UNET_WITHOUT_EFFECT = ("addition_time_embed_dim", "projection_class_embeddings_input_dim")

FLOW_DEFAULTS = {
    "use_adaptive_loss_weight": True,
    "adaptive_loss_weight_p": 0.5,
    "eps": 1e-3,
    "use_logit_normal_sampler": True,
    "logit_normal_mean": -0.4,
    "logit_normal_std": 1.0,
    "prob_default_flow_obj": 0.75,
    "add_recon_loss": False,
    "recon_loss_weight": 1.0,
    "noise_std_dev": 1.0,
    "uncond_prob": 0.0,
    "w": 0.0,
}
FLOW_WITHOUT_SETTING = ("data_shape", "clip_values", "clip_flow_values", "use_jvp_flash_attn")


def flow_kind(flow_type: object) -> Literal["mean", "linear"]:
    name = str(flow_type).lower()
    if name not in ("mean", "linear"):
        raise ConfigError(f"Unknown flow type '{flow_type}'. {known_names(name, ['mean', 'linear'])}")
    return "mean" if name == "mean" else "linear"


def flow_settings(flow_type: str, flow_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Fields of `FlowSettings`. A linear flow ignores the keywords that only `RMMFlow` reads."""
    given = _with_defaults(flow_kwargs or {}, FLOW_DEFAULTS, FLOW_WITHOUT_SETTING, "flow keyword")
    kind = flow_kind(flow_type)
    common = {"type": kind, "output": "velocity", "label_dropout": given["uncond_prob"]}
    common |= {"max_guidance": 1.0, "motion_weight": 0.0}
    if kind == "linear":
        return common | {"times": "uniform", "weight_power": 0.0, "reconstruction_weight": 0.0}
    return common | {
        "tangent": "sample",
        "times": "logit_normal" if given["use_logit_normal_sampler"] else "uniform",
        "time_mean": given["logit_normal_mean"],
        "time_std": given["logit_normal_std"],
        "instant_share": given["prob_default_flow_obj"],
        "weight_power": given["adaptive_loss_weight_p"] if given["use_adaptive_loss_weight"] else 0.0,
        "weight_eps": given["eps"],
        "reconstruction_weight": given["recon_loss_weight"] if given["add_recon_loss"] else 0.0,
        "unlabelled_blend": 1 - given["w"] if given["uncond_prob"] else 0.0,
        "noise_std": given["noise_std_dev"],
    }


def unet_shape(model_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `EchoLVFMUNet` from `widths` to `layers_per_block`."""
    given = _with_defaults(model_kwargs, UNET_DEFAULTS, UNET_WITHOUT_EFFECT, "U-Net keyword")
    widths = list(given["block_out_channels"])

    def per_level(name: str) -> list[int]:
        return list(given[name]) if isinstance(given[name], Sequence) else [given[name]] * len(widths)

    def attends(name: str, types: Mapping[str, bool]) -> list[bool]:
        _refuse_unknown(given[name], list(types), f"entry in {name}")
        return [types[block] for block in given[name]]

    if set(per_level("cross_attention_dim")) != {1}:
        raise ConfigError("The context is one number, the ejection fraction. Set cross_attention_dim to 1.")
    if len(set(per_level("layers_per_block"))) != 1:
        raise ConfigError("All levels have the same number of layers. Give layers_per_block as one number.")
    return {
        "widths": widths,
        "heads": per_level("num_attention_heads"),
        "transformer_layers": per_level("transformer_layers_per_block"),
        "down_attention": attends("down_block_types", DOWN_ATTENDS),
        "up_attention": attends("up_block_types", UP_ATTENDS),
        "layers_per_block": per_level("layers_per_block")[0],
    }


def unet_from_weights(
    model_kwargs: Mapping[str, Any],
    state_dict: Mapping[str, Tensor],
    flow_type: str,
    null_ehs: Tensor | None = None,
) -> EchoLVFMUNet:
    """`state_dict` is the U-Net's own, with keys such as `conv_in.weight`."""
    if not {"conv_in.weight", "conv_out.weight"} <= state_dict.keys():
        raise ModelError("These weights lack conv_in or conv_out, so they are not EchoLVFM's U-Net.")
    channels, in_channels = len(state_dict["conv_out.weight"]), state_dict["conv_in.weight"].shape[1]
    if in_channels not in (2 * channels, 2 * channels + 1):
        raise ModelError(
            f"This U-Net takes {in_channels} channels, but its {channels} latent channels and their observed "
            f"frames make {2 * channels}, or one more with the padding mask. Call it through UNet3D instead."
        )
    network = EchoLVFMUNet(
        latent_channels=channels,
        observed_channels=channels + 1,
        categories=[0],
        echolvfm=flow_kind(flow_type),
        valid_channel=in_channels > 2 * channels,
        **unet_shape(model_kwargs),
    )
    null_ehs = torch.zeros(1, 1) if null_ehs is None else null_ehs.reshape(1, -1)
    load_strictly(network, {**state_dict, "null_ehs": null_ehs})
    return network


def load_strictly(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    wanted = module.state_dict()
    faults = {
        "missing": [name for name in wanted if name not in weights],
        "unexpected": [name for name in weights if name not in wanted],
        "of another shape": [
            name for name in wanted if name in weights and weights[name].shape != wanted[name].shape
        ],
    }
    found = [f"{len(names)} {fault}, such as {names[0]}" for fault, names in faults.items() if names]
    if found:
        raise ModelError(
            f"The weights do not fit the network in the config: {'; '.join(found)}. "
            "Use the config that was saved with them."
        )
    module.load_state_dict(weights)


def _with_defaults(
    given: Mapping[str, Any], defaults: Mapping[str, Any], also_known: Sequence[str], what: str
) -> dict[str, Any]:
    _refuse_unknown(given, [*defaults, *also_known], what)
    return {**defaults, **given}


def _refuse_unknown(names: Iterable[str], known: Sequence[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"Unknown {what}: '{name}'. {known_names(name, known)}")
