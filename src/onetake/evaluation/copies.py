"""The copy screen: is a clip nearer to a training clip than unseen real clips are?

Two clips' similarity is the mean cosine of their frames' thumbnails, less the mean training thumbnail,
at the best shift in time and the better of the two mirror images. It is a screen and no proof of privacy.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.evaluation.features import thumbnails

SIDE = 16  # coarse, so that a copy is found after a tokenizer or a codec has redrawn its grain
PERCENTILE = 0.95
FRAMES_AT_ONCE = 2048
MOST_CALIBRATION_CLIPS = 512


@dataclass(frozen=True)
class Match:
    index: int  # of the training clip
    similarity: float
    shift: int  # frame t matches the training clip's frame t + shift
    mirrored: bool


class CopyScreen:
    def __init__(
        self, training: Iterable[np.ndarray], unseen: Iterable[np.ndarray], own: Sequence[int] | None = None
    ) -> None:
        """Clips are uint8 (T, H, W, C). The threshold is the 95th percentile of the `unseen` clips' matches.

        Where none was held out, training clips stand in: `own` gives the index of each, to leave out.
        """
        self.training = [_outline(clip).half() for clip in training]
        self.mean = torch.stack([clip.float().mean(0) for clip in self.training]).mean(0)
        similarities = [match.similarity for match in self.nearest(unseen, own)]
        self.threshold = float(np.quantile(similarities, PERCENTILE, method="higher"))
        self.calibration_clips, self.calibrated_on_held_out = len(similarities), own is None

    def flags(self, match: Match) -> bool:
        return match.similarity > self.threshold

    def nearest(self, clips: Iterable[np.ndarray], own: Sequence[int] | None = None) -> list[Match]:
        outlines = [_outline(clip) for clip in clips]
        best = [Match(0, -1.0, 0, False)] * len(outlines)
        for columns, stored in _by_length(self.training):
            known = self._unit(stored)
            for rows, asked in _by_length(outlines):
                scores, shifts = _at_each_shift(self._unit(torch.cat([asked, asked.flip(-1)])), known)
                scores = scores.unflatten(0, (2, -1)).transpose(0, 1)  # (rows, mirror, columns, shifts)
                for row, candidates in zip(rows, scores, strict=True):
                    if own is not None and own[row] in columns:
                        candidates[:, columns.index(own[row])] = -1
                    mirror, column, shift = np.unravel_index(int(candidates.argmax()), candidates.shape)
                    if (similarity := float(candidates.max())) > best[row].similarity:
                        best[row] = Match(columns[column], similarity, int(shifts[shift]), bool(mirror))
        return best

    def _unit(self, outlines: Tensor) -> Tensor:
        """Without what all clips share, such as the sector of a scan, which would make all of them alike."""
        return F.normalize((outlines.float() - self.mean).flatten(2), dim=2)


def _outline(clip: np.ndarray) -> Tensor:
    """(T, SIDE, SIDE), each frame free of its brightness and contrast."""
    grey = thumbnails(clip, SIDE).mean(1)
    return F.layer_norm(grey, (SIDE, SIDE))


def _by_length(clips: Sequence[Tensor]) -> Iterator[tuple[list[int], Tensor]]:
    groups = defaultdict(list)
    for index, clip in enumerate(clips):
        groups[len(clip)].append(index)
    for length, indices in groups.items():
        size = max(FRAMES_AT_ONCE // length, 1)
        for start in range(0, len(indices), size):
            some = indices[start : start + size]
            yield some, torch.stack([clips[index] for index in some])


def _at_each_shift(asked: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """(A, T, D) and (K, U, D) to mean cosines (A, K, shifts), where half the shorter clip overlaps."""
    length, other = asked.shape[1], known.shape[1]
    sums, overlaps = torch.zeros(len(asked), len(known), length + other - 1), torch.zeros(length + other - 1)
    for frame in range(length):
        span = slice(length - 1 - frame, length - 1 - frame + other)
        sums[:, :, span] += torch.einsum("ad,kud->aku", asked[:, frame], known)
        overlaps[span] += 1
    enough = overlaps >= min(length, other) / 2
    return sums[:, :, enough] / overlaps[enough], torch.arange(1 - length, other)[enough]
