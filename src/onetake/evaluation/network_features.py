"""Features from a pretrained network: DINOv2 and its kin on single frames, or V-JEPA 2 on video."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from onetake.evaluation.features import thumbnails
from onetake.models.vision import imagenet_pixels, load_vision_transformer
from onetake.system.hardware import compute_dtype

# Far less than these networks can take, so that a laptop gets through hundreds of clips.
PATCHES_PER_SIDE, PICTURES, VIDEO_FRAMES = 8, 2, 16


class NetworkFeatures:
    def __init__(self, name: str, device: torch.device) -> None:
        network, self.options = load_vision_transformer(name, video=True)
        self.sees_video, patch = network.config.model_type == "vjepa2", network.config.patch_size
        self.network = network.to(device, compute_dtype("auto", device)).eval()
        self.side, self.frames = PATCHES_PER_SIDE * patch, PICTURES
        if self.sees_video:  # it counts its tokens' positions on the grid that it was trained with
            self.side, self.frames = network.config.crop_size, VIDEO_FRAMES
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
        return imagenet_pixels(thumbnails(clip[middles], self.side))
