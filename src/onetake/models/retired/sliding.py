"""The streaked VAE, with two latent channels that say how far each place has moved since the first frame.

In a block code a small move is a different change of the latents for every picture. A small generator does
not learn that, and fades its lines in and out. So the encoder holds the clip steady, and the decoder moves
it again. Whatever the generator writes in those two channels then makes lines and speckle slide together.
"""

import torch
from torch import Tensor

from onetake.models.retired.streaked import StreakedVAE
from onetake.models.retired.warping import inverse, moved, steps_between_frames
from onetake.models.tokenizers.base import repeat_edges

KEPT = 0.97  # of a shift, from frame to frame, so that the fit's errors do not add up


class SlidingVAE(StreakedVAE):
    """Its last two channels are the shift at a latent's last frame, in half cells. None is over 1."""

    SHIFT_CHANNELS = 2

    def _encode(self, video: Tensor) -> Tensor:
        shifts = self._track(video)
        return torch.cat([super()._encode(self._steadied(video, shifts)), shifts], dim=1)

    def _decode(self, latents: Tensor) -> Tensor:
        parts = latents.split(self.grid.latent_channels, dim=1)  # the noise may follow
        steady = super()._decode(torch.cat([each[:, : -self.SHIFT_CHANNELS] for each in parts], dim=1))
        return moved(steady, self._in_pixels(parts[0][:, -self.SHIFT_CHANNELS :]))

    def _track(self, video: Tensor) -> Tensor:
        """(B, C, T, H, W) to the shift channels (B, 2, T', H', W')."""
        factor, side = self.grid.time_factor, self.grid.space_factor
        cells = (video.shape[3] // side, video.shape[4] // side)
        totals = [video.new_zeros(len(video), 2, *cells, dtype=torch.float32)]
        if video.shape[2] > 1:
            grey = repeat_edges(video, (factor, 1, 1), offset=1).float().mean(1)
            for steps in steps_between_frames(grey, cells).split(factor, dim=2):
                totals.append(KEPT**factor * totals[-1] + steps.sum(2))
        return (torch.stack(totals, dim=2) * 2 / side).tanh()

    def _steadied(self, video: Tensor, shifts: Tensor) -> Tensor:
        if video.shape[2] == 1:
            return video
        return moved(video, inverse(self._in_pixels(shifts)[:, :, : video.shape[2]], self.grid.space_factor))

    def _in_pixels(self, shifts: Tensor) -> Tensor:
        """The shift channels to (B, 2, frames, H', W'). Between latents they change evenly."""
        factor, shifts = self.grid.time_factor, shifts.float().clamp(-1, 1)
        before = torch.cat([shifts[:, :, :1], shifts[:, :, :-1]], dim=2)
        shares = torch.arange(1, factor + 1, device=shifts.device)[:, None, None] / factor
        between = before[:, :, :, None] + shares * (shifts - before)[:, :, :, None]
        return between.flatten(2, 3)[:, :, factor - 1 :] * self.grid.space_factor / 2
