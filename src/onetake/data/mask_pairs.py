"""The frames that have a mask, each with that mask, cached at the training size."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from onetake.config.schema import DataSettings
from onetake.data.batches import spread_evenly
from onetake.data.cache import Cache
from onetake.data.windows import WindowedClip, cache_key
from onetake.errors import DataError
from onetake.media import read_frames
from onetake.media.masks import CODEC_BLUR, fit_masks, is_lossy, read_mask, to_classes
from onetake.system.progress import bar

MOST_CLASSES = 32
MOST_FRAMES = 32  # of one clip
RAREST_LEVEL = 0.02  # of the drawn pixels; a rarer level in a lossy mask is the blur at an edge


class MaskPairs(Cache):
    """An entry holds `pictures`, uint8 (N, C, H, W), and `values`, (N, H, W) as the mask stores them,
    and whether lossy compression has `blurred` those.

    Only a few frames of a clip are usually outlined, so a blank frame of a clip counts as not outlined.
    A blank mask of a still says that there is nothing in it.
    """

    def fill(self, clips: Sequence[WindowedClip], data: DataSettings) -> None:
        present = self.intact(map(pair_key, clips))
        missing = [clip for clip in clips if pair_key(clip) not in present]
        with bar("Reading masks") as advance:
            for done, clip in enumerate(missing, start=1):
                self.write(pair_key(clip), _read_pairs(clip, data))
                advance(done, len(missing))

    def read(self, clip: WindowedClip) -> tuple[Tensor, Tensor]:
        with self.open(pair_key(clip)) as file:
            return file.get_tensor("pictures"), file.get_tensor("values")

    def _is_blurred(self, clip: WindowedClip) -> bool:
        with self.open(pair_key(clip)) as file:
            return bool(file.get_tensor("blurred"))

    def find_values(self, clips: Sequence[WindowedClip]) -> list[int]:
        """The value that stands for each class, rising. The first is the background."""
        exact: Counter[int] = Counter()
        blurred: Counter[int] = Counter()
        for clip in clips:
            values, counts = np.unique(self.read(clip)[1].numpy(), return_counts=True)
            found = blurred if self._is_blurred(clip) else exact
            found.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
            if len(exact) > MOST_CLASSES:
                raise DataError(
                    f"With {clip.entry.mask}, the masks hold over {MOST_CLASSES} values. Give each class one "
                    "value: not one for each object, and no smoothed edges."
                )
        levels = sorted({*exact, *(peak for peak in _peaks(blurred) if not _is_near(peak, exact))})
        if len(levels) < 2:
            cure = (
                "Lossy compression blurs classes that are near in value, so store them as mkv, PNG or NIfTI."
                if blurred
                else "Check that they are the right files, or train without them: --set masks.time_share=0."
            )
            raise DataError(f"The training clips' masks show no class besides the background. {cure}")
        return levels

    def classes(self, clip: WindowedClip, levels: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The pictures, and each pixel's place in `levels`."""
        pictures, values = self.read(clip)
        return pictures, torch.from_numpy(
            to_classes(values.numpy(), levels, str(clip.entry.mask), self._is_blurred(clip))
        )


def pair_key(clip: WindowedClip) -> str:
    return cache_key(clip.key, "mask", clip.entry.mask_file and clip.entry.mask_file.digest)


def _is_near(value: int, levels: Iterable[int]) -> bool:
    return any(abs(value - level) <= CODEC_BLUR for level in levels)


def _peaks(counts: Counter[int]) -> list[int]:
    """The values that were drawn, among all that a lossy codec has made of them."""
    peaks: list[int] = []
    for value, count in counts.most_common():
        drawn = sum(n for other, n in counts.items() if abs(other - peaks[0]) > CODEC_BLUR) if peaks else 0
        if count >= RAREST_LEVEL * drawn and not _is_near(value, peaks):
            peaks.append(value)
    return peaks


def _read_pairs(clip: WindowedClip, data: DataSettings) -> dict[str, Tensor]:
    entry, info, file = clip.entry, clip.entry.info, clip.entry.mask_file
    assert file is not None
    width, height = info.within[2:] if info.within else (info.width, info.height)
    if (file.info.frames, file.info.height, file.info.width) != (info.frames, height, width):
        raise DataError(
            f"The mask {entry.mask} is {file.info.frames}x{file.info.height}x{file.info.width} (frames, "
            f"height, width), and its clip {entry.name} is {info.frames}x{height}x{width}. Give the mask "
            "its clip's shape, and leave blank the frames that were not outlined."
        )
    blurred = is_lossy(file.source)
    if file.info.channels == 3 and blurred:
        raise DataError(f"Lossy compression has mixed the colours of {entry.mask}. Store it as mkv or PNG.")
    drawn = {
        number: fit_masks(frame, clip.size, info, data.crop)
        for number, frame in enumerate(read_mask(file.source, file.info))
        if info.frames == 1 or frame.max() > CODEC_BLUR * blurred
    }
    numbers = spread_evenly(list(drawn), MOST_FRAMES)
    pictures = read_frames(
        entry.source, info, numbers, fps=None, size=clip.size, channels=data.channels, crop=data.crop
    )
    values = np.array([drawn[number] for number in numbers], np.int32).reshape(-1, *clip.size)
    return {
        "pictures": torch.from_numpy(pictures).movedim(-1, 1),
        "values": torch.from_numpy(values.astype(np.uint8) if values.max(initial=0) < 256 else values),
        "blurred": torch.tensor(blurred),
    }
