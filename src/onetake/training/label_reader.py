"""Holds finishing to the labels: they must be as readable from generated clips as from real ones.

One regression on all features is easy to fool: the generator turns up a cue that only goes with the label,
such as a wall's brightness, in place of the contraction itself. So the label must also be read rightly from
each of the few single cues that show it best.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.training.matching import Gather

RIDGE, KERNEL_WIDTH = 1e-3, 3.0  # the width is in median distances
LEAST_EXPLAINED, FEWEST_CLIPS = 0.5, 30  # a label that real clips do not show this well is left alone
SINGLE_CUES = 3  # a blurred edge makes low levels read too small and high ones too large, so several cancel


class LabelReader:
    """From the features (N, cues, D) of distinct real clips and their encoded labels (N, L).

    A label may be noisy, so generated clips are not asked to show it better than real ones do. The last
    `exact` labels were computed from the clips, and have no such limit.
    """

    def __init__(self, features: Tensor, labels: Tensor, categories: Sequence[int], exact: int = 0) -> None:
        self.categories, targets = categories, as_targets(labels, categories)
        self.is_exact = torch.arange(targets.shape[1], device=features.device) >= targets.shape[1] - exact
        cues: list[slice | int] = [slice(None)]
        regressions = [Regression(features.flatten(1), targets)]
        if regressions[0].real_errors.isfinite().any():
            cues += range(features.shape[1])
            regressions += [Regression(cue, targets) for cue in features.unbind(1)]
        errors = torch.stack([each.real_errors for each in regressions]).cpu()  # (regressions, targets)
        is_among_best = errors[1:].argsort(dim=0, stable=True).argsort(dim=0) < SINGLE_CUES
        is_used = errors.isfinite() & F.pad(is_among_best, (0, 0, 1, 0), value=True)
        shares = is_used / is_used.sum(0).clamp(min=1)
        self.readers = [
            (cue, regression, share.to(features))
            for cue, regression, share in zip(cues, regressions, shares, strict=True)
            if share.any()
        ]

    def losses(self, features: Tensor, labels: Tensor, gather: Gather) -> Tensor:
        """(rows,). Its gradient is that of log(the batch's error), and fades at real clips' error."""
        targets, total = as_targets(labels, self.categories), features.new_zeros(len(features))
        known = gather(targets.isfinite().to(features))[0].mean(0).clamp(min=1e-8)
        for cue, regression, share in self.readers:
            errors = (regression(features[:, cue].flatten(1)) - targets).nan_to_num().square()
            mean = (gather(errors)[0].mean(0) / known).clamp(min=1e-8)
            fade = (1 - regression.real_errors / mean).clamp(min=0).where(~self.is_exact, 1)
            total = total + (errors * share * fade / (known * mean).clamp(min=1e-8)).sum(1)
        return total


class Regression:
    """Kernel ridge regression. `real_errors` are leave-one-out, and infinite for a target it cannot read.

    `explained` is each target's leave-one-out R², and at least 0.
    """

    def __init__(self, features: Tensor, targets: Tensor) -> None:
        self.features, self.centre = features, features.mean(0)
        with torch.autocast(features.device.type, enabled=False):
            spread = features.std(0, correction=0).clamp(min=0.02)
            typical = torch.cdist(features / spread, features / spread).median().clamp(min=1e-3)
            self.scale = KERNEL_WIDTH * typical * spread
            kernel, targets = self._kernel(features).cpu().double(), targets.cpu().double()
        weights, real_errors = torch.zeros_like(targets), targets.new_full(targets.shape[1:], torch.inf)
        self.explained = targets.new_zeros(targets.shape[1])
        for known in targets.isfinite().T.unique(dim=0):  # a category's columns share one inverse
            if known.sum() < FEWEST_CLIPS:
                continue
            inverse = (kernel[known][:, known] + RIDGE * torch.eye(int(known.sum()))).inverse()
            for column in (known == targets.isfinite().T).all(1).nonzero()[:, 0]:
                target = targets[known, column]
                weights[known, column] = inverse @ target
                error = (weights[known, column] / inverse.diagonal()).square().mean()
                self.explained[column] = (1 - error / target.var()).clamp(min=0) if target.var() else 0
                if self.explained[column] > LEAST_EXPLAINED:
                    real_errors[column] = error
        self.weights, self.real_errors = weights.to(features), real_errors.to(features)

    def __call__(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self._kernel(features) @ self.weights

    def _kernel(self, features: Tensor) -> Tensor:
        a, b = ((each - self.centre) / self.scale for each in (features, self.features))
        return ((a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T) / -2).exp()


def as_targets(labels: Tensor, categories: Sequence[int]) -> Tensor:
    """A column for each number and for each category. An unknown label's are NaN."""
    columns = []
    for label, count in zip(labels.split(1, dim=1), categories, strict=True):
        columns.append(F.one_hot(label[:, 0].nan_to_num().long(), count) + 0 * label if count else label)
    return torch.cat(columns, dim=1)
