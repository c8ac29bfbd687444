"""All that sampling must know besides the weights. It holds no file name and no path."""

from typing import Any, Literal

from pydantic import PositiveFloat, SerializeAsAny, field_validator
from torch import Tensor

from onetake.conditioning import Condition, InputBuilder
from onetake.conditioning.condition import find_condition
from onetake.conditioning.labels import LabelSchema
from onetake.conditioning.masks import Masks
from onetake.conditioning.observed import ObservedFrames
from onetake.conditioning.retired.clusters import Clusters
from onetake.conditioning.retired.phases import Phases
from onetake.conditioning.text import Text
from onetake.config.migration import ADDED_TO_SPEC
from onetake.config.schema import Count, FlowSettings, Settings
from onetake.flows.objectives import FLOWS
from onetake.models.generators import InputShape
from onetake.models.generators.observed import ObservedLayout
from onetake.models.retired.scene import Scene
from onetake.models.retired.whitening import Whitening
from onetake.models.tokenizers.base import LatentGrid
from onetake.system.transfers import constant


class ModelSpec(Settings):
    flow: FlowSettings
    observe: ObservedFrames
    labels: LabelSchema
    clusters: Clusters | None = None
    latent_channels: int
    time_factor: int
    latent_mean: list[float]
    latent_std: list[float]
    """The generator sees (latent - mean) / std, per channel."""
    cells: list[tuple[int, int]]
    """The trained (height, width) in latent cells, commonest first."""
    lengths: list[int]
    """The frame counts that many training clips had, ascending. The last is the window."""
    fps: float | None
    crop: tuple[int, int, int, int] | None = None
    """What training kept of each source frame: x, y, width, height."""
    auto_crop: bool = False
    """Training cut each file to its own scan."""
    burned_in_text: Literal["blanked", "kept", "unchecked"] = "unchecked"
    """What became of text in the training clips. Older models and latents were not checked for it."""
    decodable: bool = True
    """False for an imported model until its latent statistics are given."""
    further: dict[str, SerializeAsAny[Condition]] = {}
    """The conditions of `model.conditions`, by name."""
    scene: Scene | None = None
    """Taken out after the mean and the spread."""
    whitening: Whitening | None = None
    """Applied last."""
    phases: Phases | None = None
    pixel_size: PositiveFloat | None = None
    """The side of a pixel in millimetres: the training clips' median, if their headers gave it."""
    masks: Masks | None = None
    """The classes that the model's segmenter draws."""
    text: Text | None = None
    gaussian_shape: tuple[Count, Count, Count] | None = None
    """The latent frames, rows and columns at which the generator's Gaussian is fitted."""

    @field_validator("further", mode="before")
    @classmethod
    def _as_their_kinds(cls, stored: Any) -> Any:
        if not isinstance(stored, dict):
            return stored
        return {name: find_condition(name).model_validate(fields) for name, fields in stored.items()}

    def fingerprint(self) -> str:
        """A field that was added later counts only where it is used, so that stored digests still hold."""
        later = ("further", "scene", "whitening", "phases", "auto_crop", "pixel_size", "masks", "text")
        unused: dict[str, Any] = {name: True for name in later if not getattr(self, name)}
        unused["burned_in_text"] = unused["gaussian_shape"] = True
        unused.setdefault("masks", {"turned_with_clips"})
        for part in ("flow", "observe"):
            settings = getattr(self, part)
            unused[part] = {
                name for name, off in ADDED_TO_SPEC[part].items() if getattr(settings, name) == off
            }
        if not self.observe.rest:
            unused["observe"].add("rest")
        columns = self.labels.conditions
        added = (
            {"values", "bin_means", "whole"} if not any(c.values or c.bin_means for c in columns) else set()
        )
        unused["labels"] = {"conditions": {"__all__": {"private", *added}}}
        return self.model_dump_json(exclude=unused)

    @property
    def grid(self) -> LatentGrid:
        """The latents' side of the grid, which holds with or without a tokenizer."""
        return LatentGrid(self.latent_channels, self.latent_channels, self.time_factor, 1)

    @property
    def layout(self) -> ObservedLayout:
        return ObservedLayout(self.latent_channels, self.time_factor)

    @property
    def builder(self) -> InputBuilder:
        masks = self.masks if self.mask_channels else None
        further = self.further.values()
        conditions = (self.observe, self.labels, masks, self.clusters, self.phases, *further, self.text)
        return InputBuilder([each for each in conditions if each is not None])

    @property
    def mask_channels(self) -> int:
        """Of the generator's input. 0 if it takes no masks."""
        return self.masks.channels(self.time_factor) if self.masks and self.masks.share else 0

    @property
    def input_shape(self) -> InputShape:
        return InputShape(self.latent_channels, self.layout.channels, [*self.builder.label_columns.values()])

    @property
    def window(self) -> int:
        return self.lengths[-1]

    @property
    def default_steps(self) -> int:
        return FLOWS[self.flow.type].DEFAULT_STEPS

    def without_observed(self) -> "ModelSpec":
        return self.model_copy(update={"observe": self.observe.model_copy(update={"share": 0})})

    def standardise(self, latents: Tensor) -> Tensor:
        """(..., C, T, H, W)"""
        scaled = (latents - _per_channel(self.latent_mean, latents)) / _per_channel(self.latent_std, latents)
        scaled = self.scene.remove(scaled) if self.scene else scaled
        return self.whitening.apply(scaled) if self.whitening else scaled

    def restore(self, standardised: Tensor) -> Tensor:
        scaled = self.whitening.undo(standardised) if self.whitening else standardised
        scaled = self.scene.add(scaled) if self.scene else scaled
        return scaled * _per_channel(self.latent_std, scaled) + _per_channel(self.latent_mean, scaled)


def _per_channel(values: list[float], like: Tensor) -> Tensor:
    return constant(values, like)[:, None, None, None]
