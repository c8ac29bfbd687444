"""A perceptual loss: the distance between a frozen vision transformer's features of two videos."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.errors import DataError, ModelError
from onetake.evaluation.fidelity import pixel_mask
from onetake.models.surgery import freeze_module
from onetake.models.vision import imagenet_pixels, load_vision_transformer

FRAMES_PER_CLIP = 3
LAYERS = 4


class PerceptualLoss(nn.Module):
    """`name` is the Hub id or folder of a DINOv2-like network, such as `facebook/dinov2-small`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        cure = "Give the Hub id or folder of a DINOv2 model, or train without the perceptual loss."
        try:
            self.network, self.options = load_vision_transformer(name)
        except ModelError as error:
            raise ModelError(f"{error} {cure}") from error
        self.patch = self.network.config.patch_size
        freeze_module(self)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, prediction: Tensor, target: Tensor, valid: Tensor | None = None) -> Tensor:
        """(B,): the squared distance of unit-length patch features, averaged over layers and patches.

        Videos are (B, 1 or 3, T, H, W) in [-1, 1]. `valid` broadcasts to (B, 1, T, H, W); a patch
        counts by its valid share, and a few evenly spaced valid frames stand for the clip.
        """
        valid = pixel_mask(prediction, target, valid)
        if target.shape[1] not in (1, 3):
            raise DataError(f"The perceptual loss takes 1 or 3 channels, not {target.shape[1]}.")
        chosen = _spread_frames(valid)
        inside = self._images(valid, chosen)
        predicted = self._features(self._images(prediction, chosen), inside)
        with torch.no_grad():
            wanted = self._features(self._images(target, chosen), inside)
        distance = (predicted - wanted).square().sum(-1).mean(0).reshape(len(target), -1)
        weight = F.avg_pool2d(inside.float(), self.patch).reshape(len(target), -1)
        return (distance * weight).sum(1) / weight.sum(1).clamp(min=1e-8)

    def _images(self, video: Tensor, chosen: Tensor) -> Tensor:
        """The chosen frames as (B * frames, C, H, W), padded to whole patches: resizing would blur them."""
        clips = torch.arange(len(video), device=video.device)[:, None]
        images = video.transpose(1, 2)[clips, chosen].flatten(0, 1)
        return F.pad(images, (0, -images.shape[3] % self.patch, 0, -images.shape[2] % self.patch))

    def _features(self, images: Tensor, inside: Tensor) -> Tensor:
        """(layers, images, patches, width), each vector of unit length."""
        # Attention spreads every pixel to every patch, so padding is blanked before the network.
        images = torch.where(inside, images.float(), 0)
        pixels = imagenet_pixels((images + 1) / 2)
        states = self.network(pixel_values=pixels, output_hidden_states=True, **self.options).hidden_states
        depth = len(states) - 1  # the first state is the embedding
        layers = sorted({-(-depth * step // LAYERS) for step in range(1, LAYERS + 1)})
        patches = images.shape[2] * images.shape[3] // self.patch**2  # class and register tokens come first
        return F.normalize(torch.stack([states[layer][:, -patches:] for layer in layers]).float(), dim=-1)


def _spread_frames(valid: Tensor) -> Tensor:
    """(B, frames): indices spread evenly over those frames of each clip that have a valid pixel."""
    usable = valid.flatten(3).any(3)[:, 0]
    usable_first = usable.int().argsort(dim=1, descending=True, stable=True)
    shares = torch.linspace(0, 1, min(FRAMES_PER_CLIP, usable.shape[1]), device=valid.device)
    last = (usable.sum(1, keepdim=True) - 1).clamp(min=0)
    return usable_first.gather(1, (shares * last).round().long())
