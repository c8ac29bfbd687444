"""`LinearFlow` and `RMMFlow`: Onetake's objectives and samplers under EchoLVFM's calls."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from onetake.config.schema import FlowSettings
from onetake.echolvfm.translate import flow_settings
from onetake.echolvfm.unet import from_noise_at_zero
from onetake.errors import ConfigError
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.objectives import FlowLoss, build_flow
from onetake.flows.samplers import Velocity, classifier_free, integrate
from onetake.models.generators import Backbone


class Flow(nn.Module):
    null_ehs: nn.Parameter | None

    def __init__(
        self, flow_type: str, model: nn.Module, data_shape: Sequence[int] | None, kwargs: dict[str, Any]
    ) -> None:
        super().__init__()
        self.model, self.data_shape = model, data_shape
        self.settings = FlowSettings(**flow_settings(flow_type, kwargs))
        self.register_parameter("null_ehs", None)
        if self.settings.label_dropout:
            self.add_null_context(self.settings.label_dropout)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters(), torch.empty(0)).device

    def add_null_context(self, share: float) -> None:
        """Create `null_ehs`, which replaces the context on `share` of the rows in training."""
        self.settings = FlowSettings.model_validate(self.settings.model_dump() | {"label_dropout": share})
        self.null_ehs = nn.Parameter(torch.zeros(1, 1, device=self.device))

    def _network(
        self, z: Tensor, t: Tensor, h: Tensor, context: Tensor, cond_image: Tensor | None = None
    ) -> Tensor:
        """The model in Onetake's terms: t = 1 is noise, and the result estimates e - x."""
        raise NotImplementedError

    def _draw(self, x: Tensor, noise: Tensor | None) -> Draws:
        objective = build_flow(self.settings)
        draws = objective.draw(torch.randn_like(x), torch.rand(len(x), objective.UNIFORMS))
        return draws if noise is None else replace(draws, noise=noise)

    def _loss(
        self, x: Tensor, context: Tensor, cond_image: Tensor | None, loss_mask: Tensor | None, draws: Draws
    ) -> FlowLoss:
        self.data_shape = self.data_shape or tuple(x.shape[1:])
        batch = FlowBatch(
            x,
            conditions={"context": context} | ({} if cond_image is None else {"cond_image": cond_image}),
            unlabelled={} if self.null_ehs is None else {"context": self.null_ehs},
            loss_mask=None if loss_mask is None else loss_mask.bool()[:, None, :, None, None],
        )
        joint = self.model.joint_pass(self._network) if isinstance(self.model, Backbone) else None
        return build_flow(self.settings).loss(self._network, batch, draws.to(x.device), joint=joint)

    def _start(self, noise: Tensor | None, batch_size: int, data_shape: Sequence[int] | None) -> Tensor:
        if noise is not None:
            return noise.clone()
        data_shape = data_shape or self.data_shape
        if data_shape is None:
            raise ConfigError(
                "This flow has not seen any data. Give `data_shape` as (C, T, H, W), or `noise`."
            )
        return torch.randn(batch_size, *data_shape, device=self.device) * self.settings.noise_std

    def _velocity(self, context: Tensor, cond_image: Tensor | None) -> Velocity:
        def velocity(z: Tensor, t: float, h: float) -> Tensor:
            rows = torch.ones(len(z), device=z.device)
            return self._network(z, t * rows, h * rows, context, cond_image)

        return velocity


class RMMFlow(Flow):
    """Masked MeanFlow. `kwargs` are the keys of `translate.FLOW_DEFAULTS`, and `use_jvp_flash_attn`."""

    def __init__(self, model: nn.Module, data_shape: Sequence[int] | None = None, **kwargs: Any) -> None:
        super().__init__("mean", model, data_shape, kwargs)

    def _network(
        self, z: Tensor, t: Tensor, h: Tensor, context: Tensor, cond_image: Tensor | None = None
    ) -> Tensor:
        return self.model(z, t, encoder_hidden_states=context, cond_image=cond_image, cond_t=h)

    def forward(
        self,
        x: Tensor,
        encoder_hidden_states: Tensor,
        cond_image: Tensor | None = None,
        noise: Tensor | None = None,
        loss_mask: Tensor | None = None,
        times: tuple[Tensor, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """`loss_mask` is (B, T), 1 where counted. `times` is (t, r), each (B,), and is drawn if absent."""
        draws = self._draw(x, noise)
        if times is not None:
            draws = Draws.of(draws.noise, times[0], times[0] - times[1], draws.dropped)
        loss = self._loss(x, encoder_hidden_states, cond_image, loss_mask, draws)
        terms = {"loss": loss.total.mean(), "flow_loss": loss.weighted.mean()}
        if self.settings.reconstruction_weight:
            terms["recon_loss"] = loss.reconstruction.mean()
        return terms

    @torch.no_grad()
    def sample(
        self,
        encoder_hidden_states: Tensor,
        *,
        cond_image: Tensor | None = None,
        batch_size: int | None = None,
        data_shape: Sequence[int] | None = None,
        noise: Tensor | None = None,
        steps: int = 1,
    ) -> Tensor:
        """One jump, or else Euler steps with h = 0."""
        noise = self._start(noise, batch_size or len(encoder_hidden_states), data_shape)
        velocity = self._velocity(encoder_hidden_states, cond_image)
        return integrate(velocity, noise, steps, "jump" if steps == 1 else "euler")


class LinearFlow(Flow):
    """Flow matching, for a model that sees t = 0 as noise and predicts x - e.

    In sampling, `clip_values` bounds the state and `clip_flow_values` that prediction.
    """

    def __init__(
        self,
        model: nn.Module,
        data_shape: Sequence[int] | None = None,
        clip_values: Sequence[float] | None = None,
        clip_flow_values: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__("linear", model, data_shape, kwargs)
        self.clip_values, self.clip_flow_values = clip_values, clip_flow_values

    def _network(
        self, z: Tensor, t: Tensor, h: Tensor, context: Tensor, cond_image: Tensor | None = None
    ) -> Tensor:
        return from_noise_at_zero(
            partial(self.model, z, encoder_hidden_states=context, cond_image=cond_image), t
        )

    def forward(
        self,
        x: Tensor,
        encoder_hidden_states: Tensor,
        noise: Tensor | None = None,
        cond_image: Tensor | None = None,
        loss_mask: Tensor | None = None,
    ) -> Tensor:
        """`loss_mask` is (B, T), 1 where counted."""
        return self._loss(x, encoder_hidden_states, cond_image, loss_mask, self._draw(x, noise)).total.mean()

    @torch.no_grad()
    def sample(
        self,
        encoder_hidden_states: Tensor,
        *,
        cond_image: Tensor | None = None,
        batch_size: int | None = None,
        data_shape: Sequence[int] | None = None,
        noise: Tensor | None = None,
        steps: int = 16,
        guidance_scale: float = 1.0,
    ) -> Tensor:
        """`steps` counts grid points, so it takes one midpoint step fewer. Guidance starts above 1."""
        if steps < 2:
            raise ConfigError(f"steps counts the grid's points, so it must be at least 2, not {steps}.")
        velocity = self._velocity(encoder_hidden_states, cond_image)
        if guidance_scale > 1:
            if self.null_ehs is None:
                raise ConfigError(
                    "guidance_scale needs null_ehs, which this flow lacks. "
                    "Train with trainer.uncond_prob above 0, or leave guidance_scale at 1."
                )
            unlabelled = self._velocity(self.null_ehs.expand_as(encoder_hidden_states), cond_image)
            velocity = classifier_free(velocity, unlabelled, guidance_scale)
        noise = self._start(noise, batch_size or len(encoder_hidden_states), data_shape)
        return integrate(self._clipped(velocity), noise, steps - 1, "midpoint")

    def _clipped(self, velocity: Velocity) -> Velocity:
        def clipped(z: Tensor, t: float, h: float) -> Tensor:
            if self.clip_values is not None:
                z.clamp_(*self.clip_values)  # in place, so that the solver steps from the clipped state
            u = velocity(z, t, h)
            return u if self.clip_flow_values is None else -(-u).clamp(*self.clip_flow_values)

        return clipped
