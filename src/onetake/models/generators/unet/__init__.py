"""The spatio-temporal U-Net. Inside it, every activation is a contiguous (B, T, H, W, C)."""

from onetake.models.generators.unet.network import VideoUNet

__all__ = ["VideoUNet"]
