"""The copy screen: is a clip nearer to a training clip than unseen real clips are?

A coarse search over moves, zooms, turns and mirror images finds the likeliest originals. Each is aligned,
and every frame takes the cosine of its nearest frame there, in any order. The similarity is the mean over
the clip's best stretch. It is a screen and no proof of privacy.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.evaluation.copies.alignment import (
    SIDE,
    describe,
    first_guesses,
    fit_warps,
    mean_picture,
    outline,
    pattern,
    warp,
)

PERCENTILE = 0.95
STRETCH = 8  # frames. A clip is a copy if this many in a row are
ALIKE = 0.95  # the coarse search skips a stretch whose cosine with an earlier one of its clip is above this
COARSE_SIDE, COARSE_NUMBERS, EDGE_NUMBERS = 16, 96, 16
COARSE_BLURS = (1.3, 3.0)  # blurrier, so that a guess that is a little off still finds its original
STILL = torch.tensor([[0, 0, 0, 0, 1.0], [0, 0, 0, 0, -1]])  # the two warps that at most mirror
CANDIDATES, FIT_ROUNDS, FINALISTS = 6, 3, 3
STRETCHES_AT_ONCE = 1024  # so that their scores stay in the processor's cache


@dataclass(frozen=True)
class Match:
    """A clip's nearest training clip."""

    is_copy: bool
    name: str
    similarity: float  # 1 for the same pictures
    how: str  # in which ways the two differ, such as "mirrored, moved by 5%"
    index: int  # among the clips searched
    frames: list[int]  # for each frame, the nearest one there
    mirrored: bool


class CopyScreen:
    def __init__(
        self,
        training: Iterable[np.ndarray],
        unseen: Iterable[np.ndarray],
        left_out: Sequence[Sequence[int]] = (),
        names: Sequence[str] | None = None,
        warps: bool = True,
        patients: int | None = None,  # of the `unseen` clips
    ) -> None:
        """Clips are uint8 (T, H, W, C). The threshold is the 95th percentile of the `unseen` clips' matches.

        Where training clips stand in for those, `left_out` gives for each the clips of its own patient.
        Without `warps`, no move, zoom or turn is tried, which is several times as quick.
        """
        self.warps = warps
        self.training = [outline(clip) for clip in training]
        self.names = list(names or map(str, range(len(self.training))))
        self.mean = mean_picture(self.training)
        self.coarse_mean = F.avg_pool2d(self.mean[None], SIDE // COARSE_SIDE)[0]
        self._index()
        self.threshold, self.calibration_patients = 1.0, patients
        similarities = [match.similarity for match in self.nearest(unseen, left_out)]
        self.threshold = float(np.quantile(similarities, PERCENTILE, method="higher"))
        self.calibration_clips, self.calibrated_on_held_out = len(similarities), not any(left_out)

    def including(self, clip: np.ndarray, name: str) -> "CopyScreen":
        """With one more clip to search, and the same threshold."""
        wider = copy.copy(self)
        wider.training, wider.names = [*self.training, outline(clip)], [*self.names, name]
        wider._index()
        return wider

    def nearest(self, clips: Iterable[np.ndarray], left_out: Sequence[Sequence[int]] = ()) -> list[Match]:
        pairs = zip(clips, chain(left_out, repeat(())), strict=False)
        return [self._nearest(outline(clip), own) for clip, own in pairs]

    def _index(self) -> None:
        """Every training clip's stretches, with their owners and their coarse patterns' main components."""
        stretches, patterns = zip(*map(self._stretches, self.training), strict=True)
        self.owners = torch.arange(len(stretches)).repeat_interleave(torch.tensor([*map(len, stretches)]))
        self.stretches, coarse = torch.cat(stretches).half(), torch.cat(patterns)
        # Between two guesses a sector's edge lies a little off, and would drown the rest. So the ways in
        # which the mean picture changes under small warps are left out.
        nudged = self._coarse_patterns(
            self.mean[None], first_guesses()[::2] * torch.tensor([0.25, 0.25, 0.5, 0.5, 1])
        )
        edges = torch.linalg.eigh(nudged.T @ nudged).eigenvectors[:, -EDGE_NUMBERS:]
        coarse = coarse - coarse @ edges @ edges.T
        components = torch.linalg.eigh(coarse.T @ coarse).eigenvectors[:, -COARSE_NUMBERS:]
        self.components = components - edges @ (edges.T @ components)
        self.coarse = F.normalize(coarse @ self.components, dim=1)

    def _coarse_patterns(self, pictures: Tensor, warps: Tensor) -> Tensor:
        """(warps x pictures, numbers)"""
        moved, covered = warp(pictures.expand(len(warps), -1, -1, -1), warps, COARSE_SIDE)
        return pattern(moved, self.coarse_mean, covered, COARSE_BLURS).flatten(0, 1)

    def _stretches(self, clip: Tensor) -> tuple[Tensor, Tensor]:
        """The mean pictures (N, SIDE, SIDE) of the stretches that differ, and their coarse patterns."""
        parts = clip.float().tensor_split(max(round(len(clip) / STRETCH), 1))
        pictures = torch.stack([part.mean(0) for part in parts])
        patterns = self._coarse_patterns(pictures, STILL[:1])
        cosines, kept = (patterns @ patterns.T).numpy(), [0]
        for place in range(1, len(parts)):
            if cosines[place, kept].max() < ALIKE:
                kept.append(place)
        return pictures[kept], patterns[kept]

    def _nearest(self, clip: Tensor, left_out: Sequence[int]) -> Match:
        pictures = self._stretches(clip)[0]
        asked, warps, known = self._candidates(pictures, left_out)
        targets = self.stretches[known].float()
        warps, cosines = fit_warps(pictures[asked], targets, self.mean, warps, FIT_ROUNDS * self.warps)
        finalists: dict[int, Tensor] = {}
        for place in cosines.argsort(descending=True):
            finalists.setdefault(int(self.owners[known[place]]), warps[place])
        matches = (self._match(clip, *finalist) for finalist in islice(finalists.items(), FINALISTS))
        return max(matches, key=lambda match: match.similarity)

    def _candidates(self, pictures: Tensor, left_out: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """The likeliest pairs: which of `pictures`, the warp, and which training stretch."""
        guesses = first_guesses() if self.warps else STILL
        asked = F.normalize(self._coarse_patterns(pictures, guesses) @ self.components, dim=1)
        is_still = (guesses[:, :4] == 0).all(1).repeat_interleave(len(pictures))
        allowed, found = ~torch.isin(self.owners, torch.tensor(left_out, dtype=torch.long)), []
        # Most copies lie where their originals do, and moved look-alikes must not crowd them out.
        for rows in (is_still.nonzero()[:, 0], torch.arange(len(asked))):
            tried = asked[rows]
            scores = torch.cat([(tried @ some.T).amax(0) for some in self.coarse.split(STRETCHES_AT_ONCE)])
            known = scores.where(allowed, -2).topk(min(CANDIDATES, int(allowed.sum()))).indices
            found.append(torch.stack([rows[(tried @ self.coarse[known].T).argmax(0)], known]))
        best, known = torch.cat(found, dim=1)
        return best % len(pictures), guesses[best // len(pictures)], known

    def _match(self, clip: Tensor, index: int, found: Tensor) -> Match:
        moved, covered = warp(clip.float()[None], found[None])
        asked, known = (pattern(each, self.mean, covered)[0] for each in (moved, self.training[index][None]))
        cosines, nearest = (asked @ known.T).max(1)
        similarity = float(cosines.unfold(0, min(STRETCH, len(asked), len(known)), 1).mean(1).max())
        frames = nearest.tolist()
        return Match(
            is_copy=similarity > self.threshold,
            name=self.names[index],
            similarity=similarity,
            how=describe(found, frames),
            index=index,
            frames=frames,
            mirrored=bool(found[4] < 0),
        )
