"""How observed frames are laid out as channels of the generator's input."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from onetake.models.tokenizers.base import LatentGrid


@dataclass(frozen=True)
class ObservedLayout:
    """A latent frame spans `time_factor` frames, and has a slot for each. In order, the channels are:

    stills    time_factor x latent_channels   each observed frame, encoded alone; zero if it is hidden
    shown     time_factor                     1 if the slot's frame is observed, 2 to 3 if it is a rest frame
    padding   time_factor - 1                 1 if the clip ends before the slot, which the first never does
    """

    REST_FLAG: ClassVar[float] = 2
    latent_channels: int
    time_factor: int

    @classmethod
    def of_channels(cls, latent_channels: int, channels: int) -> Self:
        return cls(latent_channels, (channels + 1) // (latent_channels + 2))

    @property
    def flag_channels(self) -> int:
        return 2 * self.time_factor - 1

    @property
    def channels(self) -> int:
        return self.time_factor * self.latent_channels + self.flag_channels

    def pack(self, frames: int, shown: list[int], stills: Tensor, flag: float = 1) -> Tensor:
        """(channels, T', H, W) for a clip of `frames` frames, from stills (C, len(shown), H, W)."""
        factor, grid = self.time_factor, LatentGrid(1, self.latent_channels, self.time_factor, 1)
        out = stills.new_zeros(self.channels, grid.latent_frames(frames), *stills.shape[2:])
        first_flag = self.channels - self.flag_channels
        if shown:
            latents, slots = np.divmod(
                np.add(shown, factor - 1), factor
            )  # frame 0 has its latent's last slot
            out[:first_flag].unflatten(0, (factor, -1))[slots, :, latents] = stills.transpose(0, 1)
            out[first_flag + slots, latents] = flag
        if padding := grid.padded_frames(frames) - frames:
            out[-padding:, -1] = 1
        return out

    def stills(self, observed: Tensor) -> Tensor:
        """(B, time_factor, C, T', H, W) from (B, channels, T', H, W)."""
        return observed[:, : -self.flag_channels].unflatten(1, (self.time_factor, -1))

    def flags(self, observed: Tensor) -> Tensor:
        return observed[:, -self.flag_channels :]

    def shown(self, observed: Tensor) -> Tensor:
        """Boolean (B, T', time_factor)."""
        return self.flags(observed)[:, : self.time_factor, :, 0, 0].mT > 0.5

    def shows_rest(self, row: Tensor) -> bool:
        return bool(self.flags(row[None]).max() >= self.REST_FLAG)
