"""The distance that finishing minimises: the squared MMD between generated and real clips in one view.

The kernel is the mean of two Gaussians, at the real clips' median distance and at half of it, times
(1 + the labels' similarity) / 2. So clips must match the real ones overall, and those with their labels.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from onetake.system.transfers import constant
from onetake.training.views import Clips, View

LABEL_WIDTH = 0.5  # standard deviations within which two numbers count as alike
FLOOR = 0.05  # a view that is matched this well stops asking for more

Gather = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From this device's rows to those of all devices, without gradients, and the places of ours among them."""


class Matcher:
    """The real clips of one shape in every view, and the losses of generated clips against them."""

    @torch.no_grad()
    def __init__(
        self,
        views: Mapping[str, View],
        real: Iterable[Clips],
        labels: Tensor,
        categories: Sequence[int],
        weights: Mapping[str, float],
    ) -> None:
        """`real` comes in batches. A view that `weights` does not name counts once."""
        self.views, self.weights = views, weights
        batches = [self._describe(clips) for clips in real]
        features = {name: torch.cat([each[name] for each in batches]) for name in views}
        with torch.autocast(labels.device.type, enabled=False):
            self.references = {name: Reference(each, labels, categories) for name, each in features.items()}

    def losses(self, clips: Clips, labels: Tensor, gather: Gather) -> tuple[Tensor, Tensor]:
        """A loss for each row, and the views' mean squared MMD."""
        features, (all_labels, places) = self._describe(clips), gather(labels)
        with torch.autocast(labels.device.type, enabled=False):
            objective, distances = labels.new_zeros(len(labels)), []
            for name, reference in self.references.items():
                made = features[name]
                row_losses, distance = reference.row_losses(made, places, gather(made)[0], all_labels)
                objective = objective + self.weights.get(name, 1) * row_losses
                distances.append(distance)
        return objective, torch.stack(distances).mean()

    def _describe(self, clips: Clips) -> dict[str, Tensor]:
        return {name: view(clips).float() for name, view in self.views.items()}


def label_similarity(a: Tensor, b: Tensor, categories: Sequence[int]) -> Tensor:
    """(A, L) and (B, L) encoded labels to (A, B), from 0 to 1. An unknown label is like any other."""
    widths = constant([0.1 if count else LABEL_WIDTH for count in categories], a)
    return (((a[:, None] - b) / widths).nan_to_num().square().sum(2) / -2).exp()


class Reference:
    """The real clips in one view: features (N, D) and encoded labels (N, L)."""

    def __init__(self, features: Tensor, labels: Tensor, categories: Sequence[int]) -> None:
        self.centre, self.labels, self.categories = features.mean(0), labels, categories
        self.unit = torch.cdist(features, features).median().clamp(min=1e-3)
        self.features = features
        self.within = _mean_apart(
            self._kernel(features, labels, features, labels),
            torch.eye(len(features), dtype=torch.bool, device=features.device),
        ).mean()

    def row_losses(self, made: Tensor, rows: Tensor, batch: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """`made` are these `rows` of a `batch` of features with its `labels`, which may span devices.

        Returns a loss for each row, and the batch's unbiased squared MMD. The mean of all rows' gradients
        is the gradient of log(MMD + FLOOR), so every view counts alike, however far it is from matched.
        """
        itself = torch.eye(len(batch), dtype=torch.bool, device=batch.device)

        def terms(features: Tensor, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
            among = _mean_apart(self._kernel(features, labels[rows], batch, labels), itself[rows])
            return among, self._kernel(features, labels[rows], self.features, self.labels).mean(1)

        among, across = terms(batch, slice(None))
        distance = (among - 2 * across).mean() + self.within
        among, across = terms(made, rows)
        return 2 * (among - across) / (distance.clamp(min=0) + FLOOR), distance

    def _kernel(self, a: Tensor, a_labels: Tensor, b: Tensor, b_labels: Tensor) -> Tensor:
        a, b = (a - self.centre) / self.unit, (b - self.centre) / self.unit
        squared = (a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T).clamp(min=0)
        gaussians = ((squared / -2).exp() + (squared * -2).exp()) / 2
        return gaussians * (1 + label_similarity(a_labels, b_labels, self.categories)) / 2


def _mean_apart(kernel: Tensor, itself: Tensor) -> Tensor:
    """Each row's mean without its pairing with itself, which is what removes the bias."""
    return kernel.masked_fill(itself, 0).sum(1) / max(kernel.shape[1] - 1, 1)
