"""The spatio-temporal U-Net. Inside it, every activation is a contiguous (B, T, H, W, C)."""

from onetake.models.unet.network import VideoUNet

__all__ = ["VideoUNet"]
