"""Linear flow matching and MeanFlow.

x is data and e is noise. z = (1 - t) x + t e, and v = e - x is its velocity. The network gives
u(z, t, h), the mean velocity over [t - h, t]. Flow matching is the case h = 0.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd import forward_ad

from onetake.config import FlowSettings
from onetake.flows.batch import Conditions, Draws, FlowBatch, Network, drop_labels, per_row, take_rows

MIN_TIME = 0.05  # u = (z - x) / t has no limit at t = 0


@dataclass(frozen=True)
class FlowLoss:
    """Each is (B,). `error` is the plain mean squared error, the one worth logging."""

    weighted: Tensor
    reconstruction: Tensor
    error: Tensor
    total: Tensor


class LinearFlow:
    """Regress u(z, t, 0) on v."""

    UNIFORMS = 5  # per row: two times, h = 0 or not, label dropout, guidance

    def __init__(self, settings: FlowSettings) -> None:
        self.settings = settings

    def velocity(self, network: Network, z: Tensor, t: Tensor, h: Tensor, conditions: Conditions) -> Tensor:
        out = network(z, t, h, **conditions)
        return (z - out) / per_row(t.clamp(min=MIN_TIME), z) if self.settings.output == "clean" else out

    def draw(self, noise: Tensor, uniforms: Tensor) -> Draws:
        """Turn unit noise and (B, UNIFORMS) uniform numbers into a step's draws, row by row."""
        t, h = self._draw_interval(uniforms[:, :3])
        dropped = uniforms[:, 3] < self.settings.label_dropout
        guidance = self._draw_guidance(uniforms[:, 4], dropped)
        return Draws.of(noise * self.settings.noise_std, t, h, dropped, guidance)

    def loss(self, network: Network, batch: FlowBatch, draws: Draws, bare: Network | None = None) -> FlowLoss:
        """`bare` is `network` without its distributed wrapper, through which no tangent passes."""
        settings, x, t = self.settings, batch.x, per_row(draws.t, batch.x)
        z = torch.lerp(x, draws.noise, t)
        # Clean output divides by the same floored time, so that predicting x has no error.
        v = (z - x) / t.clamp(min=MIN_TIME) if settings.output == "clean" else draws.noise - x
        conditions = drop_labels(batch.conditions, batch.unlabelled, draws.dropped)
        if draws.guidance is not None:
            conditions = {**conditions, "guidance": draws.guidance}

        with torch.no_grad():
            guided, correction = self._target(bare or network, z, v, draws, conditions, batch.unlabelled)
        instant = self.velocity(network, z, draws.t, draws.h, conditions) + correction

        residual = instant - guided
        error = stressed = _masked_mean(residual.square(), batch.counted)
        if settings.motion_weight and x.ndim == 5:
            # Any fixed quadratic form has the same minimiser, so this moves effort and not the answer.
            stressed = error + settings.motion_weight * _variance_in_time(residual, batch.counted)
        weighted = stressed / (stressed.detach() + settings.weight_eps) ** settings.weight_power
        reconstruction = torch.zeros_like(error)
        if settings.reconstruction_weight:
            reconstruction = _masked_mean((z - t * instant - x).square(), batch.counted)
        total = weighted + settings.reconstruction_weight * reconstruction
        return FlowLoss(weighted, reconstruction, error.detach(), total)

    def _times(self, uniforms: Tensor) -> Tensor:
        if self.settings.times == "uniform":
            return uniforms
        normal = torch.special.ndtri(uniforms.clamp(1e-6, 1 - 1e-6))
        return torch.sigmoid(self.settings.time_mean + self.settings.time_std * normal)

    def _draw_interval(self, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        t = self._times(uniforms[:, 0])
        return t, torch.zeros_like(t)

    def _draw_guidance(self, uniform: Tensor, dropped: Tensor) -> Tensor | None:
        return None

    def _target(
        self,
        network: Network,
        z: Tensor,
        v: Tensor,
        draws: Draws,
        conditions: Conditions,
        unlabelled: Conditions,
    ) -> tuple[Tensor, Tensor | float]:
        """(v', c), such that the target for u is v' - c."""
        return v, 0.0


class MeanFlow(LinearFlow):
    """Regress u(z, t, h) on v - h D_w u, where D_w is the derivative along (w, 1, 1).

    w is v (Geng et al. 2025) or the predicted u(z, t, 0) (improved MeanFlow). Guidance of weight W
    is trained in by adding (1 - 1/W) (u(z, t, 0 | label) - u(z, t, 0 | none)) to v.
    """

    def derivative(
        self, network: Network, z: Tensor, t: Tensor, h: Tensor, along: Tensor, conditions: Conditions
    ) -> Tensor:
        with forward_ad.dual_level():
            z = forward_ad.make_dual(z, along)
            t, h = (forward_ad.make_dual(time.clone(), torch.ones_like(time)) for time in (t, h))
            change = forward_ad.unpack_dual(self.velocity(network, z, t, h, conditions)).tangent
        if change is None:
            raise RuntimeError("The network dropped the forward-mode tangent that MeanFlow needs.")
        return change

    def _draw_interval(self, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        r, t = self._times(uniforms[:, :2]).sort(dim=1).values.unbind(1)
        return t, torch.where(uniforms[:, 2] < self.settings.instant_share, 0, t - r)

    def _draw_guidance(self, uniform: Tensor, dropped: Tensor) -> Tensor | None:
        highest = self.settings.max_guidance
        return torch.where(dropped, 1, highest**uniform) if highest > 1 else None

    def _target(
        self,
        network: Network,
        z: Tensor,
        v: Tensor,
        draws: Draws,
        conditions: Conditions,
        unlabelled: Conditions,
    ) -> tuple[Tensor, Tensor | float]:
        t, zero, rows = draws.t, torch.zeros_like(draws.t), draws.jumping
        predicted = None
        if draws.guidance is not None or self.settings.unlabelled_blend:
            plain = dict(drop_labels(conditions, unlabelled, torch.ones_like(draws.dropped)))
            plain.pop("guidance", None)
            without_label = self.velocity(network, z, t, zero, plain)
            v = torch.lerp(v, without_label, per_row(~draws.dropped * self.settings.unlabelled_blend, v))
            if draws.guidance is not None:
                predicted = self.velocity(network, z, t, zero, conditions)
                v = v + per_row(1 - 1 / draws.guidance, v) * (predicted - without_label)
        if not len(rows):
            return v, 0.0

        z, t, h, conditions = z[rows], t[rows], draws.h[rows], take_rows(conditions, rows)
        if self.settings.tangent == "sample":
            along = v[rows]
        elif predicted is not None:
            along = predicted[rows]
        else:
            along = self.velocity(network, z, t, zero[rows], conditions)
        change = self.derivative(network, z, t, h, along, conditions)
        return v, torch.zeros_like(v).index_copy_(0, rows, per_row(h, change) * change)


def build_flow(settings: FlowSettings) -> LinearFlow:
    return MeanFlow(settings) if settings.type == "mean" else LinearFlow(settings)


def _variance_in_time(values: Tensor, counted: Tensor | None) -> Tensor:
    """Of (B, C, T, H, W), averaged over all else."""
    weights = torch.ones_like(values[:, :1, :, :1, :1]) if counted is None else counted.to(values.dtype)
    still = (values * weights).sum(2, keepdim=True) / weights.sum(-3, keepdim=True).clamp(min=1)
    return _masked_mean((values - still).square(), counted)


def _masked_mean(values: Tensor, counted: Tensor | None) -> Tensor:
    if counted is None:
        return values.flatten(1).mean(1)
    counted = counted.expand_as(values)
    return values.where(counted, 0).flatten(1).sum(1) / counted.flatten(1).sum(1).clamp(min=1)
