"""`UNet3D`: Onetake's U-Net under EchoLVFM's constructor, call and state-dict keys."""

from typing import Any

import torch
from torch import Tensor

from onetake.echolvfm.translate import unet_shape
from onetake.echolvfm.unet import EchoLVFMUNet
from onetake.errors import ConfigError


class UNet3D(EchoLVFMUNet):
    """`kwargs` are diffusers' block settings. It takes any size and frame count, not only these."""

    def __init__(
        self,
        sample_size: int | None = None,
        in_channels: int = 8,
        out_channels: int = 4,
        num_frames: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            latent_channels=out_channels,
            observed_channels=in_channels - out_channels + 1,  # counts a mask, which is never shown
            categories=[0],
            echolvfm="mean",
            **unet_shape(kwargs),
        )
        self.register_to_config(
            sample_size=sample_size, in_channels=in_channels, out_channels=out_channels, num_frames=num_frames
        )
        del self.null_ehs  # theirs belongs to the flow

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        timestep: Tensor | float,
        encoder_hidden_states: Tensor,
        cond_image: Tensor | None = None,
        cond_t: Tensor | float | None = None,
    ) -> Tensor:
        """x: (B, C, T, H, W), as is the result. Times: (B,) or numbers. The context: (B, 1, 1)."""
        joined = x if cond_image is None else torch.cat([x, cond_image], dim=1)
        if joined.ndim != 5 or joined.shape[1] != self.conv_in.in_channels:
            raise ConfigError(
                f"x and cond_image must join to (B, {self.conv_in.in_channels}, T, H, W), "
                f"not {tuple(joined.shape)}."
            )
        if encoder_hidden_states.numel() != len(x):
            raise ConfigError(
                f"encoder_hidden_states must be ({len(x)}, 1, 1), not {tuple(encoder_hidden_states.shape)}."
            )

        def per_row(time: Tensor | float) -> Tensor:
            time = time if isinstance(time, Tensor) else torch.tensor(time)
            return time.to(x.device, torch.float32).reshape(-1).expand(len(x))

        h = None if cond_t is None else per_row(cond_t)
        return self.run(joined, per_row(timestep), h, encoder_hidden_states.reshape(-1, 1))
