"""The speckled VAE for a fixed camera: it holds the scene's picture, and codes only what differs from it.

The scene's detail would need many channels, and a small generator draws blotches where it has many. So a
frame is split, exactly, as scene + front - matte x the scene's detail. The matte is near 1 where something
hides the scene. Neither part then holds that detail, and the bare scene is zero everywhere.
"""

from collections.abc import Sequence

import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from onetake.models.retired.lapped import SpeckledVAE
from onetake.models.retired.scene import about_centre
from onetake.models.retired.speckle import FittedSpeckle, blurred
from onetake.models.retired.vae import LastFrames

# In the pixels' range of 2.
HALF_HIDDEN = 0.25  # a far smaller change is light or noise, through which the scene shows
STRONGEST_GRAIN = 0.025

DETAIL_SIGMA = 4.0  # pixels


def split(video: Tensor, scene: Tensor) -> Tensor:
    """(B, C, T, H, W) to the front's C planes, and then the matte."""
    change = video - scene
    distance = change.square().mean(1, keepdim=True)
    matte = distance / (distance + HALF_HIDDEN**2)
    return torch.cat([torch.addcmul(change, matte, _detail(scene)), matte], dim=1)


def composed(planes: Tensor, scene: Tensor) -> Tensor:
    return planes[:, :-1] + scene - planes[:, -1:] * _detail(scene)


def _detail(scene: Tensor) -> Tensor:
    with torch.autocast(scene.device.type, enabled=False):
        return scene - blurred(scene, DETAIL_SIGMA)


class SensorGrain(FittedSpeckle):
    """Speckle that stays faint. Stronger noise would stand in for an object's lost edges, and cover it."""

    def strengths(self, features: Tensor, size: Sequence[int]) -> tuple[Tensor, ...]:
        return tuple(
            STRONGEST_GRAIN * (each / STRONGEST_GRAIN).tanh() for each in super().strengths(features, size)
        )


class MattedVAE(SpeckledVAE):
    SPECKLE, MATTE_PLANES = SensorGrain, 1

    @register_to_config
    def __init__(
        self,
        channels: int,
        latent_channels: int,
        time_factor: int,
        space_factor: int,
        width: int,
        depth: int,
        fine_depth: int,
        size: Sequence[int] = (1, 1),
    ) -> None:
        super().__init__(channels, latent_channels, time_factor, space_factor, width, depth, fine_depth)
        self.scene = nn.Parameter(torch.zeros(channels, *size), requires_grad=False)

    def render(self, latents: Tensor, noise: Tensor | None = None) -> Tensor:
        planes = super().render(latents, noise)
        return composed(planes, self._behind(planes))

    def _as_planes(self, video: Tensor) -> Tensor:
        return split(video, self._behind(video))

    def _speckle(self, features: Tensor, noise: Tensor, history: LastFrames, plain: Tensor) -> Tensor:
        speckle = super()._speckle(features, noise, history, plain)
        return torch.cat([speckle] * self.grid.channels + [torch.zeros_like(speckle)], dim=1)

    def _behind(self, video: Tensor) -> Tensor:
        """At another size the scene is cut or extended about its centre."""
        return about_centre(self.scene.detach(), video.shape[-2:])[:, None]
