"""EchoLVFM's calls, translated onto Onetake's network and flows."""

from onetake.echolvfm.calls import load_flow, load_model, load_model_from_hub, load_vae_processor
from onetake.echolvfm.flows import LinearFlow, RMMFlow
from onetake.echolvfm.network import UNet3D

__all__ = [
    "LinearFlow",
    "RMMFlow",
    "UNet3D",
    "load_flow",
    "load_model",
    "load_model_from_hub",
    "load_vae_processor",
]
