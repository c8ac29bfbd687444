"""How close a reconstruction is. Videos are (B, C, T, H, W) in [-1, 1], and each clip gets one score."""

import torch
from torch import Tensor

DATA_RANGE = 2.0
MAX_PSNR = 100.0  # dB; keeps an exact copy from making a mean infinite
WINDOW_TAPS, WINDOW_SIGMA = 11, 1.5
LUMINANCE_FLOOR, CONTRAST_FLOOR = (0.01 * DATA_RANGE) ** 2, (0.03 * DATA_RANGE) ** 2


def psnr(prediction: Tensor, target: Tensor) -> Tensor:
    """10 log10(range² / MSE) in dB, with the MSE taken over the whole clip."""
    mse = (prediction.float() - target.float()).square().flatten(1).mean(1)
    return (10 * torch.log10(DATA_RANGE**2 / mse)).clamp(max=MAX_PSNR)


def ssim(prediction: Tensor, target: Tensor) -> Tensor:
    """Structural similarity (Wang et al. 2004), averaged over windows, channels and frames."""
    frames = zip(prediction.float().unbind(2), target.float().unbind(2), strict=True)
    return torch.stack([_ssim_map(x, y).flatten(1).mean(1) for x, y in frames]).mean(0)


def _ssim_map(x: Tensor, y: Tensor) -> Tensor:
    mean_x, mean_y = _local_mean(x), _local_mean(y)
    product, power = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = _local_mean(x * y) - product, _local_mean(x * x + y * y) - power
    luminance = (2 * product + LUMINANCE_FLOOR) / (power + LUMINANCE_FLOOR)
    return luminance * (2 * covariance + CONTRAST_FLOOR) / (variances + CONTRAST_FLOOR)


def _local_mean(image: Tensor) -> Tensor:
    """Under a Gaussian window, which is cut down to fit a smaller frame."""
    for axis in (2, 3):
        taps = min(image.shape[axis], WINDOW_TAPS)
        offsets = torch.arange(taps, device=image.device) - (taps - 1) / 2
        # Not a convolution: autocast and TF32 would round it too coarsely for a difference of moments.
        image = (image.unfold(axis, taps, 1) * (-(offsets**2) / (2 * WINDOW_SIGMA**2)).softmax(0)).sum(-1)
    return image
