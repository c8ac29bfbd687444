"""Latents as a linear function of the masks around each cell.

The generator's Gaussian is centred on this guess, so even an untrained model draws a shape where the mask is.
A small network alone would have to learn to cancel the layout that the noise has drawn.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.models.generators.gaussian import Gaussian, Guess

RIDGE, ITERATIONS = 1e-4, 60


class MaskRegression(nn.Module):
    """Masks are (B, channels, T, H, W), as `Masks` packs them."""

    weight: Tensor  # (C, shares in a cell, 3, 3)
    offset: Tensor  # (1, C, H, W)
    variances: Tensor  # as the Gaussian's, of what the guess misses

    def __init__(self, gaussian: Gaussian, channels: int, time_factor: int) -> None:
        super().__init__()
        self.time_factor = time_factor
        self.register_buffer("weight", torch.zeros(len(gaussian.mean), channels // time_factor - 1, 3, 3))
        self.register_buffer("offset", torch.zeros_like(gaussian.mean[None]))
        self.register_buffer("variances", torch.ones_like(gaussian.variances))

    def forward(self, masks: Tensor) -> Guess:
        shares, given = self._shares(masks)
        offset = F.interpolate(self.offset, masks.shape[3:], mode="bilinear")
        frames = F.conv2d(shares, self.weight, padding=1) + offset
        return Guess(frames.unflatten(0, given.shape).transpose(1, 2), given, self.variances)

    def fit(self, gaussian: Gaussian, masks: Tensor, windows: Tensor) -> None:
        """By least squares, to latents (N, C, T, H, W) whose every frame has its mask."""
        shares, frames = self._shares(masks)[0], windows.transpose(1, 2).flatten(0, 1)
        x, y = shares - shares.mean(0), frames - frames.mean(0)
        weight = torch.zeros_like(self.weight, requires_grad=True)
        optimizer = torch.optim.LBFGS([weight], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

        def error() -> Tensor:
            optimizer.zero_grad()
            loss = F.mse_loss(F.conv2d(x, weight, padding=1), y) + RIDGE * weight.square().sum() / len(weight)
            loss.backward()
            return loss.detach()

        optimizer.step(error)
        self.weight.copy_(weight.detach())
        cells, left = self.offset.shape[2:], frames - F.conv2d(shares, self.weight, padding=1)
        self.offset.copy_(F.interpolate(left.mean(0, keepdim=True), cells, mode="bilinear"))
        errors = F.interpolate(left - left.mean(0), cells).unflatten(0, (len(windows), -1)).transpose(1, 2)
        self.variances.copy_(gaussian.variances_of(errors))

    def _shares(self, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Each latent frame's mean mask, (B x T, shares, H, W). And (B, T), true where it has any."""
        total = masks.unflatten(1, (self.time_factor, -1)).sum(1).transpose(1, 2)
        shares, counts = total[:, :, :-1], total[:, :, -1:]
        return (shares / counts.clamp(min=1)).flatten(0, 1), counts[:, :, 0, 0, 0] > 0
