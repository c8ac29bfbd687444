"""Holds finishing to the labels: they must be as readable from generated clips as from real ones."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.training.matching import Gather

RIDGE, KERNEL_WIDTH = 1e-3, 3.0  # the width is in median distances
LEAST_EXPLAINED, FEWEST_CLIPS = 0.5, 30  # a label that real clips do not show this well is left alone


class LabelReader:
    """Kernel ridge regression from features (N, D) of distinct real clips to their encoded labels (N, L)."""

    def __init__(self, features: Tensor, labels: Tensor, categories: Sequence[int]) -> None:
        self.categories, self.features, self.centre = categories, features, features.mean(0)
        with torch.autocast(features.device.type, enabled=False):
            spread = features.std(0, correction=0).clamp(min=0.02)
            typical = torch.cdist(features / spread, features / spread).median().clamp(min=1e-3)
            self.scale = KERNEL_WIDTH * typical * spread
            kernel, targets = self._kernel(features).cpu().double(), self._targets(labels).cpu().double()
        weights, real_errors = torch.zeros_like(targets), targets.new_full(targets.shape[1:], torch.inf)
        for column, target in enumerate(targets.T):
            known = target.isfinite()
            if known.sum() >= FEWEST_CLIPS:
                inverse = (kernel[known][:, known] + RIDGE * torch.eye(int(known.sum()))).inverse()
                weights[known, column] = inverse @ target[known]
                error = (weights[known, column] / inverse.diagonal()).square().mean()  # leave-one-out
                if error < (1 - LEAST_EXPLAINED) * target[known].var():
                    real_errors[column] = error
        self.weights, self.real_errors = weights.to(features), real_errors.to(features)

    def losses(self, features: Tensor, labels: Tensor, gather: Gather) -> Tensor:
        """(rows,). Its gradient is that of log(the batch's error), and fades at real clips' error."""
        with torch.autocast(features.device.type, enabled=False):
            errors = (self._kernel(features) @ self.weights - self._targets(labels)).nan_to_num().square()
        mean = gather(errors)[0].mean(0).clamp(min=1e-8)
        return (errors * (1 - self.real_errors / mean).clamp(min=0) / mean).sum(1)

    def _kernel(self, features: Tensor) -> Tensor:
        a, b = ((each - self.centre) / self.scale for each in (features, self.features))
        return ((a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T) / -2).exp()

    def _targets(self, labels: Tensor) -> Tensor:
        """A column for each number and for each category. An unknown label's are NaN."""
        columns = []
        for label, count in zip(labels.split(1, dim=1), self.categories, strict=True):
            columns.append(F.one_hot(label[:, 0].nan_to_num().long(), count) + 0 * label if count else label)
        return torch.cat(columns, dim=1)
