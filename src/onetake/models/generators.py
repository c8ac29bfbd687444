"""Build either backbone from its settings, and read the settings back from a network."""

from collections.abc import Callable, Sequence

from diffusers import ModelMixin
from torch import Tensor, nn

from onetake.config import ModelSettings, UNetSettings
from onetake.models.tangent import with_constant_tangents
from onetake.models.transformer import VideoTransformer
from onetake.models.unet import VideoUNet


def build_generator(
    settings: ModelSettings, latent_channels: int, observed_channels: int, categories: Sequence[int]
) -> ModelMixin:
    inputs = (latent_channels, observed_channels, list(categories))
    width = settings.width
    if settings.type == "unet":
        network = VideoUNet(*inputs, **(settings.unet or _unet_levels(width)).model_dump())
    else:
        head_width = 64 if width >= 256 and width % 64 == 0 else 32
        depth = settings.depth or max(2, round(width / 46))
        network = VideoTransformer(*inputs, width, depth, width // head_width, settings.patch, settings.grain)
    network.recompute_activations = settings.recompute_activations
    return network


def joint_form(network: nn.Module, call: Callable[..., Tensor]) -> Callable[..., Tensor] | None:
    """`call`, which runs `network`, in the form that gives a result and its tangent in one trained pass.

    None if two passes are better. Recomputed activations would lack their tangent, and a network not
    built from our layers would keep a graph of it. A narrow transformer loses more time to the split
    batch than it saves, and a wide one's freed tangents leave gaps that cost a sixth more memory.
    """
    if isinstance(network, VideoUNet) and not network.recompute_activations:
        return with_constant_tangents(call)
    return None


def settings_of(network: ModelMixin) -> dict[str, object]:
    config = network.config
    if isinstance(network, VideoUNet):
        return {"type": "unet", "unet": {name: config[name] for name in UNetSettings.model_fields}}
    return {"type": "transformer"} | {name: config[name] for name in ("width", "depth", "patch", "grain")}


def _unet_levels(width: int) -> UNetSettings:
    """EchoLVFM's small network at width 128 and its paper's at 640, which match the transformer's sizes."""
    if width <= 256:
        widths, layers, down = [width // 2, width], [1, 1], [True, False]
    else:
        fine = round(width / 160) * 32
        widths, layers, down = [fine, fine, 2 * fine, 2 * fine], [1, 1, 2, 2], [True] * 4
    return UNetSettings(
        widths=widths,
        heads=[each // 32 if each % 32 == 0 else 1 for each in widths],
        transformer_layers=layers,
        down_attention=down,
        up_attention=[False] * (len(widths) - 1) + [True],
        layers_per_block=1 if width < 128 else 2,
    )
