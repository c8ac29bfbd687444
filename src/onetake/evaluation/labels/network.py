"""The small network that reads labels from clips.

It starts from random weights and sees only pixels, so it shares nothing with the generator's training. One
network learns all labels at once, so that many label columns take no longer than one.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onetake.data.randomness import rng_at
from onetake.evaluation.realism.features import thumbnails

SIDE, MOST_FRAMES, SPANS = 32, 17, 4  # of its input; and the parts of a clip that it tells apart in time
BATCH, LEARNING_RATE = 16, 5e-3
SHIFT, ZOOM, GAIN = 0.16, 0.1, 0.15  # the largest augmentations. The shift is in half sides
DESCRIPTION = f"a small convolutional network on clips of {SIDE}x{SIDE} pixels"


def as_input(clip: np.ndarray, frames: int) -> Tensor:
    """uint8 (T, H, W, C) to uint8 (frames, C, SIDE, SIDE), stretched or squeezed in time."""
    chosen = clip[(2 * np.arange(frames) + 1) * len(clip) // (2 * frames)]
    return (255 * thumbnails(chosen, SIDE)).round().byte()


class LabelNetwork(nn.Module):
    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.frame = nn.Sequential(
            *_block(nn.Conv2d(channels + 1, 16, 3, 2, 1), nn.BatchNorm2d(16)),
            *_block(nn.Conv2d(16, 32, 3, 2, 1), nn.BatchNorm2d(32)),
            *_block(nn.Conv2d(32, 48, 3, 2, 1), nn.BatchNorm2d(48)),
        )
        self.time = nn.Sequential(
            *_block(nn.Conv1d(96, 96, 3, padding=1), nn.BatchNorm1d(96)),
            *_block(nn.Conv1d(96, 96, 3, padding=2, dilation=2), nn.BatchNorm1d(96)),
        )
        self.out = nn.Sequential(nn.Flatten(), nn.Dropout(0.3), nn.Linear(96 * SPANS, outputs))

    def forward(self, clips: Tensor) -> Tensor:
        """(B, T, C, SIDE, SIDE) in [0, 1] to (B, outputs). A further channel shows what moves."""
        moving = (clips - clips.mean(1, keepdim=True)).mean(2, keepdim=True)
        frames = torch.cat([clips - 0.5, 8 * moving], dim=2).flatten(0, 1)
        cells = self.frame(frames.contiguous(memory_format=torch.channels_last))
        cells = cells.permute(0, 2, 3, 1).flatten(1, 2)  # as they lie in memory, which halves the time
        series = torch.cat([cells.mean(1), cells.amax(1)], dim=1).unflatten(0, clips.shape[:2]).mT
        return self.out(F.adaptive_max_pool1d(self.time(series), SPANS))


def _block(convolution: nn.Module, norm: nn.Module) -> tuple[nn.Module, ...]:
    return convolution, norm, nn.ReLU(inplace=True)


def fit(
    build: Callable[[], nn.Module],
    loss: Callable[[nn.Module, np.random.Generator], Tensor],
    updates: int,
    seed: int,
    device: torch.device,
) -> nn.Module:
    """Train a new network. Its first weights and each update's draws depend on the seed alone."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
        torch.manual_seed(seed)
        network = build().to(device)
        optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.95), weight_decay=0.05)
        for step in range(updates):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(10 * (step + 1), updates - step) / updates
            optimizer.zero_grad()
            loss(network, rng_at(seed, "evaluation", step)).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimizer.step()
    return network.eval().requires_grad_(False)


def train_reader(
    clips: Sequence[Tensor],
    truth: np.ndarray,
    classes: Sequence[int],
    parts: Sequence[np.ndarray],
    updates: int,
    seed: int,
    device: torch.device,
) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Learn from the rows in `parts`, each of which gives an equal share of every batch.

    `truth` is (clips, labels): a class's index, a number, or NaN. `classes` is 0 for a number.
    The result maps rows to each label's (rows, classes) probabilities, or (rows, 1) numbers.
    """
    sizes, is_number = [count or 1 for count in classes], np.equal(classes, 0)
    known = np.ma.masked_invalid(truth[np.concatenate(parts)])
    mean, std = is_number * known.mean(0).filled(0), np.where(is_number, known.std(0).filled(1), 1)
    targets = torch.from_numpy((truth - mean) / np.where(std > 0, std, 1)).float()

    def batch(rows: np.ndarray) -> Tensor:
        return torch.stack([clips[row] for row in rows]).to(device) / 255

    def loss(network: nn.Module, rng: np.random.Generator) -> Tensor:
        rows = np.concatenate([rng.choice(part, BATCH // len(parts)) for part in parts])
        outputs = network(_augmented(batch(rows), rng)).split(sizes, 1)
        return sum(map(_error, outputs, targets[rows].to(device).T, classes), torch.zeros((), device=device))

    network = fit(lambda: LabelNetwork(clips[0].shape[1], sum(sizes)), loss, updates, seed, device)

    def read(rows: np.ndarray) -> list[np.ndarray]:
        outputs = torch.cat(
            [network(batch(rows[at : at + BATCH])) for at in range(0, len(rows), BATCH)]
        ).cpu()
        columns = zip(outputs.double().split(sizes, 1), classes, mean, std, strict=True)
        return [each.softmax(1).numpy() if count else m + s * each.numpy() for each, count, m, s in columns]

    return read


def _error(output: Tensor, target: Tensor, classes: int) -> Tensor:
    """The mean over the rows that have this label."""
    is_known, target = ~target.isnan(), target.nan_to_num()
    if classes:
        errors = F.cross_entropy(output, target.long(), label_smoothing=0.1, reduction="none")
    else:
        errors = F.huber_loss(output[:, 0], target, reduction="none")
    return (errors * is_known).sum() / is_known.sum().clamp(min=1)


def _augmented(clips: Tensor, rng: np.random.Generator) -> Tensor:
    """Each is moved, zoomed and brightened. None is mirrored or reversed, which could change its label."""
    x, y, zoom, gain = torch.from_numpy(rng.uniform(-1, 1, (4, len(clips)))).float().to(clips.device)
    scale, stacked = 1 + ZOOM * zoom, clips.flatten(1, 2)
    warps = torch.stack([scale, 0 * x, SHIFT * x, 0 * y, scale, SHIFT * y], dim=1).view(-1, 2, 3)
    grid = F.affine_grid(warps, list(stacked.shape), align_corners=False)
    moved = F.grid_sample(stacked, grid, padding_mode="border", align_corners=False)
    return (moved * (1 + GAIN * gain[:, None, None, None])).view_as(clips)
