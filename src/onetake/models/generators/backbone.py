"""What a generator's network declares, and the registry of all of them."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

from torch import Tensor

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.errors import ConfigError, known_names
from onetake.models.generators.gaussian import Coordinates
from onetake.models.generators.sketcher import Sketcher
from onetake.models.network import Network


class InputShape(NamedTuple):
    latent_channels: int
    observed_channels: int
    categories: list[int]  # of each label column; 0 for a number, and -n for a vector of n


class Backbone(Network):
    """forward(z, t, h, *, labels, observed=None, valid=None, guidance=None) gives fp32 of z's shape.

    z: (B, C, T, H, W). t, h, guidance: (B,). labels: (B, L), NaN if unknown. observed: see `ObservedLayout`.
    valid: (B, T), false for padded frames, which must not change the others.
    A backbone that takes another condition has a keyword with that condition's name.
    """

    NAME: ClassVar[str]
    """Its value of the setting `model.type`."""
    LABELS: ClassVar[tuple[str, ...]] = ("condition",)
    TRAINED_APART = ("sketch",)
    TAKES_MASKS: ClassVar[bool] = False
    """If so, it has `add_mask_input`, and its `forward` the keyword `mask`."""
    HAS_GAUSSIAN: ClassVar[bool] = False
    """If so, it has `add_gaussian`, and the trainer fits the `gaussian` that this makes to the latents."""
    RETIRED: ClassVar[bool] = False
    """Only a stored model can bring it."""
    recompute_activations = False

    @classmethod
    def build(cls, settings: ModelSettings, flow: FlowSettings, shape: InputShape) -> Self:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """The `model` settings, besides `type`, from which `build` makes this network again."""
        raise NotImplementedError

    def add_mask_input(self, channels: int) -> None:
        """For `mask`, (B, channels, T, H, W). The network's config must then hold `mask_channels`."""
        raise NotImplementedError

    @property
    def sketcher(self) -> Sketcher | None:
        """With one, `forward` takes the keyword `sketch`, which is NaN for the rows that have none."""
        return cast(Sketcher | None, self._modules.get("sketch"))

    def add_sketcher(self, sketcher: Sketcher) -> None:
        self.register_to_config(sketcher_width=sketcher.width)
        self.sketch = sketcher

    def prior(
        self,
        like: Tensor,
        observed: Tensor | None,
        valid: Tensor | None,
        sketch: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Coordinates | None:
        """Its Gaussian for a batch of this shape, if it has one. The flow then runs on whitened latents."""
        return None

    @classmethod
    def matches_settings(cls, settings: ModelSettings) -> bool:
        return settings.type == cls.NAME

    @classmethod
    def matches_stored(cls, config: Mapping[str, Any]) -> bool:
        return config.get("_class_name") == cls.__name__

    def joint_pass(self, call: Callable[..., Tensor]) -> Callable[..., Tensor] | None:
        """`call`, which runs this network, changed to give the result and its tangent in one trained pass.

        None if MeanFlow should take two passes, which is faster for a narrow network.
        """
        return None


BACKBONES: list[type[Backbone]] = []
Registered = TypeVar("Registered", bound=type[Backbone])


def register_backbone(backbone: Registered) -> Registered:
    BACKBONES.insert(0, backbone)  # so that a subclass is asked before its parent
    return backbone


def find_backbone(settings: ModelSettings) -> type[Backbone]:
    if found := next((each for each in BACKBONES if each.matches_settings(settings)), None):
        return found
    names = sorted({each.NAME for each in BACKBONES if not each.RETIRED})
    raise ConfigError(
        f"The setting 'model.type' cannot be '{settings.type}'. {known_names(settings.type, names)}"
    )


def build_generator(settings: ModelSettings, flow: FlowSettings, shape: InputShape) -> Backbone:
    network = find_backbone(settings).build(settings, flow, shape)
    network.recompute_activations = settings.recompute_activations
    return network
