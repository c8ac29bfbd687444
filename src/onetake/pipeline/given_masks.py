"""Masks that a caller gives: checked and fitted before sampling, and returned with the clips after it."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from onetake.conditioning.masks import HIDDEN, Masks
from onetake.errors import ConfigError
from onetake.media.masks import coded, fit_masks, to_classes
from onetake.models.segmenter import dice
from onetake.pipeline.spec import ModelSpec

logger = logging.getLogger(__name__)

MOST_CUT = 1.5  # between aspect ratios; as much as a clip can lose to a small bucket
POOR_DICE = 0.7


def masks_taken(spec: ModelSpec) -> Masks:
    if not spec.masks:
        raise ConfigError("This model was trained without masks. Leave the mask out, or train with --masks.")
    if not spec.mask_channels:
        raise ConfigError(
            "This model draws masks and takes none. Leave the mask out, or train with "
            "--set model.type=convnet and masks.share above 0."
        )
    return spec.masks


def checked_masks(mask: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """Each pixel's place among the model's classes, uint8 (T, H, W). A still's may be given as (H, W)."""
    numbers, mask = masks_taken(spec).numbers, np.asarray(mask)
    if mask.ndim not in (2, 3) or mask.dtype.kind not in "bui" or not mask.size:
        raise ConfigError(f"A mask is uint8 (T, H, W) of class numbers, not {mask.dtype} {mask.shape}.")
    return to_classes(coded(mask.reshape(-1, *mask.shape[-2:])), numbers, "The mask")


def fitted_masks(classes: np.ndarray, frames: int, size: tuple[int, int]) -> Tensor:
    """As `Masks` takes them. As in training, a clip's blank frames count as not outlined."""
    count, height, width = classes.shape
    cut = (height / width) / (size[0] / size[1])
    if not 1 / MOST_CUT < cut < MOST_CUT:
        raise ConfigError(
            f"The mask is {height}x{width}, and the clip's size {size[0]}x{size[1]}. Give a mask of "
            "about that shape."
        )
    if count != frames:
        raise ConfigError(
            f"The mask has {count} frames, and the clip {frames}. Give a mask of the clip's length, in "
            "which frames may be blank."
        )
    fitted = fit_masks(classes, size)
    if count > 1:
        if not classes.any():
            raise ConfigError("The mask is blank. Outline at least one frame, or leave the mask out.")
        fitted[~classes.any((1, 2))] = HIDDEN
    return torch.from_numpy(np.ascontiguousarray(fitted))


def with_given(drawn: np.ndarray, given: Tensor | None, numbers: Sequence[int]) -> np.ndarray:
    """Class numbers (N, T, H, W): the given masks, and the drawn ones in all other frames."""
    if given is not None:
        outlined = given[:, 0, 0].numpy() != HIDDEN
        wanted = given.numpy()[outlined]
        if (fit := np.mean([dice(each[outlined], wanted) for each in drawn])) < POOR_DICE:
            logger.warning(
                "The clips fit the given mask poorly (Dice %.2f by the model's own segmenter). The mask may "
                "be unlike those of training, or the model may need more of it.",
                fit,
            )
        drawn[:, outlined] = wanted
    return np.array(numbers, np.uint8)[drawn]
