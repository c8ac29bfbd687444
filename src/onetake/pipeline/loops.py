"""Loops: one cycle is cut from a clip, closed, and spread evenly over the wanted frames."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.errors import ConfigError

FEWEST_FRAMES = 4
SLOWEST, FASTEST = 0.7, 1.25  # a loop's pace, as a multiple of its clip's
SIDE = 16  # of the thumbnails that are compared, in which speckle has averaged out
VISIBLE = 0.05  # a closing step within this share of its neighbours' size is left alone
LONGEST_SEARCH = 32  # frames at each end


def check_loop(frames: int, is_timed: bool) -> None:
    if frames < FEWEST_FRAMES:
        raise ConfigError(f"A loop needs at least {FEWEST_FRAMES} frames, and this clip has {frames}.")
    if is_timed:
        raise ConfigError(
            "A loop moves its frames in time, so it cannot hold observed frames, fit a mask or keep "
            "what is outside a region. Leave one out, or edit the whole clip with --strength."
        )


def frames_to_make(frames: int, window: int) -> int:
    """A few spare ones, if they cost no further pass, leave more cycles to choose from."""
    return max(frames, min(math.ceil(FASTEST * frames), window))


def closed(clip: Tensor, frames: int) -> Tensor:
    """(C, T, H, W) to a loop (C, frames, H, W)."""
    start, stop = _best_cycle(clip, frames)
    cycle, length = clip[:, start:stop], stop - start
    # What is left of the gap is shared among all steps.
    ramp = (torch.arange(length, device=clip.device)[:, None, None] - (length - 1) / 2) / length
    cycle = cycle + ramp * _visible_gap(cycle[:, 0], cycle[:, 1], cycle[:, -2], cycle[:, -1])[:, None]
    loop = _resampled(cycle, frames).clamp(-1, 1)
    # Players stall as they start again, which shows least where the clip is calmest.
    steps = (loop - loop.roll(1, 1)).abs().mean((0, 2, 3))
    return loop.roll(-int(steps.argmin()), 1)


def _gap(first: Tensor, second: Tensor, before_last: Tensor, last: Tensor) -> Tensor:
    """How far the closing step is from the mean of the steps on either side of it."""
    return first - last - (second - first + last - before_last) / 2


def _visible_gap(first: Tensor, second: Tensor, before_last: Tensor, last: Tensor) -> Tensor:
    """Fast motion leaves a gap at every step, also in a true loop. So an even pace counts as none."""
    usual = ((second - first).norm() + (last - before_last).norm()) / 2
    is_uneven = ((first - last).norm() - usual).abs() > VISIBLE * usual
    return _gap(first, second, before_last, last) * is_uneven


def _best_cycle(clip: Tensor, frames: int) -> tuple[int, int]:
    """The span whose gap is smallest for its length."""
    small, count = F.adaptive_avg_pool2d(clip, SIDE).transpose(0, 1).flatten(1).cpu(), clip.shape[1]
    spans = [
        (start, stop)
        for start in range(min(count, LONGEST_SEARCH))
        for stop in range(count, max(count - LONGEST_SEARCH, 0), -1)
        if stop - start >= SLOWEST * frames
    ]
    starts, stops = torch.tensor(spans).T
    gaps = _gap(small[starts], small[starts + 1], small[stops - 2], small[stops - 1])
    return spans[int((gaps.norm(dim=1) / (stops - starts)).argmin())]


def _resampled(cycle: Tensor, frames: int) -> Tensor:
    """By a periodic Catmull-Rom spline, which blurs less than blending two frames does."""
    times = torch.arange(frames, device=cycle.device) * cycle.shape[1] / frames
    a, b, c, d = (cycle[:, (times.long() + offset) % cycle.shape[1]] for offset in (-1, 0, 1, 2))
    t = times.frac()[:, None, None]
    return b + t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a))) / 2
