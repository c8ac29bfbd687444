"""Load a pretrained vision network, whose features measure our clips."""

import inspect
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, float32

from onetake.errors import ModelError
from onetake.system.hub import cached_first, loading_transformers
from onetake.system.transfers import constant

IMAGENET_MEAN_AND_STD = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
NEVER_TRAINED_AGAINST = ("resnet", "vjepa2")  # no release could train against these model types


def imagenet_pixels(images: Tensor) -> Tensor:
    """(N, 1 or 3, H, W) in [0, 1] to the three standardised channels that these networks take."""
    mean, std = constant(IMAGENET_MEAN_AND_STD, images)[..., None, None]
    return (images - mean) / std


def load_feature_network(name: str) -> tuple[Any, dict[str, bool]]:
    """From a Hub id or a folder, with the keywords to call it with at any size."""
    from transformers import AutoModel  # takes seconds to import

    location = str(Path(name).expanduser()) if name.startswith("~") else name
    options = {"dtype": float32, "trust_remote_code": False, "output_loading_info": True}
    with loading_transformers(f"the feature model '{name}'"):
        network, report = cached_first(partial(AutoModel.from_pretrained, location, **options))
    has_class_token = hasattr(getattr(network, "embeddings", None), "cls_token")
    is_plain = has_class_token and isinstance(getattr(network.config, "patch_size", None), int)
    if not (is_plain or network.config.model_type in NEVER_TRAINED_AGAINST):
        raise ModelError(f"'{name}' is a {type(network).__name__}, not a plain vision transformer.")
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ModelError(f"'{name}' lacks {len(missing)} of its weights, such as {missing[0]}.")
    accepted = inspect.signature(network.forward).parameters
    return network, {key: True for key in ("interpolate_pos_encoding", "skip_predictor") if key in accepted}
