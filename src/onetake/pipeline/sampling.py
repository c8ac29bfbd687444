"""One window of latents from noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from onetake.data.observation import known_latents, observation
from onetake.errors import ConfigError
from onetake.flows.batch import Conditions, Network
from onetake.flows.objectives import build_flow
from onetake.flows.samplers import Velocity, classifier_free, integrate
from onetake.pipeline.spec import ModelSpec


@dataclass(frozen=True)
class Sampler:
    spec: ModelSpec
    steps: int
    solver: str
    guidance: float

    @classmethod
    def checked(cls, spec: ModelSpec, steps: int | None, solver: str | None, guidance: float) -> "Sampler":
        flow = spec.flow
        if solver == "jump" and flow.type == "linear":
            raise ConfigError("A linear flow has no mean velocity to jump with. Use euler, midpoint or heun.")
        if not 0 < guidance < float("inf"):
            raise ConfigError(f"Guidance must be above 0, not {guidance}. 1 is none.")
        if guidance != 1 and not (spec.labels.conditions and flow.label_dropout):
            raise ConfigError(
                "Guidance needs a model trained with conditions and label dropout. Leave it at 1."
            )
        if flow.type == "mean" and not 1 <= guidance <= flow.max_guidance:
            raise ConfigError(
                f"This model learned guidance from 1 to {flow.max_guidance:g}, not {guidance:g}. MeanFlow "
                "learns it in training: train with --set flow.max_guidance=8 to choose it here."
            )
        solver = solver or ("jump" if flow.type == "mean" else "euler")
        return cls(spec, spec.default_steps if steps is None else steps, solver, guidance)

    def __call__(
        self,
        network: Network,
        noise: Tensor,
        labels: Tensor,
        frames: int,
        shown: list[int],
        stills: Tensor,
    ) -> Tensor:
        """Unit noise (B, C, T', H, W) and encoded labels (B, L) to latents.

        The observed `stills` are (B, C, len(shown), H, W).
        """
        spec, flow = self.spec, build_flow(self.spec.flow)
        stills = spec.standardise(stills)
        cluster = labels[:, :0]
        if spec.clusters:  # observed frames show the kind of clip themselves
            cluster = spec.clusters.pick(noise, labels, spec.labels)[:, None] * (torch.nan if shown else 1)
        conditions = {
            "labels": torch.cat([labels, cluster], dim=1),
            "observed": torch.stack([observation(spec.grid, frames, shown, row) for row in stills]),
        }

        def velocity(given: Conditions) -> Velocity:
            rows = noise.new_ones(len(noise))
            return lambda z, t, h: flow.velocity(network, z, rows * t, rows * h, given)

        if self.guidance == 1:
            u = velocity(conditions)
        elif spec.flow.type == "mean":
            u = velocity({**conditions, "guidance": noise.new_full((len(noise),), self.guidance)})
        else:
            unlabelled = {**conditions, "labels": torch.cat([labels * torch.nan, cluster], dim=1)}
            u = classifier_free(velocity(conditions), velocity(unlabelled), self.guidance)

        latents = integrate(u, noise * spec.flow.noise_std, self.steps, self.solver)
        if spec.observe.loss == "hidden":  # it never learned to reproduce what it is shown
            for frame in known_latents(spec.grid, shown):
                latents[:, :, frame] = stills[:, :, shown.index(frame)]
        return spec.restore(latents)
