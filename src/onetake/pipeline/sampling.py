"""One window of latents from noise."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from onetake.conditioning import Request
from onetake.conditioning.builder import LABELS, SKETCH
from onetake.conditioning.condition import Values, independent_noise
from onetake.conditioning.masks import Masks
from onetake.conditioning.observed import Stills
from onetake.data.warps import WARP_NUMBERS
from onetake.errors import ConfigError, known_names
from onetake.flows.batch import Network
from onetake.flows.objectives import MeanFlow, build_flow
from onetake.flows.samplers import Velocity, integrate
from onetake.models.generators import Backbone
from onetake.models.generators.gaussian import SKETCHED_COMPONENTS, Coordinates
from onetake.models.generators.sketcher import sketch_of, with_change_of
from onetake.pipeline.edits import EditStart, Layout, picture_noise, start_time, with_picture_of
from onetake.pipeline.spec import ModelSpec
from onetake.system.hardware import autocast

# A frame between two observed ones has a truth to come near, and a full draw would double its squared error.
NOISE_BETWEEN = 0.5


@dataclass(frozen=True)
class Sampler:
    spec: ModelSpec
    steps: int
    solver: str
    guidance: float
    network_guidance: float
    """It differs where a prompt takes a weight that the network has not learned."""

    @classmethod
    def checked(
        cls, spec: ModelSpec, steps: int | None, solver: str | None, guidance: float, prompted: bool = False
    ) -> "Sampler":
        flow, of_network = build_flow(spec.flow), guidance
        if solver and solver not in flow.SOLVERS:
            raise ConfigError(f"A {flow.TITLE} has no solver '{solver}'. {known_names(solver, flow.SOLVERS)}")
        if not 0 < guidance < float("inf"):
            raise ConfigError(f"Guidance must be above 0, not {guidance}. 1 is none.")
        if prompted:
            learned = spec.flow.max_guidance if isinstance(flow, MeanFlow) else guidance
            of_network = max(1, min(guidance, learned))
        if of_network != 1 and not (
            (spec.labels.conditions or spec.further or spec.text) and spec.flow.label_dropout
        ):
            raise ConfigError(
                "Guidance needs a model trained with conditions and label dropout. Leave it at 1."
            )
        flow.check_guidance(of_network)
        steps = flow.DEFAULT_STEPS if steps is None else steps
        return cls(spec, steps, solver or flow.SOLVERS[0], guidance, of_network)

    def __call__(
        self,
        network: Backbone,
        dtype: torch.dtype,
        noise: Tensor,
        frames: int,
        observed: Stills | None,
        edit: EditStart | None = None,
        **given: Any,
    ) -> Tensor:
        """Unit noise (B, C, T', H, W) to latents. `given` holds the other conditions by name."""
        spec, builder = self.spec, self.spec.builder
        if observed:
            given["observed"] = Stills(observed.shown, spec.standardise(observed.latents))
        request = Request(noise, frames, given, spec.layout, spec.labels.category_counts, self.guidance)
        values = builder.of_request(request)
        # Only a request that gives masks reads the tensor, since an exported graph could not.
        has_masks = Masks.NAME in given and bool(Masks.are_given(values[Masks.NAME]).any())
        keeps_picture = bool(spec.gaussian_shape) and not has_masks  # a mask may ask for another picture
        t, source = 1.0, None
        if edit:
            t = start_time(edit.strength, keeps_picture or spec.observe.rest is not None)
            source = spec.standardise(edit.latents)
            values |= self._kept_by(edit, source[0], values, noise)
        inputs, unconditional = builder.inputs(values)
        prior = partial(network.prior, noise, values["observed"], None, mask=values.get(Masks.NAME))
        z, kept, sketch = noise * spec.flow.noise_std, edit.kept if edit else None, None
        if observed and spec.gaussian_shape:
            shown = spec.layout.shown(values["observed"]).any(2)
            is_between = ~shown & (shown.cumsum(1) > 0) & (shown.cumsum(1) < shown.sum(1, keepdim=True))
            z = z.where(~is_between[:, None, :, None, None], NOISE_BETWEEN * z)
        # Masks, and two or more frames, tell how far a clip moves. Otherwise a sketch does.
        if network.sketcher and not has_masks and (edit or not observed or len(observed.shown) == 1):
            sketch = self._sketch(network, dtype, noise, inputs, unconditional, t, source, edit)
            if not observed:
                inputs[SKETCH], kept = sketch, None
        if edit and source is not None:
            own = prior(sketch_of(source).expand(len(z), -1, -1, -1, -1) if SKETCH in inputs else None)
            if own and keeps_picture:
                z = with_picture_of(source, own, z, t, picture_noise(edit.strength))
            else:
                z = torch.lerp(own.whiten(source) if own else source, z, t)
        field = self._field(network, inputs, unconditional)
        latents = self._solved(field, dtype, prior(inputs.get(SKETCH)), z, t, source, kept)
        if sketch is not None:
            frame = spec.grid.latent_frames(observed.shown[0] + 1) - 1 if observed and not edit else None
            latents = with_change_of(sketch, latents, frame)
        if spec.observe.loss == "hidden":  # the loss left the observed latents out, so they are filled in
            generated = spec.observe.loss_mask(values["observed"], spec.layout)[:, None, :, None, None]
            latents = latents.where(generated, spec.layout.stills(values["observed"])[:, -1])
        return spec.restore(latents)

    def _sketch(
        self,
        network: Backbone,
        dtype: torch.dtype,
        noise: Tensor,
        inputs: Values,
        unconditional: Values,
        t: float,
        source: Tensor | None,
        edit: EditStart | None,
    ) -> Tensor:
        batch, channels, _, *cells = noise.shape
        sketcher, count = network.sketcher, (channels + 1) * math.prod(cells)
        assert sketcher is not None
        drawn = independent_noise(noise, count + SKETCHED_COMPONENTS)
        z = drawn[:, :count].reshape(batch, -1, 1, *cells)
        prior, own = sketcher.prior(z), None
        if edit and source is not None:
            own = network.gaussian.outlined(sketch_of(source))
            z = with_picture_of(own, prior, z, t, picture_noise(edit.strength))
        framing = sketcher.framing(noise.shape[2:], noise.new_zeros(batch, WARP_NUMBERS))
        field = self._field(sketcher, {LABELS: inputs[LABELS], "framing": framing}, unconditional)
        kept = None
        if edit and edit.kept is not None:  # the picture alone, since how far cells move tells the old labels
            kept = torch.cat([edit.kept.expand(channels, -1, -1), torch.zeros_like(edit.kept[None])])
        sketch = self._solved(field, dtype, prior, z, t, own, kept)
        # The convnet expects errors, and would draw exact sketches towards the mean. An edit keeps its own.
        return sketch if edit else network.gaussian.with_errors(sketch, drawn[:, count:])

    def _field(self, network: Network, inputs: Values, unconditional: Values) -> Velocity:
        flow = build_flow(self.spec.flow)
        if self.network_guidance == 1:
            return flow.field(network, inputs)
        return flow.guided_field(network, inputs, unconditional, self.network_guidance)

    def _solved(
        self,
        u: Velocity,
        dtype: torch.dtype,
        prior: Coordinates | None,
        z: Tensor,
        t: float,
        source: Tensor | None,
        kept: Tensor | None,
    ) -> Tensor:
        """Follow the flow from z at the time t. The result lines up with `source` in the `kept` cells."""
        layout = Layout(prior, source, kept) if prior and source is not None and kept is not None else None
        z = layout.start(z, t) if layout else z
        with autocast(z.device, dtype):
            z = integrate(u, z, self.steps, self.solver, t)
        x = prior.unwhiten(z) if prior else z
        return x + layout.change(x) if layout else x  # the network moves the picture a little

    def _kept_by(self, edit: EditStart, source: Tensor, values: Values, noise: Tensor) -> dict[str, Tensor]:
        """The conditions that an edit takes from its clip, whose standardised latents are `source`."""
        spec, kept = self.spec, {}
        if spec.clusters:  # one that was drawn could contradict the clip
            kept[spec.clusters.NAME] = torch.full_like(values[spec.clusters.NAME], torch.nan)
        if spec.phases:  # the motion keeps its timing
            drawn = values[spec.phases.NAME]
            phase = torch.full_like(drawn, spec.phases.of_latents(source.cpu()))
            kept[spec.phases.NAME] = phase if spec.observe.rest else drawn.where(drawn.isnan(), phase)
        if rest := spec.observe.rest:
            alone, level = edit.stills, picture_noise(edit.strength)
            shown = partial(
                rest.shown, spec.layout, alone.shape[1], lambda some: spec.standardise(alone[:, some])
            )
            mirrored = noise[:, :, :1].flip(1, 3, 4)  # so that the frame's noise is not the flow's
            kept[spec.observe.NAME] = torch.stack([shown(row, level) for row in mirrored])
        return kept
