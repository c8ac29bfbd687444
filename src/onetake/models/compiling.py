"""`torch.compile`, trusted only after it has agreed with the plain network."""

import logging
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)

TOLERANCE = {False: 5e-3, True: 5e-2}  # relative, by whether autocast is on; fp32 products may be TF32
CHECKED_CALLS = (1, 100)  # at first, layers that start at zero hide the others' gradients


class Compiled:
    """Stands in for a network in passes without a tangent, which a compiled graph would drop.

    Two early calls at each shape are run both ways, gradients included. If compiling fails or the two
    differ, a warning says so and the plain network takes over.
    """

    def __init__(self, network: nn.Module, **options: Any) -> None:
        self.network = network
        self.fast: Any = torch.compile(network, **options)
        self.calls: Counter[object] = Counter()

    def __call__(self, z: Tensor, *times: Tensor, **conditions: Tensor) -> Tensor:
        modes = (torch.is_grad_enabled(), torch.is_autocast_enabled(z.device.type))
        kind = (z.shape, z.device, *modes, *conditions)
        self.calls[kind] += 1
        is_checked = self.fast is not None and self.calls[kind] in CHECKED_CALLS
        if is_checked and (problem := self._problem(z, *times, **conditions)):
            logger.warning("torch.compile %s, so the work goes on without it.", problem)
            self.fast = None
        if self.fast is None:
            return self.network(z, *times, **conditions)
        return self.fast(z, *times, **conditions).clone()  # a CUDA graph reuses its output's memory

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("network"), name)

    def _problem(self, z: Tensor, *times: Tensor, **conditions: Tensor) -> str | None:
        def results(network: nn.Module) -> list[Tensor]:
            out = network(z, *times, **conditions)
            if not out.requires_grad:
                return [out.clone()]
            weights = [weight for weight in self.network.parameters() if weight.requires_grad]
            gradients = torch.autograd.grad(out, weights, z, materialize_grads=True)
            return [out.detach().clone(), torch.cat([each.flatten() for each in gradients])]

        wanted = results(self.network)
        try:
            found = results(self.fast)
        except Exception as error:  # tracing, code generation and the C++ compiler each fail in their own way
            return f"failed ({(str(error).strip() or repr(error)).splitlines()[0]})"
        tolerance = TOLERANCE[torch.is_autocast_enabled(z.device.type)]
        agree = all((a - b).norm() <= tolerance * b.norm() for a, b in zip(found, wanted, strict=True))
        return None if agree else "gave other results than the plain network"
