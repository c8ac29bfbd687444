"""From noise at t = 1 to data at t = 0. Each solver takes one step of length `step` back from `t`."""

from collections.abc import Callable

from torch import Tensor

from onetake.errors import ConfigError, known_names

Velocity = Callable[[Tensor, float, float], Tensor]
"""u(z, t, h): the mean velocity over [t - h, t]."""


def jump(u: Velocity, z: Tensor, t: float, step: float) -> Tensor:
    """Exact for a perfect MeanFlow, whatever the step."""
    return z - step * u(z, t, step)


def euler(u: Velocity, z: Tensor, t: float, step: float) -> Tensor:
    return z - step * u(z, t, 0)


def midpoint(u: Velocity, z: Tensor, t: float, step: float) -> Tensor:
    return z - step * u(euler(u, z, t, step / 2), t - step / 2, 0)


def heun(u: Velocity, z: Tensor, t: float, step: float) -> Tensor:
    first = u(z, t, 0)
    return z - step * (first + u(z - step * first, max(t - step, 0), 0)) / 2


SOLVERS = {solver.__name__: solver for solver in (jump, euler, midpoint, heun)}


def integrate(u: Velocity, noise: Tensor, steps: int, solver: str, start: float = 1) -> Tensor:
    """From t = `start`, where the flow is at `noise`, to t = 0."""
    if solver not in SOLVERS:
        raise ConfigError(f"Unknown solver '{solver}'. {known_names(solver, SOLVERS)}")
    if steps < 1:
        raise ConfigError(f"steps must be at least 1, not {steps}.")
    z = noise
    for index in range(steps):
        z = SOLVERS[solver](u, z, start * (1 - index / steps), start / steps)
    return z


def classifier_free(labelled: Velocity, unlabelled: Velocity, weight: float) -> Velocity:
    """u(none) + W (u(label) - u(none)), at two passes for each velocity."""
    return lambda z, t, h: unlabelled(z, t, h).lerp(labelled(z, t, h), weight)
