"""Augmentations for tokenizer training, after the Cosmos tokenizer.

A step takes a dict that holds a (C, T, H, W) clip and returns a new dict; one draw serves all frames.
Steps draw from the dict's `"generator"`, or else the factory's `generator`, or else torch's global one.
The first step leaves `"crop_size"` in the dict, since cropping can change a small clip's aspect ratio.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from onetake.errors import ConfigError, DataError

Sample = dict[str, Any]
Step = Callable[[Sample], Sample]
Size = tuple[int, int]

_MULTIPLE = 16
_NATIVE_SCALE_PROBABILITY = 0.1
_ASPECTS = (1.0, 4 / 3, 16 / 9)  # long side / short side
# (short side, long side) for each aspect
_RESIZE_TARGETS = {
    1080: ((1072, 1072), (1072, 1440), (1072, 1920)),
    720: ((720, 720), (720, 960), (720, 1280)),
    512: ((512, 512), (512, 672), (512, 896)),
    480: ((480, 480), (480, 640), (480, 854)),
    360: ((320, 320), (320, 416), (320, 544)),
    256: ((256, 256), (256, 320), (192, 320)),
}
_VALIDATION_CROPS = _RESIZE_TARGETS | {
    1080: ((1072, 1072), (1072, 1424), (1072, 1904)),
    720: ((704, 704), (704, 944), (704, 1264)),
    480: ((464, 464), (464, 624), (464, 848)),
}


def video_train_augmentations(
    input_keys: Sequence[str],
    resolution: str | int = "1080",
    crop_height: int = 256,
    *,
    generator: torch.Generator | None = None,
) -> dict[str, Step]:
    """The training steps by name, in order. `crop_height` is the crop's long side."""
    steps = _Steps(input_keys, resolution, crop_height, generator)
    return {
        "crop_resize": steps.crop_resize,
        "random_reverse": steps.random_reverse,
        "reflection_padding": steps.reflection_padding,
        "horizontal_flip": steps.horizontal_flip,
        "normalize": steps.normalize,
        "unsqueeze_padding": steps.unsqueeze_padding,
    }


def video_val_augmentations(
    input_keys: Sequence[str], resolution: str | int = "1080", crop_height: int | None = None
) -> dict[str, Step]:
    """The validation steps by name, in order. Without `crop_height` the crop keeps most of the frame."""
    steps = _Steps(input_keys, resolution, crop_height, None)
    return {
        "resize_smallest_side_aspect_ratio_preserving": steps.resize,
        "center_crop": steps.center_crop,
        "reflection_padding": steps.reflection_padding,
        "normalize": steps.normalize,
        "unsqueeze_padding": steps.unsqueeze_padding,
    }


def _floor(side: float) -> int:
    return max(round(side) // _MULTIPLE, 1) * _MULTIPLE


class _Steps:
    """The steps are methods and not closures, so that they pickle into data-loader workers."""

    def __init__(
        self, keys: Sequence[str], resolution: str | int, crop: int | None, generator: torch.Generator | None
    ) -> None:
        if isinstance(keys, str) or not keys:
            raise ConfigError(f"input_keys is {keys!r}. Give a list such as ['video'].")
        if not str(resolution).isdecimal() or int(resolution) < 1:
            raise ConfigError(
                f"The resolution is {resolution!r}. Give a short side in pixels, such as '720'."
            )
        if crop is not None and crop < 1:
            raise ConfigError(f"crop_height is {crop}. Give the crop's long side in pixels.")
        self.key, self.generator, short = keys[0], generator, int(resolution)
        self.targets = _RESIZE_TARGETS.get(short, [(short, short)] * len(_ASPECTS))
        self.crops: Sequence[Size]
        if crop is None:
            self.crops = _VALIDATION_CROPS.get(short, [(_floor(short), _floor(short * a)) for a in _ASPECTS])
        else:
            self.crops = [(_floor(_floor(crop) / aspect), _floor(crop)) for aspect in _ASPECTS]

    def crop_resize(self, sample: Sample) -> Sample:
        video = self._video(sample)
        height, width = _size_for(video, self.crops)
        native, down, across = self._uniform(sample, 3)
        if native >= _NATIVE_SCALE_PROBABILITY or video.shape[2] < height or video.shape[3] < width:
            video = _resize_to_cover(video, _size_for(video, self.targets))
        top = int(down * (max(video.shape[2] - height, 0) + 1))
        left = int(across * (max(video.shape[3] - width, 0) + 1))
        cropped = video[:, :, top : top + height, left : left + width]
        return {**sample, self.key: cropped, "crop_size": (height, width)}

    def resize(self, sample: Sample) -> Sample:
        video = self._video(sample)
        resized = _resize_to_cover(video, _size_for(video, self.targets))
        return {**sample, self.key: resized, "crop_size": _size_for(video, self.crops)}

    def center_crop(self, sample: Sample) -> Sample:
        video, (height, width) = self._video(sample), self._crop_size(sample)
        top, left = max(video.shape[2] - height, 0) // 2, max(video.shape[3] - width, 0) // 2
        cropped = video[:, :, top : top + height, left : left + width]
        return {**sample, self.key: cropped, "crop_size": (height, width)}

    def random_reverse(self, sample: Sample) -> Sample:
        video = self._video(sample)
        return {**sample, self.key: video.flip(1) if self._uniform(sample, 1)[0] < 0.5 else video}

    def reflection_padding(self, sample: Sample) -> Sample:
        video, (crop_height, crop_width) = self._video(sample), self._crop_size(sample)
        height, width = video.shape[2:]
        rows, columns = max(crop_height - height, 0), max(crop_width - width, 0)
        top, left = rows // 2, columns // 2
        if rows:
            video = functional.pad(video, (0, 0, top, rows - top), _pad_mode(rows - top, height))
        if columns:
            video = functional.pad(video, (left, columns - left, 0, 0), _pad_mode(columns - left, width))
        padded = torch.ones(1, *video.shape[2:], dtype=torch.bool, device=video.device)
        padded[:, top : top + height, left : left + width] = False
        return {**sample, self.key: video, "padding_mask": padded}

    def horizontal_flip(self, sample: Sample) -> Sample:
        keys = (self.key, "padding_mask") if self._uniform(sample, 1)[0] < 0.5 else ()
        return {**sample, **{key: sample[key].flip(-1) for key in keys if key in sample}}

    def normalize(self, sample: Sample) -> Sample:
        return {**sample, self.key: sample[self.key].to(torch.float32, copy=True).div_(127.5).sub_(1)}

    def unsqueeze_padding(self, sample: Sample) -> Sample:
        mask = sample["padding_mask"]
        return {**sample, "padding_mask": mask.reshape(1, 1, *mask.shape[-2:])}

    def _video(self, sample: Sample) -> Tensor:
        video = sample.get(self.key)
        if not isinstance(video, Tensor) or video.ndim != 4 or not video.numel():
            found = tuple(video.shape) if isinstance(video, Tensor) else type(video).__name__
            raise DataError(f"Augmentations need a (C, T, H, W) tensor under '{self.key}', not {found}.")
        return video

    def _crop_size(self, sample: Sample) -> Size:
        return sample.get("crop_size") or _size_for(sample[self.key], self.crops)

    def _uniform(self, sample: Sample, count: int) -> list[float]:
        generator = sample.get("generator") or self.generator
        device = generator.device if generator else "cpu"
        return torch.rand(count, generator=generator, device=device).tolist()


def _size_for(video: Tensor, sizes: Sequence[Size]) -> Size:
    """Of the sizes for each aspect, the (height, width) that suits the clip."""
    height, width = video.shape[2:]
    aspect = max(height, width) / min(height, width)
    short, long = sizes[min(range(len(_ASPECTS)), key=lambda index: abs(_ASPECTS[index] - aspect))]
    return (short, long) if height <= width else (long, short)


def _pad_mode(pad: int, side: int) -> str:
    return "reflect" if pad < side else "replicate"


def _resize_to_cover(video: Tensor, target: Size) -> Tensor:
    channels, frames, height, width = video.shape
    scale = max(target[0] / height, target[1] / width)
    size = (round(height * scale), round(width * scale))
    if size == (height, width):
        return video
    # The vectorised uint8 kernel takes up to four channels at the price of one, so planes go in fours.
    count = channels * frames
    planes = video.new_zeros(math.ceil(count / 4) * 4, height, width)
    planes[:count].view(video.shape).copy_(video)
    planes = planes.view(-1, 4, height, width)
    if video.dtype == torch.uint8 and video.device.type != "cpu":  # only the CPU has that kernel
        planes = functional.interpolate(planes.float(), size, mode="bicubic", antialias=True)
        planes = planes.round_().clamp_(0, 255).to(torch.uint8)
    else:
        planes = functional.interpolate(planes, size, mode="bicubic", antialias=True)
    return planes.reshape(-1, *size)[:count].view(channels, frames, *size)
