"""Load a pretrained vision transformer, whose features measure or train our own networks."""

import inspect
from pathlib import Path
from typing import Any

from torch import Tensor, float32

from onetake.errors import ModelError

IMAGENET_MEAN_AND_STD = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def imagenet_pixels(images: Tensor) -> Tensor:
    """(N, 1 or 3, H, W) in [0, 1] to the three standardised channels that these networks take."""
    mean, std = images.new_tensor(IMAGENET_MEAN_AND_STD)[..., None, None]
    return (images - mean) / std


def load_vision_transformer(name: str, *, video: bool = False) -> tuple[Any, dict[str, bool]]:
    """From a Hub id or a folder, with the keywords to call it with at any size. `video` admits V-JEPA 2."""
    from transformers import AutoModel, logging  # takes seconds to import

    logging.disable_progress_bar()
    location = str(Path(name).expanduser()) if name.startswith("~") else name
    options = {"dtype": float32, "trust_remote_code": False, "output_loading_info": True}
    try:
        try:  # a stored copy first, so that a machine without a network waits for no time-out
            network, report = AutoModel.from_pretrained(location, local_files_only=True, **options)
        except OSError:
            network, report = AutoModel.from_pretrained(location, **options)
    except Exception as error:  # the Hub client, the config and each weight format have errors of their own
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ModelError(
            f"Cannot load the feature model '{name}': {reason}. A first use needs the internet."
        ) from error
    has_class_token = hasattr(getattr(network, "embeddings", None), "cls_token")
    is_known = has_class_token or (video and network.config.model_type == "vjepa2")
    if not (is_known and isinstance(getattr(network.config, "patch_size", None), int)):
        raise ModelError(f"'{name}' is a {type(network).__name__}, not a plain vision transformer.")
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ModelError(f"'{name}' lacks {len(missing)} of its weights, such as {missing[0]}.")
    accepted = inspect.signature(network.forward).parameters
    return network, {key: True for key in ("interpolate_pos_encoding", "skip_predictor") if key in accepted}
