"""Choose the numbers by which the generator is told a text.

Most of an encoder's vector is wording. A small generator would spend its budget on finding the few
directions that matter, so a ridge regression finds them first: those that best predict a clip's mean
picture and the amount of its motion. The vectors' principal components follow, at a smaller scale,
for whatever such a summary cannot show.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

SHOWN, OTHERS = 8, 40  # numbers of each kind
OTHERS_SCALE, LEAST_SCALE = 0.2, 0.2
SIDE, MOST_PATTERNS, CLIPS_PER_PATTERN = 8, 24, 16
RIDGES = (1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1)  # as shares of the largest squared singular value


def summary(latents: Tensor) -> Tensor:
    """(C, T, H, W) to (2, C x SIDE x SIDE): the mean and the spread over time."""
    pictures = torch.stack([latents.mean(1), latents.std(1, correction=0)])
    return F.adaptive_avg_pool2d(pictures, SIDE).flatten(1)


def fit_projection(vectors: Tensor, summaries: Tensor) -> tuple[Tensor, Tensor]:
    """From the training clips' (N, D) and (N, 2, F), on the host. Returns the matrix and the offset."""
    count, centre = len(vectors), vectors.double().mean(0)
    u, singular, vh = torch.linalg.svd(vectors.double() - centre, full_matrices=False)
    rank = int((singular > 1e-4).sum())
    u, singular, vh = u[:, :rank], singular[:rank], vh[:rank]
    projection = torch.zeros(SHOWN + OTHERS, len(centre), dtype=torch.float64)
    if rank:
        most = min(MOST_PATTERNS, max(1, count // CLIPS_PER_PATTERN))
        targets = _whitened(torch.cat([_whitened(part, most) for part in summaries.double().unbind(1)], 1))
        shown = _predictive(u, singular, targets) @ vh
        others = (OTHERS_SCALE * count**0.5 * vh / (singular * singular[0]).sqrt()[:, None])[:OTHERS]
        projection[: len(shown)], projection[SHOWN : SHOWN + len(others)] = shown, others
    return projection, -projection @ centre


def _whitened(values: Tensor, most: int | None = None) -> Tensor:
    """The first principal components' scores, each with variance 1."""
    u, singular, _ = torch.linalg.svd(values - values.mean(0), full_matrices=False)
    return u[:, singular > 1e-6 * singular.norm().clamp(min=1)][:, :most] * len(values) ** 0.5


def _predictive(u: Tensor, singular: Tensor, targets: Tensor) -> Tensor:
    """(up to SHOWN, rank). Each row's scores have the variance that it explains of a left-out clip."""
    count, fits = len(u), []
    for ridge in RIDGES:
        kept = singular.square() / (singular.square() + ridge * singular[0] ** 2)
        leverage = (u.square() @ kept + 1 / count)[:, None]
        errors = (targets - (u * kept) @ (u.T @ targets)) / (1 - leverage)  # of each clip, left out
        explained, directions = torch.linalg.eigh((targets.T @ targets - errors.T @ errors) / count)
        explained, directions = explained.flip(0)[:SHOWN].clamp(min=0), directions.flip(1)[:, :SHOWN]
        fits.append((explained, (kept[:, None] * (u.T @ targets @ directions)).T))
    explained, scores = max(fits, key=lambda fit: fit[0].sum().item())
    scale = explained.sqrt().clamp(min=LEAST_SCALE)[:, None]
    return F.normalize(scores, dim=1) * scale * count**0.5 / singular
