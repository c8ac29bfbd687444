"""Muon (Jordan et al. 2024): momentum whose update is the nearest orthogonal matrix.

torch.optim.Muon takes no convolution kernels, works on one matrix at a time, and always computes
in bf16, which crawls on hardware without it. This one has none of those limits.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from onetake.training.devices import gathered, placed_like

QUINTIC = (3.4445, -4.7750, 2.0315)  # steep at 0, and leaves singular values in about [0.7, 1.2]
ITERATIONS = 5
ELEMENTS_AT_ONCE = 2**25


def orthogonalise(matrices: Tensor) -> Tensor:
    """Newton-Schulz on (N, rows, columns): X <- (a + b X X' + c (X X')^2) X, on the shorter side."""
    a, b, c = QUINTIC
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    is_tall = x.shape[1] > x.shape[2]
    if x.dtype == torch.bfloat16 or max(x.shape[1:]) < 2 * min(x.shape[1:]):
        for _ in range(ITERATIONS):
            gram = x.mT @ x if is_tall else x @ x.mT
            factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            x = torch.baddbmm(x, x, factor, beta=a) if is_tall else torch.baddbmm(x, factor, x, beta=a)
        return x
    # For a long X it is cheaper to follow X X' alone and to touch X once. bf16 is too coarse for that.
    gram, total = x.mT @ x if is_tall else x @ x.mT, None
    for left in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        total = factor if total is None else factor @ total
        if left:
            gram = factor @ gram @ factor
    assert total is not None
    return x @ total.mT if is_tall else total @ x


class Muon(torch.optim.Optimizer):
    """Updates are scaled to AdamW's size (Liu et al. 2025), so that one rate serves both."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        dtype: torch.dtype,
        momentum: float = 0.95,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self.dtype, self.momentum = dtype, momentum

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[len(weight), weight.numel() // len(weight)].append(weight)
            for (rows, columns), weights in by_shape.items():
                count = max(1, ELEMENTS_AT_ONCE // (rows * columns))
                for start in range(0, len(weights), count):
                    self._update(weights[start : start + count], group["lr"], group["weight_decay"])

    def _update(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        ahead = self._look_ahead(weights)
        updates = torch.stack([gathered(each).to(self.dtype).flatten(1) for each in ahead])
        rows, columns = updates.shape[1:]
        pairs = zip(weights, orthogonalise(updates).to(weights[0].dtype), strict=True)
        steps = [placed_like(update.reshape(weight.shape), weight) for weight, update in pairs]
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_add_(weights, steps, alpha=-lr * 0.2 * max(rows, columns) ** 0.5)

    def _look_ahead(self, weights: list[Tensor]) -> Sequence[Tensor]:
        """Update the momenta, and return Nesterov's mix of each and its gradient."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
        return torch._foreach_lerp(gradients, momenta, self.momentum)
