"""A Gaussian that is fitted to the latents. Its flow is known exactly, so a network only has to correct it.

Its covariance is diagonal in a cosine transform over time and the principal components of a frame. With
observed frames, or frames that are guessed from masks, it describes what is left after interpolating them.

A coefficient of spread s has the variance V(t) = (1 - t)² s² + t² at the time t. Its mean velocity from t
to r is z ((t + r)(1 + s²) - 2 s²) / (√V(t) (√V(t) + √V(r))).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.models.tangent import multiply_add

MOST_COMPONENTS = 256  # the other directions of a frame share one variance
SKETCHED_COMPONENTS = 40  # the weaker ones are local, and convolutions learn them from fewer clips
SKETCH_ERROR = 0.1  # of the middle one's variance: the noise that the convnet learns to expect in a sketch
TYPICAL_SPREAD = 0.5  # of the whitened coefficients, beside noise of spread 1. At 0.7 training diverges
WEAKEST = 1e-3  # of a mode's mean variance, since few clips understate their weakest components
MOST_ENERGY = 2  # of a clip's changes, over the median clip's
SUBSPACE_ITERATIONS = 6
KNOWN = 1e-4  # the share of its variance that a coefficient keeps once its frames are observed


def cosine_modes(valid: Tensor, count: int, frames: int | None = None) -> Tensor:
    """(B, count, frames): the orthonormal DCT-II over each row's valid frames. Modes that it lacks are zero.

    With `frames`, the modes go on past the valid frames, as those of a clip that runs back and forth.
    """
    lengths = valid.sum(1)[:, None, None]
    modes, times = (torch.arange(each, device=valid.device) for each in (count, frames or valid.shape[1]))
    modes = modes[:, None]
    basis = (math.pi * modes * (times + 0.5) / lengths).cos() * ((1 + (modes > 0)) / lengths).sqrt()
    return basis * (modes < lengths) if frames else basis * valid[:, None] * (modes < lengths)


def interpolation(shown: Tensor) -> Tensor:
    """(B, T, T): each frame as a linear mix of the nearest shown frame on either side. Zero without any."""
    times = torch.arange(shown.shape[1], device=shown.device)
    apart, far = (times[:, None] - times).float(), float(len(times))
    sides = [torch.where(shown[:, None] & (each >= 0), each, far) for each in (apart, -apart)]
    before, after = ((each == each.amin(2, keepdim=True)) * (each < far) / (each + 1e-6) for each in sides)
    return F.normalize(before + after, p=1, dim=2)


class Guess(NamedTuple):
    """Frames that are known roughly."""

    latents: Tensor  # (B, C, T, H, W)
    given: Tensor  # (B, T), true where they count
    variances: Tensor  # as `Gaussian.variances`, of their errors


@dataclass(frozen=True)
class Coordinates:
    """One batch's Gaussian. Its coefficients are (B, modes, components)."""

    valid: Tensor  # (B, T)
    shown: Tensor  # (B, T)
    modes: Tensor  # (B, T, T)
    basis: Tensor  # (C x H x W, K), orthonormal
    cells: tuple[int, int]
    mean: Tensor  # (C, 1, H, W)
    interpolated: Tensor  # (B, C, T, H, W): the observed and guessed frames less that mean. Zero without any
    gain: Tensor  # on each coefficient, to whiten it
    spread: Tensor  # of each whitened coefficient

    def analyse(self, clips: Tensor) -> Tensor:
        """Of (B, C, T, H, W). What the components leave of a frame follows them, number by number."""
        frames = clips.transpose(1, 2).flatten(2)
        scores = frames @ self.basis
        if self.basis.shape[0] > self.basis.shape[1]:
            scores = torch.cat([scores, frames - scores @ self.basis.T], dim=2)
        return self.modes @ scores

    def synthesise(self, coefficients: Tensor) -> Tensor:
        scores, count = self.modes.mT @ coefficients, self.basis.shape[1]
        frames = scores[..., :count] @ self.basis.T
        if self.basis.shape[0] > count:
            frames = frames + scores[..., count:]
        return frames.unflatten(2, (-1, *self.cells)).transpose(1, 2)

    def jump(self, t: Tensor, h: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For r = t - h: √V(t), √V(r), and the mean velocity over z / √V(t)."""
        variance, t, r = self.spread.square(), t[:, None, None], (t - h)[:, None, None]
        now, then = (multiply_add(each.square(), variance, (1 - each).square()).sqrt() for each in (t, r))
        return now, then, multiply_add(-2 * variance, 1 + variance, t + r) / (now + then)

    def whiten(self, latents: Tensor) -> Tensor:
        """Halfway: a spread s becomes its root, so that the layout is still decided before the detail."""
        return self._weighted(latents - self.mean - self.interpolated, self.gain)

    def unwhiten(self, whitened: Tensor) -> Tensor:
        return self._weighted(whitened, 1 / self.gain) + self.mean + self.interpolated

    def _weighted(self, clips: Tensor, weights: Tensor) -> Tensor:
        with torch.autocast(clips.device.type, enabled=False):
            return self.synthesise(self.analyse(clips) * weights)


class Gaussian(nn.Module):
    """It is fitted at one length and size, and serves any."""

    mean: Tensor  # (C, H, W)
    basis: Tensor  # (C x H x W, K), strongest first
    variances: Tensor  # (T, K + 1). The last column is for each direction that the basis leaves

    def __init__(self, channels: int, frames: int, rows: int, columns: int) -> None:
        super().__init__()
        numbers = channels * rows * columns
        components = min(numbers, MOST_COMPONENTS)
        self.register_buffer("mean", torch.zeros(channels, rows, columns))
        self.register_buffer("basis", torch.eye(numbers, components))
        self.register_buffer("variances", torch.ones(frames, components + 1))
        self._resized: dict[object, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def fit(self, windows: Tensor) -> None:
        """To latents (N, C, T, H, W) of its own shape."""
        self.mean.copy_(windows.mean((0, 2)))
        centred = windows - self.mean[:, None]
        frames, basis = centred.transpose(1, 2).flatten(2).flatten(0, 1), torch.randn_like(self.basis)
        for _ in range(SUBSPACE_ITERATIONS):  # the last term keeps the rank full where frames are few
            basis = torch.linalg.qr(frames.T @ (frames @ basis) / len(frames) + 1e-4 * basis).Q
        scores = frames @ basis
        self.basis.copy_(basis @ torch.linalg.eigh(scores.T @ scores)[1].flip(1))
        self.variances.copy_(self.variances_of(centred))
        self._resized.clear()

    def variances_of(self, centred: Tensor) -> Tensor:
        """(T, K + 1), of windows (N, C, T, H, W) about their mean."""
        clips, (numbers, count) = centred.transpose(1, 2).flatten(2), self.basis.shape
        modes = cosine_modes(torch.ones(1, clips.shape[1], dtype=torch.bool), clips.shape[1]) @ clips
        # Extreme motion is cut back, or a few clips that flash would make all samples flicker.
        energies = clips.diff(dim=1).square().sum((1, 2), keepdim=True)
        modes[:, 1:] *= (MOST_ENERGY * energies.median() / energies.clamp(min=1e-12)).clamp(0.01, 1).sqrt()
        held, whole = (modes @ self.basis).square().mean(0), modes.square().mean(0).sum(1, keepdim=True)
        left = (whole - held.sum(1, keepdim=True)).clamp(min=0) / max(numbers - count, 1)
        return torch.cat([held, left], dim=1) + WEAKEST * whole / numbers + 1e-6

    def scores(self, pictures: Tensor) -> Tensor:
        """(B, C, H, W) to (B, K): the components that a sketch gives, on the scale of the fitted size."""
        mean, basis = self._at(pictures.shape[2:])
        scale = (self.mean.numel() / mean.numel()) ** 0.5
        return (pictures - mean[:, 0]).flatten(1) @ basis[:, :SKETCHED_COMPONENTS] * scale

    def outlined(self, sketches: Tensor) -> Tensor:
        """The sketches (B, C + 1, 1, H, W), with those components alone in their mean pictures."""
        (mean, basis), pictures = self._at(sketches.shape[3:]), sketches[:, :-1]
        strongest = basis[:, :SKETCHED_COMPONENTS]
        pictures = mean + ((pictures - mean).flatten(1) @ strongest @ strongest.T).view_as(pictures)
        return torch.cat([pictures, sketches[:, -1:]], dim=1)

    def with_errors(self, sketches: Tensor, noise: Tensor) -> Tensor:
        """The sketches with errors in their mean pictures, from unit noise (B, SKETCHED_COMPONENTS).

        A drawn sketch is never exact. A network that trains on flawed ones learns to mend them, and cannot
        recognise a training clip by its sketch: conditioning augmentation (Ho et al. 2022).
        """
        mean, basis = self._at(sketches.shape[3:])
        strongest, area = basis[:, :SKETCHED_COMPONENTS], mean.numel() / self.mean.numel()
        variances = (self._error_shares() * self.variances[0])[: strongest.shape[1]] / len(self.variances)
        errors = noise[:, : len(variances)] * (variances * area).sqrt()
        return sketches + F.pad(errors @ strongest.T, (0, mean[0].numel())).view_as(sketches)

    def _error_shares(self) -> Tensor:
        """(K + 1,): the variance of a sketch's error over each component's. Weak ones are less sure."""
        variances = self.variances[0]
        middle = variances[min(SKETCHED_COMPONENTS, len(variances) - 1) // 2]
        return (SKETCH_ERROR * (middle / variances).sqrt()).clamp(max=1)

    def coordinates(
        self,
        valid: Tensor,
        stills: Tensor,
        shown: Tensor,
        doubt: float,
        scores: Tensor | None = None,
        guess: Guess | None = None,
    ) -> Coordinates:
        """`stills` (B, C, T, H, W) count where `shown` (B, T). `doubt` is the variance's share left there.

        `scores` (B, k) are the first components of each clip's mean picture as sketched, or NaN.
        """
        (batch, frames), cells = valid.shape, (stills.shape[3], stills.shape[4])
        mean, basis = self._at(cells)
        modes, (numbers, count) = cosine_modes(valid, frames), basis.shape
        # A window is the start of a fitted one, so each of its modes is a known mix of the fitted modes.
        fitted = cosine_modes(valid.new_ones(1, len(self.variances)), len(self.variances), frames).mT
        area, shares = math.prod(cells) / self.mean[0].numel(), (modes @ fitted).square()

        def between(known: Tensor, latents: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
            """The known frames interpolated, and the variances of what that misses."""
            mixing, latents = interpolation(known), latents.where(known[:, None, :, None, None], 0)
            left = ((modes - modes @ mixing) @ fitted).square() @ self.variances + shares @ errors
            left = torch.cat([left[..., :-1] * area, left[..., -1:]], dim=2)
            return (mixing[:, None] @ latents.flatten(3)).view(batch, -1, frames, *cells), left

        if guess is None:
            interpolated, variances = between(shown, stills - mean, doubt * self.variances)
        else:
            guessed, unsure = between(guess.given, guess.latents - mean, guess.variances)
            interpolated, variances = between(shown, stills - mean - guessed, doubt * self.variances)
            interpolated, variances = guessed + interpolated, variances.minimum(unsure)
        if scores is not None:
            scores = F.pad(scores, (0, self.variances.shape[1] - scores.shape[1]), value=math.nan)
            is_known = ~scores.isnan()[:, None] & (torch.arange(frames, device=valid.device) == 0)[:, None]
            variances = variances.where(~is_known, variances * self._error_shares())
            picture = scores[:, :count].nan_to_num() @ basis.T * area**0.5
            interpolated = interpolated + picture.view(batch, -1, 1, *cells)
        root = variances.clamp(min=1e-8) ** 0.25
        root = torch.cat(
            [root[..., :count], root[..., -1:].expand(-1, -1, numbers * (numbers > count))], dim=2
        )
        scale = TYPICAL_SPREAD * self.variances[:, :-1].sqrt().mean().rsqrt()
        return Coordinates(valid, shown, modes, basis, cells, mean, interpolated, scale / root, scale * root)

    def _at(self, cells: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The mean (C, 1, H, W) and the basis. At another size both are stretched, as the pictures are."""
        if tuple(cells) == self.mean.shape[1:]:
            return self.mean[:, None], self.basis
        if (key := (*cells, self.mean.device)) not in self._resized:
            with torch.inference_mode(False):
                both = torch.cat([self.mean[None], self.basis.T.view(-1, *self.mean.shape)]).cpu()
                both = F.interpolate(both, cells, mode="bilinear", antialias=True)
                basis = torch.linalg.qr(both[1:].flatten(1).T).Q
                self._resized[key] = (both[0, :, None].to(self.mean.device), basis.to(self.mean.device))
        return self._resized[key]
