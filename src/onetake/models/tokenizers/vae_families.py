"""What differs between the diffusers VAEs that serve as tokenizers: shapes, latent scaling and memory.

All of them take and give pixels in [-1, 1]. None scales its latents itself; their pipelines do.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from onetake.errors import ModelError
from onetake.models.tokenizers.base import LatentGrid


class VaeFamily:
    """Runs one VAE on videos (B, C, T, H, W) whose shape its `grid` divides, with unscaled latents."""

    grid: LatentGrid
    scaling_factor = 1.0

    def __init__(self, vae: Any) -> None:
        self.vae = vae

    def scaling(self) -> tuple[Any, Any, float]:
        """(mean, std, factor) of the pipeline's `(latents - mean) * factor / std`.

        Mean and std are flat: per channel, one value or one for each of the first latent frames.
        None stands for 0 and 1.
        """
        return self.vae.config.latents_mean, self.vae.config.latents_std, self.scaling_factor

    def encode(self, video: Tensor) -> Tensor:
        return self.vae.encode(video).latent_dist.mode()

    def decode(self, latents: Tensor) -> Tensor:
        return self.vae.decode(latents).sample


class ImageFamily(VaeFamily):
    """`AutoencoderKL`, frame by frame."""

    pixels_per_call = 512 * 512

    def __init__(self, vae: Any) -> None:
        super().__init__(vae)
        space = 2 ** (len(vae.config.block_out_channels) - 1)
        self.grid = LatentGrid(vae.config.in_channels, vae.config.latent_channels, 1, space)

    def scaling(self) -> tuple[Any, Any, float]:
        config = self.vae.config
        if config.latents_mean is not None and config.latents_std is not None:  # as SDXL's pipeline
            return config.latents_mean, config.latents_std, config.scaling_factor
        shift = [config.shift_factor or 0.0] * config.latent_channels  # as Flux's and SD3's
        return shift, None, config.scaling_factor

    def encode(self, video: Tensor) -> Tensor:
        return self._by_frame(super().encode, video, 1)

    def decode(self, latents: Tensor) -> Tensor:
        return self._by_frame(super().decode, latents, self.grid.space_factor)

    def _by_frame(self, work: Callable[[Tensor], Tensor], x: Tensor, pixels_per_side: int) -> Tensor:
        def as_images(part: Tensor) -> Tensor:
            images = work(rearrange(part, "b c t h w -> (b t) c h w"))
            return rearrange(images, "(b t) c h w -> b c t h w", b=len(part))

        pixels = len(x) * x.shape[3] * x.shape[4] * pixels_per_side**2
        return _in_windows(as_images, x, 1, 1, chunk=max(self.pixels_per_call // pixels, 1))


class WanFamily(VaeFamily):
    """`AutoencoderKLWan`. It streams through a clip by itself, four frames at a time."""

    def __init__(self, vae: Any) -> None:
        super().__init__(vae)
        config, patch = vae.config, vae.config.patch_size or 1
        stages = len(config.dim_mult) - 1
        if sum(config.temperal_downsample[:stages]) != 2:
            raise ModelError("This Wan VAE would lose frames: use one that compresses time by 4.")
        # Wan 2.2 folds patches into channels, and its in_channels counts them folded.
        self.grid = LatentGrid(config.in_channels // patch**2, config.z_dim, 4, patch * 2**stages)


class CosmosFamily(VaeFamily):
    """`AutoencoderKLCosmos`. Each frame attends to all before it, so a clip is worked on whole."""

    scaling_factor = 0.5  # the default `sigma_data` of its pipeline's EDM scheduler

    def __init__(self, vae: Any) -> None:
        super().__init__(vae)
        config = vae.config
        time, space = config.temporal_compression_ratio, config.spatial_compression_ratio
        self.grid = LatentGrid(config.in_channels, config.latent_channels, time, space)


class LtxFamily(VaeFamily):
    """`AutoencoderKLLTXVideo`. It is all convolutions, so windows that overlap by their reach are exact."""

    def __init__(self, vae: Any) -> None:
        super().__init__(vae)
        config = vae.config
        if not config.encoder_causal or config.patch_size_t != 1:
            raise ModelError("This LTX VAE is not causal: use one with encoder_causal and patch_size_t 1.")
        time, space = vae.temporal_compression_ratio, vae.spatial_compression_ratio
        self.grid = LatentGrid(config.in_channels, config.latent_channels, time, space)
        self.encoder_reach = _ltx_reach(vae.encoder, 1 / time)
        self.decoder_reach = _ltx_reach(vae.decoder, 1)
        if any(config.decoder_inject_noise):
            for block in (vae.decoder.mid_block, *vae.decoder.up_blocks):
                block.register_forward_pre_hook(_with_fixed_noise)

    def scaling(self) -> tuple[Any, Any, float]:
        return self.vae.latents_mean, self.vae.latents_std, self.vae.config.scaling_factor

    def encode(self, video: Tensor) -> Tensor:
        reach = self.encoder_reach
        return _in_windows(super().encode, video, self.grid.time_factor, 1, chunk=reach, before=reach)

    def decode(self, latents: Tensor) -> Tensor:
        # The pipeline's default: timestep 0, which says that the latents are clean.
        timestep = latents.new_zeros(len(latents)) if self.vae.config.timestep_conditioning else None
        reach = self.decoder_reach
        return _in_windows(
            lambda part: self.vae.decode(part, timestep).sample,
            latents,
            1,
            self.grid.time_factor,
            chunk=2 * reach,
            before=reach,
            after=reach,
        )


FAMILIES: dict[str, type[VaeFamily]] = {
    "AutoencoderKL": ImageFamily,
    "AutoencoderKLWan": WanFamily,
    "AutoencoderKLLTXVideo": LtxFamily,
    "AutoencoderKLCosmos": CosmosFamily,
}


def _with_fixed_noise(block: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """LTX's `decode` takes no generator, but its blocks do. With one, a latent always decodes alike."""
    return (*arguments, torch.Generator(arguments[0].device).manual_seed(0))


def _ltx_reach(network: Any, spacing: float) -> int:
    """A bound on how many latent frames away an input can change an output.

    `spacing` is the distance between two input frames, in latent frames. Layers are listed as they run.
    """
    reach = 0.0
    for module in network.modules():
        kind = type(module).__name__
        if kind == "LTXVideoCausalConv3d":
            reach += spacing * (module.kernel_size[0] - 1) / (1 if module.is_causal else 2)
            spacing *= module.conv.stride[0]
        elif kind == "LTXVideoDownsampler3d":
            spacing *= module.stride[0]
        elif kind == "LTXVideoUpsampler3d":
            reach += 2 * spacing  # its convolution, listed next, runs at the old spacing; plus rounding
            spacing /= module.stride[0]
    return math.ceil(reach)


def _in_windows(
    work: Callable[[Tensor], Tensor],
    x: Tensor,
    step_in: int,
    step_out: int,
    *,
    chunk: int,
    before: int = 0,
    after: int = 0,
) -> Tensor:
    """Apply `work` to `chunk` latent frames at a time, with context `before` and `after` thrown away.

    Latent frame i ends at frame i * step_in of `x`, and at frame i * step_out of the result.
    """
    count = 1 + (x.shape[2] - 1) // step_in
    if count <= before + chunk + after:
        return work(x)
    out = x.new_empty(0)
    for start in range(0, count, chunk):
        first, last = max(start - before, 0), min(start + chunk, count) - 1
        piece = work(x[:, :, first * step_in : (last + after) * step_in + 1])
        if not out.numel():
            out = piece.new_empty(*piece.shape[:2], 1 + (count - 1) * step_out, *piece.shape[3:])
        begin, end, offset = max((start - 1) * step_out + 1, 0), last * step_out + 1, first * step_out
        out[:, :, begin:end] = piece[:, :, begin - offset : end - offset]
    return out
