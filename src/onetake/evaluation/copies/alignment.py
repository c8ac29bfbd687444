"""Lay one clip over another, for the copy screen.

A warp is (x, y, log zoom, turn, mirror): the move in half picture sides, the turn in radians, and 1 or -1.
Pictures are compared by their pattern: what lies between two blurs, less all that the mean picture explains.
"""

import math
from collections.abc import Iterable
from functools import cache
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.evaluation.realism.features import thumbnails

SIDE = 32
# The two blurs, in cells. The first drops grain, which a generator redraws. The second drops even shading.
BLURS = (0.9, 3.0)
LIMITS = torch.tensor([0.27, 0.27, math.log(1.22), math.radians(13)])  # a little beyond what is promised
FIT_STEP = 0.02
CUT_OUTS, LEAST_CORRELATION = (0.4, 0.5, 0.6, 0.7, 0.8), 0.9  # the first as shares of a side
FAINTEST = 1.0  # the length of a pattern, in levels, below which a picture counts as blank


def outline(clip: np.ndarray) -> Tensor:
    """uint8 (T, H, W, C) to grey uint8 (T, SIDE, SIDE)."""
    return (255 * thumbnails(clip, SIDE).mean(1)).round().byte()


@cache
def first_guesses() -> Tensor:
    """(450, 5). Every warp within the limits is near enough to one of these for `fit_warps`."""
    moves, steps = [-0.2, -0.1, 0, 0.1, 0.2], [-0.12, 0, 0.12]
    return torch.tensor([*product(moves, moves, steps, steps, [1, -1])])


def warp(pictures: Tensor, warps: Tensor, side: int = SIDE) -> tuple[Tensor, Tensor]:
    """(N, T, H, W) and (N, 5) to pictures (N, T, side, side), and the share of each cell that they cover."""
    x, y, log_zoom, turn, mirror = warps.T[:, :, None, None]
    cos, sin = log_zoom.exp() * turn.cos(), log_zoom.exp() * turn.sin()
    places = (torch.arange(side) + 0.5) * 2 / side - 1
    columns = mirror * (cos * places - sin * places[:, None] + x)
    rows = sin * places + cos * places[:, None] + y
    covered = ((1 - columns.abs().maximum(rows.abs())) * side / 2 + 0.5).clamp(0, 1)
    grid = torch.stack([columns, rows], dim=-1)
    return F.grid_sample(pictures, grid, padding_mode="border", align_corners=False), covered[:, None]


def pattern(pictures: Tensor, mean: Tensor, covered: Tensor, blurs: tuple[float, float] = BLURS) -> Tensor:
    """(N, T, S, S) to vectors (N, T, S x S) of length 1, from the covered cells (N, 1, S, S) alone.

    Taking out the `mean` picture (S, S) takes out what all clips share, such as the sector of a scan.
    """
    both = torch.cat([covered, covered * mean, covered * pictures], dim=1)
    fine, coarse = (_blurred(both, cells) for cells in blurs)
    bands = ((fine - coarse) * covered).flatten(2)
    shared, own = F.normalize(bands[:, :1], dim=2, eps=FAINTEST), bands[:, 1:]
    return F.normalize(own - (own @ shared.mT) * shared, dim=2, eps=FAINTEST)


def fit_warps(
    pictures: Tensor, targets: Tensor, mean: Tensor, warps: Tensor, rounds: int
) -> tuple[Tensor, Tensor]:
    """Improve warps (N, 5) that lay pictures (N, S, S) on their targets. Also gives each pair's cosine.

    Gauss-Newton: the target is regressed on the warped picture and on its derivatives by the warp.
    """
    best, cosines = warps, torch.full([len(warps)], -2.0)
    for left in reversed(range(rounds + 1)):
        nudges = F.pad(FIT_STEP * torch.eye(4), (0, 1, 1, 0))[: 5 if left else 1]
        tried = (warps[:, None] + nudges).flatten(0, 1)
        moved, covered = warp(pictures.repeat_interleave(len(nudges), 0)[:, None], tried)
        together = torch.cat([targets[:, None], moved.view(len(warps), -1, SIDE, SIDE)], dim=1)
        target, now, nudged = pattern(together, mean, covered[:: len(nudges)]).tensor_split([1, 2], dim=1)
        reached = (target * now).sum((1, 2))
        best, cosines = warps.where((reached > cosines)[:, None], best), cosines.maximum(reached)
        if not left:
            break
        basis = torch.cat([now, (nudged - now) / FIT_STEP], dim=1)
        weights = torch.linalg.solve(basis @ basis.mT + 1e-3 * torch.eye(5), basis @ target.mT)[..., 0]
        step = (weights[:, 1:] / weights[:, :1].clamp(min=0.3)).clamp(-0.06, 0.06)
        warps = torch.cat([(warps[:, :4] + step).clamp(-LIMITS, LIMITS), warps[:, 4:]], dim=1)
    return best, cosines


def mean_picture(outlines: Iterable[Tensor]) -> Tensor:
    return torch.stack([clip.float().mean(0) for clip in outlines]).mean(0)


def same_framing(first: Tensor, second: Tensor) -> bool:
    """Two mean pictures (S, S) correlate, and no cut-out of one, which the search would miss, fits better."""

    def correlation(*pair: Tensor) -> Tensor:
        a, b = (each.flatten(-2) - each.mean((-2, -1))[..., None] for each in pair)
        return F.cosine_similarity(a, b, dim=-1, eps=FAINTEST).max()

    moves = [*product((-1, -0.5, 0, 0.5, 1), repeat=2)]
    cuts = torch.tensor([[x * (1 - z), y * (1 - z), math.log(z), 0, 1] for z in CUT_OUTS for x, y in moves])
    pairs = ((first, second), (second, first))
    rivals = [float(correlation(warp(a.expand(len(cuts), 1, -1, -1), cuts)[0], b)) for a, b in pairs]
    return float(correlation(first, second)) >= max(LEAST_CORRELATION, *rivals)


def describe(warp: Tensor, frames: list[int]) -> str:
    """How a copy differs from its original, whose `frames` it matches."""
    x, y, log_zoom, turn, mirror = warp.tolist()
    moved, zoomed, turned = math.hypot(x, y) / 2, math.exp(log_zoom), abs(math.degrees(turn))
    steps = np.diff(frames)
    changes = {
        "mirrored": mirror < 0,
        f"moved by {moved:.0%}": moved >= 0.015,
        f"zoomed to {zoomed:.0%}": abs(log_zoom) >= 0.03,
        f"turned by {turned:.0f}°": turned >= 2,
        "reversed": len(steps) > 2 and np.median(steps) < 0,
    }
    return ", ".join(change for change, applies in changes.items() if applies)


def _blurred(weighted: Tensor, cells: float) -> Tensor:
    """Weighted means of (N, 1 + T, S, S), whose first picture holds the weights."""
    blur = _blur(weighted.shape[-1], cells)
    sums = ((weighted @ blur).mT @ blur).mT  # two plain products are quicker than a batch of small ones
    return sums[:, 1:] / sums[:, :1].clamp(min=1e-6)


@cache
def _blur(side: int, cells: float) -> Tensor:
    """A Gaussian along one axis, as a symmetric matrix. `cells` is its width at SIDE."""
    places = torch.arange(side) * SIDE / side
    return (((places[:, None] - places) / cells).square() / -2).exp()
