"""The frames that have a mask, each with that mask, cached at the training size."""

from collections.abc import Sequence

import torch
from torch import Tensor

from onetake.config.schema import DataSettings
from onetake.data.caches.store import Cache
from onetake.data.masks.checks import MaskFacts, read_pair
from onetake.data.windows import WindowedClip, cache_key
from onetake.errors import DataError
from onetake.system.progress import bar


class MaskPairs(Cache):
    """An entry holds `pictures`, uint8 (N, C, H, W), `places` from `read_pair`, and its `facts` as JSON."""

    def fill(self, clips: Sequence[WindowedClip], data: DataSettings) -> dict[str, MaskFacts | str]:
        """By clip, the facts of its mask, or why that cannot be used."""
        present, found = self.intact(map(pair_key, clips)), dict[str, MaskFacts | str]()
        with bar("Reading masks") as advance:
            for done, clip in enumerate(clips, start=1):
                found[clip.entry.name] = (
                    self._facts(clip) if pair_key(clip) in present else self._add(clip, data)
                )
                advance(done, len(clips))
        return found

    def classes(self, clip: WindowedClip, values: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The pictures, and each pixel's place in `values`, or IGNORED."""
        classes = self._facts(clip).classes(values, str(clip.entry.mask))
        with self.open(pair_key(clip)) as file:
            return file.get_tensor("pictures"), torch.from_numpy(classes[file.get_tensor("places").numpy()])

    def _facts(self, clip: WindowedClip) -> MaskFacts:
        with self.open(pair_key(clip)) as file:
            return MaskFacts.model_validate_json(file.get_tensor("facts").numpy().tobytes())

    def _add(self, clip: WindowedClip, data: DataSettings) -> MaskFacts | str:
        try:
            facts, places = read_pair(clip, data)
        except DataError as error:
            return str(error)
        pictures = clip.read(facts.frames, data, resampled=False)
        text = torch.frombuffer(bytearray(facts.model_dump_json().encode()), dtype=torch.uint8)
        tensors = {"pictures": torch.from_numpy(pictures).movedim(-1, 1), "places": torch.from_numpy(places)}
        self.write(pair_key(clip), tensors | {"facts": text})
        return facts


def pair_key(clip: WindowedClip) -> str:
    return cache_key(clip.key, "pair", clip.entry.mask_file and clip.entry.mask_file.digest)
