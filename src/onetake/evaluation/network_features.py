"""Features from a pretrained network: DINOv2 and its kin on single frames, or V-JEPA 2 on video."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onetake.errors import ModelError
from onetake.evaluation.features import thumbnails
from onetake.hardware import compute_dtype
from onetake.models.perceptual import IMAGENET_MEAN, IMAGENET_STD

# Far less than these networks can take, so that a laptop gets through hundreds of clips.
PATCHES_PER_SIDE, PICTURES, VIDEO_FRAMES = 8, 2, 16


class NetworkFeatures:
    def __init__(self, name: str, device: torch.device) -> None:
        network = _load(name)
        self.sees_video = network.config.model_type == "vjepa2"
        has_class_token = hasattr(getattr(network, "embeddings", None), "cls_token")
        patch = getattr(network.config, "patch_size", None)
        if not isinstance(patch, int) or not (self.sees_video or has_class_token):
            raise ModelError(f"'{name}' is a {type(network).__name__}, not a vision transformer.")
        self.network = network.to(device, compute_dtype("auto", device)).eval()
        self.side, self.frames = PATCHES_PER_SIDE * patch, PICTURES
        if self.sees_video:  # it counts its tokens' positions on the grid that it was trained with
            self.side, self.frames = network.config.crop_size, VIDEO_FRAMES
        accepted = inspect.signature(network.forward).parameters
        self.options = {
            key: True for key in ("interpolate_pos_encoding", "skip_predictor") if key in accepted
        }
        self.kind = "video" if self.sees_video else "appearance"
        shown = Path(name).name if Path(name).expanduser().exists() else name
        self.description = f"{shown} on {self.frames} frames of {self.side}x{self.side}"

    @torch.no_grad()
    def __call__(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """(clips, width): the mean of the frames' class tokens, or of a video's tokens."""
        pixels = torch.stack([self._pixels(clip) for clip in clips]).to(
            self.network.device, self.network.dtype
        )
        if self.sees_video:
            tokens = self.network(pixels, **self.options).last_hidden_state
        else:
            states = self.network(pixels.flatten(0, 1), **self.options).last_hidden_state
            tokens = states[:, 0].unflatten(0, (len(clips), self.frames))
        return tokens.float().mean(1).cpu().numpy()

    def _pixels(self, clip: np.ndarray) -> Tensor:
        middles = (2 * np.arange(self.frames) + 1) * len(clip) // (2 * self.frames)
        mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        return (thumbnails(clip[middles], self.side) - mean) / std  # broadcasts grey to three channels


def _load(name: str) -> Any:
    from transformers import AutoModel  # takes seconds to import

    location = str(Path(name).expanduser()) if name.startswith("~") else name
    options = {"dtype": torch.float32, "trust_remote_code": False, "output_loading_info": True}
    try:
        try:  # a stored copy first, so that a machine without a network waits for no time-out
            network, report = AutoModel.from_pretrained(location, local_files_only=True, **options)
        except OSError:
            network, report = AutoModel.from_pretrained(location, **options)
    except Exception as error:  # the Hub client, the config and each weight format have errors of their own
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ModelError(f"Cannot load the feature model '{name}': {reason}.") from error
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ModelError(f"'{name}' lacks {len(missing)} of its weights, such as {missing[0]}.")
    return network
