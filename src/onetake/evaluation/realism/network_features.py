"""Features from a pretrained network: a ResNet or DINOv2 on a frame, or V-JEPA 2 on the clip."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from onetake.evaluation.realism.features import thumbnails
from onetake.models.vision import NEVER_TRAINED_AGAINST, imagenet_pixels, load_feature_network
from onetake.system.hardware import compute_dtype

# Far less than these networks can take, so that a laptop gets through hundreds of clips.
PATCHES_PER_SIDE, RESNET_SIDE, VIDEO_FRAMES = 8, 128, 16


class FeatureNetwork:
    def __init__(self, name: str, device: torch.device) -> None:
        network, self.options = load_feature_network(name)
        config = network.config
        self.network, self.type = network.to(device, compute_dtype("auto", device)).eval(), config.model_type
        if self.type == "vjepa2":  # it counts its tokens' positions on the grid that it was trained with
            self.kind, self.frames, self.side = "video", VIDEO_FRAMES, config.crop_size
        else:
            self.kind, self.frames = "appearance", 1
            self.side = RESNET_SIDE if self.type == "resnet" else PATCHES_PER_SIDE * config.patch_size
        self.may_flatter = self.type not in NEVER_TRAINED_AGAINST
        shown = Path(name).name if Path(name).expanduser().exists() else name
        seen = "the middle frame" if self.frames == 1 else f"{self.frames} frames"
        self.description = f"{shown} on {seen} at {self.side}x{self.side}"

    @torch.no_grad()
    def __call__(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """(clips, width): a ResNet's pooled channels, a frame's class token, or a video's mean token."""
        shown = (clip[(2 * np.arange(self.frames) + 1) * len(clip) // (2 * self.frames)] for clip in clips)
        pixels = torch.stack([imagenet_pixels(thumbnails(each, self.side)) for each in shown])
        pixels = pixels.to(self.network.device, self.network.dtype)
        if self.type == "vjepa2":
            found = self.network(pixels, **self.options).last_hidden_state.float().mean(1)
        else:
            output = self.network(pixels[:, 0], **self.options)
            found = (
                output.pooler_output.flatten(1) if self.type == "resnet" else output.last_hidden_state[:, 0]
            )
        return found.float().cpu().numpy()
