"""Masks that a clip must fit, as channels of the generator's input.

A latent cell is cut into SUBCELLS x SUBCELLS parts, and each frame gives each class's share of each part.
Shares place an edge more finely than the parts do. A flag for each frame says whether its mask is given.
"""

from typing import Annotated, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from pydantic import Field, NonNegativeInt
from torch import Tensor

from onetake.conditioning.condition import Condition, Example, Request, Values
from onetake.conditioning.observed import pad_in_time
from onetake.config.schema import Share

SUBCELLS = 4
HIDDEN = 255  # the class of every pixel in a frame whose mask is not given
FEW_FRAMES_SHARE, MOST_FEW_FRAMES = 0.25, 4  # of the rows with masks, those that get only a few


class Masks(Condition):
    """Sampling is given classes, uint8 (T, H, W) at a whole number of latent cells.

    A class is a place in `values`.
    """

    NAME: ClassVar[str] = "mask"
    values: Annotated[list[NonNegativeInt], Field(min_length=2, max_length=HIDDEN)]
    """What the training masks stored for each class. The first is the background."""
    share: Share
    """Of the training rows, those that were given their masks. At 0 the model only draws masks."""
    turned_with_clips: bool = False
    """Some training masks had no orientation of their own, and were turned by their clips' headers."""

    @property
    def numbers(self) -> list[int]:
        """The classes users give and get: their own, if those are bytes on the lowest as background."""
        are_own = max(self.values) < 256 and self.values[0] == min(self.values)
        return self.values if are_own else list(range(len(self.values)))

    def channels(self, time_factor: int) -> int:
        return time_factor * ((len(self.values) - 1) * SUBCELLS**2 + 1)

    def of_example(self, example: Example, earlier: Values, rng: np.random.Generator) -> Tensor:
        classes: Tensor | None = None
        if example.masks and rng.random() < self.share:
            classes = example.masks()
            if rng.random() < FEW_FRAMES_SHARE:
                hidden = rng.permutation(len(classes))[rng.integers(1, MOST_FEW_FRAMES + 1) :]
                classes = classes.index_fill(0, torch.from_numpy(hidden), HIDDEN)
        return self.packed(classes, example.latents, example.layout.time_factor)

    def of_request(self, request: Request, earlier: Values) -> Tensor:
        noise = request.noise
        packed = self.packed(request.given.get(self.NAME), noise[0], request.layout.time_factor)
        return packed.to(noise.device).expand(len(noise), *packed.shape)

    def padded(self, value: Tensor, latent_frames: int) -> Tensor:
        return pad_in_time(value, latent_frames)

    def implies_labels(self, value: Tensor) -> bool:
        return bool(self.are_given(value[None]))

    @staticmethod
    def are_given(values: Tensor) -> Tensor:
        """(B,). One cell tells, since the flags are the same in all."""
        return (values[..., 0, 0] > 0).flatten(1).any(1)

    def packed(self, classes: Tensor | None, latents: Tensor, factor: int) -> Tensor:
        """(channels, T', H', W'), on the host. All zero without masks."""
        _, length, rows, columns = latents.shape
        if classes is None:
            return torch.zeros(self.channels(factor), length, rows, columns)
        # The first frame has the last slot of the first latent, as among the observed frames.
        slots = F.pad(
            classes, (0, 0, 0, 0, factor - 1, (length - 1) * factor + 1 - len(classes)), value=HIDDEN
        )
        planes = (
            slots[:, None] == torch.arange(1, len(self.values), dtype=torch.uint8)[:, None, None]
        ).float()
        shares = F.adaptive_avg_pool2d(planes, (rows * SUBCELLS, columns * SUBCELLS))
        flags = (slots[:, :1, :1] != HIDDEN).float()[:, None].expand(-1, 1, rows, columns)
        channels = torch.cat([F.pixel_unshuffle(shares, SUBCELLS), flags], dim=1)
        return rearrange(channels, "(t s) c h w -> (s c) t h w", s=factor)
