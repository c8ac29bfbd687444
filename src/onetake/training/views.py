"""Differentiable descriptions of decoded clips, whose distributions finishing matches to the real ones.

Any single view can be fooled, so there are several. Only `PretrainedView` needs a download.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.data.randomness import normal, rng_at
from onetake.models.resampling import cell_means, resize
from onetake.models.vision import imagenet_pixels, load_vision_transformer
from onetake.system.transfers import send

CELLS = 3  # statistics are local, on a grid of this side
FLOOR = 0.01  # under each logarithm: about one grey level
LAGS = (1, 3, 8)
SHIFT_SIDES, SHIFT_CELLS, SHIFT_WINDOW = (64, 32), 16, 5  # a window spans 5 of the 16 cells on a side
DIRECTION_WEIGHT = 6  # so that it varies as much among clips as the log shares do
FAINT = FLOOR**2 / 10  # a squared change or slope that cannot be seen
LINE_LENGTH = 5  # pixels
FILTER_WIDTHS = (16, 64, 128)
PRETRAINED_LAYERS, PATCHES = 6, 8  # more layers, or more patches on a side, cost too many updates


class Clips(NamedTuple):
    video: Tensor  # (B, C, T, H, W) in [-1, 1]
    lengths: Tensor  # (B,): the frames after these are padding
    frame: Tensor  # (B, C, H, W): one of each clip's frames

    @classmethod
    def of(cls, video: Tensor, lengths: Tensor, uniforms: Tensor) -> Self:
        """The uniform numbers choose the frames."""
        chosen = (uniforms * lengths).long().minimum(lengths - 1)
        rows = torch.arange(len(video), device=video.device)
        return cls(video, send(lengths, video.device), video[rows, :, send(chosen, video.device)])


View = Callable[[Clips], Tensor]  # to (B, features)


OF_TIME = ("motion", "rhythm", "shifts", "colour_motion")  # the views that stills lack


def weight_free_views(channels: int, device: torch.device) -> dict[str, View]:
    of_colour = (colour_motion, colour_spots) if channels == 3 else ()
    views = {view.__name__: view for view in (motion, rhythm, picture, ridges, outline, *of_colour)}
    return {**views, "filters": RandomFilters(channels).to(device)}


def _log_cells(energy: Tensor) -> Tensor:
    return (cell_means(energy, CELLS) + FLOOR).log().flatten(1)


def _pyramid(images: Tensor) -> list[Tensor]:
    levels = [images]
    for _ in range(2):
        levels.append(F.avg_pool2d(levels[-1], 2))
    return levels


def motion(clips: Clips) -> Tensor:
    """How much changes where: over a few spans of time and in acceleration, at three scales."""
    grey, parts = clips.video.mean(1), []
    steps = torch.eye(grey.shape[1], device=grey.device)
    lags = [min(lag, len(steps) - 1) for lag in LAGS]
    # Each row is a difference of frames. One product takes them all, and its gradient is quick.
    kinds = [(steps[lag:] - steps[:-lag])[:: 1 + (lag > 1)] for lag in lags]
    kinds.append(steps.diff(min(2, len(steps) - 1), dim=0))
    differences = torch.cat(kinds)
    is_padding = torch.arange(len(steps), device=grey.device) >= clips.lengths[:, None]
    usable = is_padding.float() @ differences.abs().T == 0  # (B, differences)
    weights = torch.block_diag(*[each.new_ones(len(each)) for each in kinds]) * usable[:, None]
    weights = weights / weights.sum(2, keepdim=True).clamp(min=1)
    for level in _pyramid(grey):
        energy = weights @ (differences @ level.flatten(2)).abs()
        parts.append(_log_cells(energy.unflatten(2, level.shape[2:])))
    return torch.cat(parts, dim=1)


def shifts(clips: Clips) -> Tensor:
    """Tells things that move from things that fade, at two scales and over two spans of time."""
    grey, parts = clips.video.mean(1), []
    frames = grey.shape[1]
    for side in SHIFT_SIDES:
        level = cell_means(grey, side)
        for lag in (min(each, frames - 1) for each in LAGS[1:]):
            first, second = level[:, : frames - lag : 3], level[:, lag::3]
            usable = torch.arange(lag, frames, 3, device=grey.device) < clips.lengths[:, None]
            weights = usable / usable.sum(1, keepdim=True).clamp(min=1)
            slopes = torch.gradient((first + second) / 2, dim=(2, 3))
            parts += [_explained(second - first, slope, weights) for slope in slopes]
    return torch.cat(parts, dim=1)


def _explained(change: Tensor, slope: Tensor, weights: Tensor) -> Tensor:
    """The log share of a change (B, T, H, W) that local shifts on one axis explain, and their direction.

    A small shift changes a window by a multiple of its slope. The best multiple explains
    mean(slope change)² / mean(slope²) of the squared change (Lucas and Kanade 1981).
    """

    def mean(values: Tensor) -> Tensor:
        return (values.mean((2, 3)) * weights).sum(1)

    both, steepness, total = (
        F.avg_pool2d(cell_means(each, SHIFT_CELLS), SHIFT_WINDOW, stride=1)
        for each in (slope * change, slope**2, change**2)
    )
    along, total = both * (steepness + FAINT).rsqrt(), mean(total) + FAINT
    share = (mean(along**2) + FAINT / 10) / total  # chance explains about a tenth
    direction = mean(along) * total.rsqrt()  # without it, all clips would learn to drift the same way
    return torch.stack([share.log(), DIRECTION_WEIGHT * direction], dim=1)


def picture(clips: Clips) -> Tensor:
    """Brightness and colour, edges at three scales, and the steps at each phase of an 8-pixel grid."""
    parts = [_log_cells((clips.frame + 1).relu() + 0.2)]
    for level in _pyramid(clips.frame):
        parts += [_log_cells(level.diff(dim=axis).abs().mean(1, keepdim=True)) for axis in (2, 3)]
    for frame in (clips.frame, clips.frame.mT):
        steps = F.pad(frame.diff(dim=3).abs().mean((1, 2)), (0, 1 + -frame.shape[3] % 8))
        phases = (steps.unflatten(1, (-1, 8)).mean(1) + FLOOR).log()
        parts.append(4 * (phases - phases.mean(1, keepdim=True)))
    return torch.cat(parts, dim=1)


def ridges(clips: Clips) -> Tensor:
    """Tells a few bright lines from an even mottle of the same energy, at three scales and on both axes."""
    parts = []
    for level in _pyramid(clips.frame.mean(1, keepdim=True)):
        for frame in (level, level.mT):
            across = -frame.diff(min(2, frame.shape[2] - 1), dim=2)
            lines = F.avg_pool2d(across, (1, LINE_LENGTH), stride=1, padding=(0, LINE_LENGTH // 2))
            parts += [_moments(across.flatten(1)), _moments(lines.flatten(1))]
    return torch.cat(parts, dim=1)


def _moments(values: Tensor) -> Tensor:
    """(B, N) to (B, 4): the log of their size, two ratios of norms that grow with sparsity, and the skew."""
    squares = values.square() + (FLOOR / 2) ** 2
    sizes = squares.sqrt()
    one, two, four = (each.mean(1).log() / p for each, p in ((sizes, 1), (squares, 2), (squares.square(), 4)))
    skew = values.pow(3).mean(1) / (squares * sizes).mean(1)
    return torch.stack([one / 4, two - one, four - two, skew], dim=1)


def _chroma(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Red less green, and blue less yellow, at half the size. Each keeps the channel axis."""
    red, green, blue = F.avg_pool2d(pixels.flatten(0, -3), 2).unflatten(0, pixels.shape[:-2]).split(1, dim=1)
    return (red - green) / 2, (blue - (red + green) / 2) / 2


def colour_motion(clips: Clips) -> Tensor:
    """Most views see grey, in which a red object before a green ground could vanish at no cost."""
    return torch.cat([motion(clips._replace(video=each)) for each in _chroma(clips.video)], dim=1)


def colour_spots(clips: Clips) -> Tensor:
    """Tells a few objects of a strong colour from a faint tint."""
    return torch.cat([ridges(clips._replace(frame=each)) for each in _chroma(clips.frame)], dim=1)


def swing(clips: Clips) -> Tensor:
    """(B, cues, 3): the mean over time of each cue, and the logs of its range and of its spread."""
    # Sharp levels measure an area. With soft ones, a darker cavity would pass for a larger one.
    changes, mean, is_valid = _cues(clips, side=64, levels=13, sharpness=30)
    filled = changes.where(is_valid, changes[:, :1])
    extent = filled.amax(1) - filled.amin(1)
    return torch.stack([mean, (extent + 2e-3).log(), _log_rms(changes, is_valid)], dim=2)


def rhythm(clips: Clips) -> Tensor:
    """The size of each cue's swing, speed and acceleration, which tell a smooth beat from a jerky one."""
    changes, _, is_valid = _cues(clips, side=32, levels=7, sharpness=10)
    return torch.cat([_log_rms(changes.diff(order, dim=1), is_valid[:, order:]) for order in range(3)], dim=1)


def _cues(clips: Clips, side: int, levels: int, sharpness: float) -> tuple[Tensor, Tensor, Tensor]:
    """The brightness of each cell, and the share of the picture below each level.

    As changes (B, T, cues) about their means (B, cues), with which frames (B, T, 1) are valid.
    """
    grey = cell_means(clips.video.mean(1), side)
    depth = grey.flatten(2) * -sharpness
    darker = [(depth + sharpness * level).sigmoid_().mean(2) for level in np.linspace(-0.8, 0.8, levels)]
    cues = torch.cat([cell_means(grey, CELLS).flatten(2), torch.stack(darker, dim=2)], dim=2)
    is_valid = (torch.arange(cues.shape[1], device=grey.device) < clips.lengths[:, None])[:, :, None]
    mean = (cues * is_valid).sum(1) / clips.lengths[:, None]
    return cues - mean[:, None], mean, is_valid


def _log_rms(values: Tensor, is_valid: Tensor) -> Tensor:
    return ((values.square() * is_valid).sum(1) / is_valid.sum(1).clamp(min=1) + 1e-7).log() / 2


def outline(clips: Clips) -> Tensor:
    """The coarse shapes, whatever their brightness and contrast."""
    return F.layer_norm(cell_means(clips.frame.mean(1), 12).flatten(1), (144,), eps=1e-3)


def classes(segmenter: nn.Module, clips: Clips) -> Tensor:
    """How each class of the model's masks looks: its brightness, how even that is, and its border."""
    shares, grey = segmenter(clips.frame).softmax(1), clips.frame.mean(1, keepdim=True).float()

    def mean(values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights).sum((2, 3), keepdim=True) / (weights.sum((2, 3), keepdim=True) + 1)

    def steps(planes: Tensor) -> Tensor:
        return planes.diff(dim=2)[..., 1:].abs() + planes.diff(dim=3)[:, :, 1:].abs()

    level, border = mean(grey, shares), steps(shares)
    unevenness, doubt = mean((grey - level).square(), shares), mean(1 - shares, shares)
    logs = [
        (unevenness + FLOOR**2).log() / 2,
        (doubt + FLOOR).log(),
        (mean(steps(grey), border) + FLOOR).log(),
    ]
    return torch.cat([2 * level, *logs], dim=1).flatten(1)


class RandomFilters(nn.Module):
    """The responses of a small convolutional network with fixed random weights, which tell textures apart."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.filters = nn.ParameterList()
        for inputs, width in zip((channels, *FILTER_WIDTHS), FILTER_WIDTHS, strict=False):
            weight = torch.from_numpy(normal(rng_at("filters", width), width, inputs, 3, 3))
            self.filters.append(
                (weight - weight.mean((2, 3), keepdim=True) * (inputs == channels)) / (4.5 * inputs) ** 0.5
            )
        self.requires_grad_(False)

    def forward(self, clips: Clips) -> Tensor:
        x, parts = clips.frame.contiguous(memory_format=torch.channels_last), []
        for weight in self.filters:
            x = F.conv2d(x, weight, padding=1).relu()
            mean = x.sum((2, 3), dtype=torch.float32) / x[0, 0].numel()
            parts.append((mean + FLOOR / 4).log() * len(weight) ** -0.5)
            x = F.avg_pool2d(x, 2)
        return torch.cat(parts, dim=1)


class PretrainedView(nn.Module):
    """The first layers of a vision transformer such as DINOv2: its class token and its mean patch."""

    def __init__(self, name: str) -> None:
        super().__init__()
        network, self.options = load_vision_transformer(name)
        network.set_attn_implementation("eager")  # the fused kernel is slower on so few tokens
        for module in list(network.modules()):
            if isinstance(module, nn.ModuleList) and len(module) == network.config.num_hidden_layers:
                del module[PRETRAINED_LAYERS:]
        self.network, self.side = network.requires_grad_(False).eval(), PATCHES * network.config.patch_size

    def forward(self, clips: Clips) -> Tensor:
        images = resize((clips.frame + 1) / 2, (self.side, self.side))
        tokens = self.network(imagenet_pixels(images), **self.options).last_hidden_state.float()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)
