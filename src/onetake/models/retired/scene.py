"""The picture that all clips from a fixed camera share, taken out of their latents.

A generator would spend most of its width on that picture, and still draw it a little wrong. Added back after
generating, it is exact, and the generator learns only what differs from clip to clip.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from onetake.config.schema import Settings
from onetake.system.transfers import constant


class Scene(Settings):
    picture: list[list[list[float]]]  # (C, H, W)
    gain: float  # on what is left, so that it has the mean square that the latents had

    def remove(self, latents: Tensor) -> Tensor:
        return (latents - self._behind(latents)) * self.gain

    def add(self, left: Tensor) -> Tensor:
        return left / self.gain + self._behind(left)

    def _behind(self, latents: Tensor) -> Tensor:
        """For (..., C, T, H, W). At another size it is cut or extended about its centre."""
        return about_centre(constant(self.picture, latents), latents.shape[-2:])[:, None]


def about_centre(picture: Tensor, size: Sequence[int]) -> Tensor:
    """(C, H, W), cut to this size or extended by repeating its border."""
    margins = []
    for axis in (-1, -2):
        more = size[axis] - picture.shape[axis]
        margins += [more // 2, more - more // 2]
    return F.pad(picture, margins, mode="replicate")
