"""How close a reconstruction is. Videos are (B, C, T, H, W) in [-1, 1], and each clip gets one score.

`valid` is boolean and broadcasts to (B, 1, T, H, W). Pixels outside it have no influence, and a clip
with none inside scores NaN.
"""

import torch
from torch import Tensor

from onetake.errors import DataError

DATA_RANGE = 2.0
MAX_PSNR = 100.0  # dB; keeps an exact copy from making a mean infinite
WINDOW_TAPS, WINDOW_SIGMA = 11, 1.5
LUMINANCE_FLOOR, CONTRAST_FLOOR = (0.01 * DATA_RANGE) ** 2, (0.03 * DATA_RANGE) ** 2


def pixel_mask(prediction: Tensor, target: Tensor, valid: Tensor | None) -> Tensor:
    """Check that two videos can be compared, and broadcast `valid` to (B, 1, T, H, W)."""
    if prediction.ndim != 5 or prediction.shape != target.shape:
        raise DataError(
            f"Comparing takes two videos of one shape (B, C, T, H, W), "
            f"not {tuple(prediction.shape)} and {tuple(target.shape)}."
        )
    if not (prediction.is_floating_point() and target.is_floating_point()):
        raise DataError(f"Comparing takes floats in [-1, 1], not {prediction.dtype} and {target.dtype}.")
    if valid is None:
        valid = torch.ones((), dtype=torch.bool, device=target.device)
    return valid.expand_as(target[:, :1])


def psnr(prediction: Tensor, target: Tensor, valid: Tensor | None = None) -> Tensor:
    """10 log10(range² / MSE) in dB, at most 100, with the MSE taken over the whole clip. Shape (B,)."""
    valid = pixel_mask(prediction, target, valid)
    squares = torch.where(valid, prediction.float() - target.float(), 0).square().mean(1)
    mse = squares.flatten(1).sum(1) / valid.flatten(1).sum(1)
    return (10 * torch.log10(DATA_RANGE**2 / mse)).clamp(max=MAX_PSNR)


def ssim(prediction: Tensor, target: Tensor, valid: Tensor | None = None) -> Tensor:
    """Structural similarity (Wang et al. 2004), averaged over windows, channels and frames. Shape (B,).

    The Gaussian window is cut down to fit a smaller frame. Only a frame's fullest windows count,
    so padding scores the same as cropping wherever one window fits inside the valid part.
    """
    valid = pixel_mask(prediction, target, valid)
    rows, columns = (_gaussian(min(side, WINDOW_TAPS), target.device) for side in target.shape[-2:])
    sums, counts = [], []
    for x, y, inside in zip(prediction.unbind(2), target.unbind(2), valid.unbind(2), strict=True):
        filled = _filter(inside.float(), torch.ones_like(rows), torch.ones_like(columns))
        counted = (filled > 0) & (filled == filled.amax((2, 3), keepdim=True))
        scores = _ssim_map(x.float(), y.float(), inside, rows, columns).mean(1, keepdim=True)
        sums.append(torch.where(counted, scores, 0).flatten(1).sum(1))
        counts.append(counted.flatten(1).sum(1))
    return torch.stack(sums).sum(0) / torch.stack(counts).sum(0)


def _ssim_map(x: Tensor, y: Tensor, inside: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    weight = _filter(inside.float(), rows, columns)

    def mean(image: Tensor) -> Tensor:
        return _filter(torch.where(inside, image, 0), rows, columns) / weight

    mean_x, mean_y = mean(x), mean(y)
    product, power = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = mean(x * y) - product, mean(x * x + y * y) - power
    luminance = (2 * product + LUMINANCE_FLOOR) / (power + LUMINANCE_FLOOR)
    return luminance * (2 * covariance + CONTRAST_FLOOR) / (variances + CONTRAST_FLOOR)


def _gaussian(taps: int, device: torch.device) -> Tensor:
    offsets = torch.arange(taps, device=device) - (taps - 1) / 2
    return torch.exp(-(offsets**2) / (2 * WINDOW_SIGMA**2))


def _filter(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    # Not a convolution: autocast and TF32 would round it too coarsely for a difference of moments.
    image = (image.unfold(2, len(rows), 1) * rows).sum(-1)
    return (image.unfold(3, len(columns), 1) * columns).sum(-1)
