"""Features from pretrained networks: DINOv2 and its kin or a ResNet on single frames, V-JEPA 2 on video."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from onetake.errors import ModelError
from onetake.evaluation.features import thumbnails
from onetake.models.vision import NEVER_TRAINED_AGAINST, imagenet_pixels, load_feature_network
from onetake.system.hardware import compute_dtype

logger = logging.getLogger(__name__)

INDEPENDENT_NETWORK = "microsoft/resnet-50"
# Far less than these networks can take, so that a laptop gets through hundreds of clips.
PATCHES_PER_SIDE, RESNET_SIDE, PICTURES, VIDEO_FRAMES = 8, 128, 2, 16


class FeatureNetwork:
    def __init__(self, name: str, device: torch.device) -> None:
        network, self.options = load_feature_network(name)
        config = network.config
        self.network, self.type = network.to(device, compute_dtype("auto", device)).eval(), config.model_type
        if self.type == "vjepa2":  # it counts its tokens' positions on the grid that it was trained with
            self.side, self.frames = config.crop_size, VIDEO_FRAMES
        else:
            self.side = RESNET_SIDE if self.type == "resnet" else PATCHES_PER_SIDE * config.patch_size
            self.frames = PICTURES
        self.kind = "video" if self.type == "vjepa2" else "appearance"
        self.can_be_trained_against = self.type not in NEVER_TRAINED_AGAINST
        shown = Path(name).name if Path(name).expanduser().exists() else name
        self.description = f"{shown} on {self.frames} frames of {self.side}x{self.side}"
        self._known: dict[tuple[tuple[int, ...], bytes], np.ndarray] = {}

    def __call__(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """(clips, width). Each clip is computed once, since stages and runs ask for the same real ones."""
        shown = [clip[(2 * np.arange(self.frames) + 1) * len(clip) // (2 * self.frames)] for clip in clips]
        keys = [(frames.shape, hashlib.blake2b(frames.tobytes()).digest()) for frames in shown]
        if new := {key: frames for key, frames in zip(keys, shown, strict=True) if key not in self._known}:
            pixels = torch.stack([imagenet_pixels(thumbnails(each, self.side)) for each in new.values()])
            self._known |= zip(new, self._features(pixels).cpu().numpy(), strict=True)
        return np.stack([self._known[key] for key in keys])

    @torch.no_grad()
    def _features(self, pixels: Tensor) -> Tensor:
        """From (B, T, 3, H, W): the mean of a video's tokens, or of its frames' class tokens or channels."""
        pixels = pixels.to(self.network.device, self.network.dtype)
        if self.type == "vjepa2":
            return self.network(pixels, **self.options).last_hidden_state.float().mean(1)
        output = self.network(pixels.flatten(0, 1), **self.options)
        frames = output.pooler_output.flatten(1) if self.type == "resnet" else output.last_hidden_state[:, 0]
        return frames.unflatten(0, pixels.shape[:2]).float().mean(1)


@dataclass
class NetworkFeatures:
    """The networks that judge an evaluation, by the kind of features that each gives."""

    networks: dict[str, FeatureNetwork] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on those that could not be loaded

    @classmethod
    def load(cls, name: str | Path | None, device: torch.device, trained_against: bool) -> "NetworkFeatures":
        """`trained_against`: the clips' maker may have learned to please a vision transformer."""
        loaded = cls()
        if name is None or str(name).lower() == "none":
            return loaded
        try:
            network = FeatureNetwork(str(name), device)
        except ModelError as error:
            logger.warning("%s --features also takes a folder.", error)
            loaded.notes.append("The feature model could not be loaded, so no network judged the clips.")
            return loaded
        loaded.networks[network.kind] = network
        if trained_against and network.can_be_trained_against:
            try:
                loaded.networks["independent"] = FeatureNetwork(INDEPENDENT_NETWORK, device)
            except ModelError as error:
                logger.warning("%s --features also takes the folder of a ResNet.", error)
                loaded.notes.append("The independent network, ResNet-50, could not be loaded.")
        return loaded

    @property
    def trainable_kinds(self) -> list[str]:
        """Not told by name: a copy in a folder, or a larger DINOv2, is pleased by the same tricks."""
        return [kind for kind, network in self.networks.items() if network.can_be_trained_against]

    def without(self, kinds: Sequence[str]) -> "NetworkFeatures":
        return NetworkFeatures({kind: each for kind, each in self.networks.items() if kind not in kinds})

    def __call__(self, clips: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {kind: network(clips) for kind, network in self.networks.items()}
