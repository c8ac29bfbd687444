"""Linear flow matching and MeanFlow.

x is data and e is noise. z = (1 - t) x + t e, and v = e - x is its velocity. The network gives
u(z, t, h), the mean velocity over [t - h, t]. Flow matching is the case h = 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from onetake.config.schema import FlowSettings
from onetake.errors import ConfigError, known_names
from onetake.flows.batch import Conditions, Draws, FlowBatch, Network, drop_labels, per_row, take_rows
from onetake.flows.samplers import Velocity, classifier_free

MIN_TIME = 0.05  # u = (z - x) / t has no limit at t = 0
JUMP_ROWS_MULTIPLE = 4  # the rows that jump are padded to a multiple of this, so that few CUDA graphs do
WEAK_SPREAD = 0.6  # of standardised latents' weaker directions, which are decided last


@dataclass(frozen=True)
class FlowLoss:
    """The losses are (B,). `error` is the plain mean squared error, the one worth logging."""

    weighted: Tensor
    reconstruction: Tensor
    error: Tensor
    total: Tensor


class Passes(NamedTuple):
    """One network, in the form that each kind of pass needs."""

    trained: Network
    bare: Network  # without a compiled or distributed wrapper, for passes without gradients
    joint: Network | None  # keeps no graph of a tangent, so that one pass gives u and its derivative


class FlowMatching:
    """Regress u(z, t, 0) on v."""

    UNIFORMS = 5  # per row: two times, h = 0 or not, label dropout, guidance
    JUMP_COLUMN = 2  # the one of those that decides whether h = 0
    TITLE = "linear flow"
    SOLVERS: tuple[str, ...] = ("euler", "midpoint", "heun")  # the first is the default
    DEFAULT_STEPS = 25

    def __init__(self, settings: FlowSettings) -> None:
        self.settings = settings

    def velocity(self, network: Network, z: Tensor, t: Tensor, h: Tensor, conditions: Conditions) -> Tensor:
        out = network(z, t, h, **conditions)
        if self.settings.output == "preconditioned":
            return _preconditioned(z, per_row(t, z), out)
        return (z - out) / per_row(t.clamp(min=MIN_TIME), z) if self.settings.output == "clean" else out

    def field(self, network: Network, conditions: Conditions) -> Velocity:
        return lambda z, t, h: self.velocity(
            network, z, z.new_full((len(z),), t), z.new_full((len(z),), h), conditions
        )

    def check_guidance(self, weight: float) -> None:
        """Classifier-free guidance takes any weight."""

    def guided_field(
        self, network: Network, conditions: Conditions, unlabelled: Conditions, weight: float
    ) -> Velocity:
        plain = self.field(network, {**conditions, **unlabelled})
        return classifier_free(self.field(network, conditions), plain, weight)

    def draw(self, noise: Tensor, uniforms: Tensor, interval_rows: Tensor | None = None) -> Draws:
        """Turn unit noise and (B, UNIFORMS) uniform numbers into a step's draws, row by row."""
        t, h = self._draw_interval(uniforms[:, :3])
        dropped = uniforms[:, 3] < self.settings.label_dropout
        guidance = self._draw_guidance(uniforms[:, 4], dropped)
        return Draws.of(noise * self.settings.noise_std, t, h, dropped, guidance, interval_rows)

    def interval_rows(self, uniforms: Tensor) -> Tensor:
        """The rows with h > 0. Given these, `draw` reads nothing back from the device."""
        jumps = self._draw_interval(uniforms[:, :3])[1] != 0
        count = min(-(-int(jumps.sum()) // JUMP_ROWS_MULTIPLE) * JUMP_ROWS_MULTIPLE, len(jumps))
        return jumps.argsort(stable=True)[len(jumps) - count :]

    def times(self, uniforms: Tensor) -> Tensor:
        """The t that `draw` makes of these."""
        return self._draw_interval(uniforms[:, :3])[0]

    def loss(
        self,
        network: Network,
        batch: FlowBatch,
        draws: Draws,
        bare: Network | None = None,
        joint: Network | None = None,
    ) -> FlowLoss:
        """`bare` and `joint` are as in `Passes`. The loss is the same with or without them."""
        settings, x, t = self.settings, batch.x, per_row(draws.t, batch.x)
        z = torch.lerp(x, draws.noise, t)
        # Clean output divides by the same floored time, so that predicting x has no error.
        v = (z - x) / t.clamp(min=MIN_TIME) if settings.output == "clean" else draws.noise - x
        conditions = drop_labels(batch.conditions, batch.unlabelled, draws.dropped)
        if draws.guidance is not None:
            conditions = {**conditions, "guidance": draws.guidance}

        passes = Passes(network, bare or network, joint)
        estimate, target = self._estimate_and_target(passes, z, v, draws, conditions, batch.unlabelled)

        residual = estimate - target
        error = emphasised = masked_mean(residual.square(), batch.loss_mask)
        if settings.motion_weight and x.ndim == 5:
            # This reweights the error without changing its minimiser.
            emphasised = error + settings.motion_weight * _variance_in_time(residual, batch.loss_mask)
        weighted = emphasised / (emphasised.detach() + settings.weight_eps) ** settings.weight_power
        reconstruction = torch.zeros_like(error)
        if settings.reconstruction_weight:
            reconstruction = masked_mean((z - t * estimate - x).square(), batch.loss_mask)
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

    def _estimate_and_target(
        self,
        passes: Passes,
        z: Tensor,
        v: Tensor,
        draws: Draws,
        conditions: Conditions,
        unlabelled: Conditions,
    ) -> tuple[Tensor, Tensor]:
        """The instantaneous velocity as the network implies it and as it should be."""
        return self.velocity(passes.trained, z, draws.t, draws.h, conditions), v


class MeanFlow(FlowMatching):
    """Regress u(z, t, h) on v - h D_w u, where D_w is the derivative along (w, 1, 1).

    w is v (Geng et al. 2025) or the predicted u(z, t, 0) (improved MeanFlow). Guidance of weight W
    is trained in by adding (1 - 1/W) (u(z, t, 0 | label) - u(z, t, 0 | none)) to v.
    """

    TITLE = "MeanFlow (one step)"
    SOLVERS = ("jump", *FlowMatching.SOLVERS)
    DEFAULT_STEPS = 1

    def check_guidance(self, weight: float) -> None:
        if not 1 <= weight <= self.settings.max_guidance:
            raise ConfigError(
                f"This model learned guidance from 1 to {self.settings.max_guidance:g}, not {weight:g}. "
                "MeanFlow learns it in training: train with --set flow.max_guidance=8 to choose it here."
            )

    def guided_field(
        self, network: Network, conditions: Conditions, unlabelled: Conditions, weight: float
    ) -> Velocity:
        """The weight is an input of the network, so guidance costs no further pass."""
        return lambda z, t, h: self.field(network, {**conditions, "guidance": z.new_full((len(z),), weight)})(
            z, t, h
        )

    def velocity_and_derivative(
        self, network: Network, z: Tensor, t: Tensor, h: Tensor, along: Tensor, conditions: Conditions
    ) -> tuple[Tensor, Tensor]:
        """u, and sg(D_w u) for w = `along`."""
        with forward_ad.dual_level():
            z = forward_ad.make_dual(z, along)
            t, h = (forward_ad.make_dual(time.clone(), torch.ones_like(time)) for time in (t, h))
            u, change = forward_ad.unpack_dual(self.velocity(network, z, t, h, conditions))
        if change is None:
            raise RuntimeError("The network dropped the forward-mode tangent that MeanFlow needs.")
        return u, change.detach()

    def _draw_interval(self, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        r, t = self._times(uniforms[:, :2]).sort(dim=1).values.unbind(1)
        return t, torch.where(uniforms[:, self.JUMP_COLUMN] < self.settings.instant_share, 0, t - r)

    def _draw_guidance(self, uniform: Tensor, dropped: Tensor) -> Tensor | None:
        highest = self.settings.max_guidance
        return torch.where(dropped, 1, highest**uniform) if highest > 1 else None

    def _estimate_and_target(
        self,
        passes: Passes,
        z: Tensor,
        v: Tensor,
        draws: Draws,
        conditions: Conditions,
        unlabelled: Conditions,
    ) -> tuple[Tensor, Tensor]:
        t, h, rows = draws.t, draws.h, draws.interval_rows
        guided, predicted = self._guide(passes.bare, z, v, draws, conditions, unlabelled)
        if not len(rows):
            return self.velocity(passes.trained, z, t, h, conditions), guided

        inputs, their_conditions = (z[rows], t[rows], h[rows]), take_rows(conditions, rows)
        with torch.no_grad():
            if self.settings.tangent == "sample":
                along = guided[rows]
            elif predicted is not None:
                along = predicted[rows]
            else:
                along = self.velocity(passes.bare, *inputs[:2], h.new_zeros(len(rows)), their_conditions)

        if passes.joint is None:
            with torch.no_grad():
                _, change = self.velocity_and_derivative(passes.bare, *inputs, along, their_conditions)
            u = self.velocity(passes.trained, z, t, h, conditions)
        else:
            u, change = self.velocity_and_derivative(passes.joint, *inputs, along, their_conditions)
            u = u.new_empty(z.shape).index_copy(0, rows, u)
            if len(rows) < len(z):
                rest = (h != 0).argsort(stable=True)[: -len(rows)]  # `nonzero` would wait for the device
                at_rest = self.velocity(
                    passes.trained, z[rest], t[rest], h[rest], take_rows(conditions, rest)
                )
                u = u.index_copy(0, rest, at_rest)
        correction = per_row(h[rows], change) * change
        if limit := self.settings.derivative_limit:
            # Where a long jump crosses from one kind of clip to another, its derivative is all but infinite.
            allowed, size = (each.flatten(1).norm(dim=1) for each in (limit * along, correction))
            correction = correction * per_row((allowed / size.clamp(min=1e-12)).clamp(max=1), correction)
        return u + torch.zeros_like(v).index_copy_(0, rows, correction), guided

    @torch.no_grad()
    def _guide(
        self,
        network: Network,
        z: Tensor,
        v: Tensor,
        draws: Draws,
        conditions: Conditions,
        unlabelled: Conditions,
    ) -> tuple[Tensor, Tensor | None]:
        """v with its guidance. And u(z, t, 0), if that had to be computed, for the caller to reuse."""
        if draws.guidance is None and not self.settings.unlabelled_blend:
            return v, None
        t, zero = draws.t, torch.zeros_like(draws.t)
        plain = dict(drop_labels(conditions, unlabelled, torch.ones_like(draws.dropped)))
        plain.pop("guidance", None)
        without_label = self.velocity(network, z, t, zero, plain)
        v = torch.lerp(v, without_label, per_row(~draws.dropped * self.settings.unlabelled_blend, v))
        if draws.guidance is None:
            return v, None
        predicted = self.velocity(network, z, t, zero, conditions)
        return v + per_row(1 - 1 / draws.guidance, v) * (predicted - without_label), predicted


FLOWS = {"linear": FlowMatching, "mean": MeanFlow}


def build_flow(settings: FlowSettings) -> FlowMatching:
    if settings.type not in FLOWS:
        raise ConfigError(
            f"The setting 'flow.type' cannot be '{settings.type}'. {known_names(settings.type, FLOWS)}"
        )
    return FLOWS[settings.type](settings)


def _preconditioned(z: Tensor, t: Tensor, out: Tensor) -> Tensor:
    """The velocity for Gaussian latents of WEAK_SPREAD, and the network's correction (Karras et al. 2022).

    At t = 1, `out` is the clean latent. Near t = 0 a clean output would have to equal z to many digits,
    since its error is divided by t. Here that error stays bounded.
    """
    spread = ((WEAK_SPREAD * (1 - t)).square() + t.square()).sqrt()
    return (z * ((t - WEAK_SPREAD**2 * (1 - t)) / spread) - out) / spread


def _variance_in_time(values: Tensor, loss_mask: Tensor | None) -> Tensor:
    """Of (B, C, T, H, W), averaged over all else."""
    weights = torch.ones_like(values[:, :1, :, :1, :1]) if loss_mask is None else loss_mask.to(values.dtype)
    still = (values * weights).sum(2, keepdim=True) / weights.sum(-3, keepdim=True).clamp(min=1)
    return masked_mean((values - still).square(), loss_mask)


def masked_mean(values: Tensor, loss_mask: Tensor | None) -> Tensor:
    if loss_mask is None:
        return values.flatten(1).mean(1)
    loss_mask = loss_mask.expand_as(values)
    return values.where(loss_mask, 0).flatten(1).sum(1) / loss_mask.flatten(1).sum(1).clamp(min=1)
