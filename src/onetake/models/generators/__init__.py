"""The generator's backbones. Importing one registers it."""

from onetake.models.generators.backbone import Backbone, InputShape, build_generator, register_backbone
from onetake.models.generators.convnet import LatentConvNet
from onetake.models.generators.unet import VideoUNet

__all__ = ["Backbone", "InputShape", "LatentConvNet", "VideoUNet", "build_generator", "register_backbone"]
