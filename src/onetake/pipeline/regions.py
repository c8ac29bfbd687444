"""The region of an edit, in pixels: blended in at the model's size, and pasted into the source at its own."""

import logging
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.errors import ConfigError
from onetake.media import ClipInfo
from onetake.media.masks import fit_masks

logger = logging.getLogger(__name__)

FEATHER = 3  # pixels of the model, inside the region's edge, over which the new picture fades in
NEW_STRUCTURE = 24  # levels of change at which the source's finest detail no longer fits, and is left out


def blended(new: Tensor, source: Tensor, inside: Tensor) -> Tensor:
    """`source` with `new` inside, all (B, C, T, H, W), where `inside` is 0 or 1.

    Their mean difference around the region is spread inwards and taken off, as in Poisson blending.
    Doing that frame by frame would bring the old motion back.
    """
    change, outside, weight = new - source, (1 - inside).sum(2), inside[0]
    offset = (change * (1 - inside)).sum(2) / outside.clamp(min=1)
    change -= _filled(offset, outside.clamp(max=1))[:, :, None]
    for _ in range(FEATHER):
        weight = F.avg_pool2d(weight, 3, 1, 1, count_include_pad=False)
    return source.addcmul(change, (2 * weight - 1).clamp(min=0).square() * inside).clamp(-1, 1)


def _filled(x: Tensor, known: Tensor) -> Tensor:
    """(N, C, H, W), interpolated where `known` is 0, by the pull-push pyramid (Gortler et al. 1996)."""
    if max(x.shape[2:]) == 1:
        return x * known
    half = (-(-x.shape[2] // 2), -(-x.shape[3] // 2))
    weight, total = (F.adaptive_avg_pool2d(each, half) for each in (known, x * known))
    coarse = _filled(total / weight.clamp(min=1e-6), (4 * weight).clamp(max=1))
    return F.interpolate(coarse, x.shape[2:], mode="bilinear").lerp(x, known)


class Region:
    """`inside(t)` is boolean (H, W) in all of frame t. The model sees the centre of the crop, at `size`."""

    def __init__(self, inside: Callable[[int], np.ndarray], info: ClipInfo, size: tuple[int, int]) -> None:
        left, top, width, height = info.within or (0, 0, info.width, info.height)
        scale = max(size[0] / info.height, size[1] / info.width)
        self.inside = inside
        self.rows = _enlarging(size[0], scale, top, info.height, height)
        self.columns = _enlarging(size[1], scale, left, info.width, width)
        ys, xs = ((each.sum(1) > 0.5).nonzero()[:, 0].tolist() for each in (self.rows, self.columns))
        self.seen = np.zeros((height, width), bool)
        self.seen[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1] = True
        self.small = np.stack([fit_masks(inside(t), size, info) for t in range(info.frames)])
        # Where the frame goes on beyond what the model sees, the region ends, and needs an edge to fade at.
        for end in (0, -1):
            self.small[:, end] &= self.seen[end].any()
            self.small[:, :, end] &= self.seen[:, end].any()
        part = f"the part {xs[0]},{ys[0]},{len(xs)},{len(ys)} (x,y,width,height) of the frame"
        if self.small.sum(1).max() < FEATHER or self.small.sum(2).max() < FEATHER:
            raise ConfigError(
                f"The region is empty, or too small for the model, which sees {part} at {size[0]}x{size[1]} "
                "pixels. Give a larger region within that part."
            )
        if not self.seen.all() and any((inside(t) > self.seen).any() for t in range(info.frames)):
            logger.warning("The model sees only %s. The rest stays as it is.", part)

    def pasted(
        self, source: Iterable[np.ndarray], before: np.ndarray, after: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The source's frames (H, W, C), each changed in its region as the model's small clip was."""
        for t, (old, new, frame) in enumerate(zip(before, after, source, strict=False)):
            frame, inside = frame.copy(), self.inside(t) & self.seen
            if inside.any():
                ys, xs = (slice(a.argmax(), len(a) - a[::-1].argmax()) for a in map(inside.any, (1, 0)))
                part = _changed(frame[ys, xs], old, new, self.rows[ys], self.columns[xs])
                np.copyto(frame[ys, xs], part, where=inside[ys, xs, None])
            yield frame

    def enlarged(self, classes: np.ndarray) -> np.ndarray:
        """Masks (..., h, w) at the source's size, by the nearest pixel. 0 where the model sees nothing."""
        return classes[..., self.rows.argmax(1).numpy(), :][..., self.columns.argmax(1).numpy()] * self.seen


def checked_region(region: np.ndarray, shape: tuple[int, ...], size: tuple[int, int]) -> Region:
    """Of an array, for a source of `shape` (T, H, W, C)."""
    region = np.asarray(region)
    inside = region[None] if region.ndim == 2 else np.atleast_1d(region)[: shape[0]]
    if region.dtype.kind not in "bui" or inside.shape not in (shape[:3], (1, *shape[1:3])):
        raise ConfigError(
            f"The region must be boolean {shape[1:3]} or {shape[:3]}, as the source is, "
            f"not {region.dtype} {region.shape}."
        )
    frames, height, width, channels = shape
    return Region(
        lambda t: inside[t % len(inside)] != 0, ClipInfo(frames, height, width, channels, None), size
    )


def _changed(part: np.ndarray, old: np.ndarray, new: np.ndarray, rows: Tensor, columns: Tensor) -> np.ndarray:
    """Detail that is finer than the model's pixels stays, as far as the picture under it stays."""
    source, before, after = (torch.tensor(each).movedim(2, 0).float() for each in (part, old, new))
    if len(source) < len(before):
        before, after = (each.mean(0, keepdim=True) for each in (before, after))
    novelty = F.avg_pool2d((after - before).abs().mean(0, keepdim=True), 3, 1, 1) / NEW_STRUCTURE
    change, before, novelty = (rows @ each @ columns.T for each in (after - before, before, novelty))
    result = source + change - novelty.clamp_(0, 1) * (source - before)
    return result.round_().clamp_(0, 255).byte().movedim(0, 2).numpy()


def _enlarging(side: int, scale: float, start: int, length: int, whole: int) -> Tensor:
    """(whole, side): bicubic weights that undo `fit_frames` along one axis of a crop."""
    cover = max(side, round(length * scale))
    weights = F.interpolate(torch.eye(cover)[None, None], (length, cover), mode="bicubic", antialias=True)
    first = (cover - side) // 2
    return F.pad(weights[0, 0, :, first : first + side], (0, 0, start, whole - start - length))
