"""Masks: read with their clip, placed on it, and turned into classes."""

from onetake.media.masks.classes import IGNORED, coded, to_classes
from onetake.media.masks.files import MaskFile, Outline, Part, is_lossy
from onetake.media.masks.fitting import fit_masks
from onetake.media.masks.reading import read_mask, read_outlined
from onetake.media.masks.values import CODEC_BLUR
