"""Clips decoded once at their training size, so that decoding never holds up training."""

from collections.abc import Sequence

import torch
from torch import Tensor

from onetake.config.schema import DataSettings
from onetake.data.caches.store import Cache, prefetch
from onetake.data.windows import WindowedClip
from onetake.system.hardware import check_fits
from onetake.system.processors import cores
from onetake.system.progress import bar


class FrameCache(Cache):
    """An entry's `frames` are uint8 (C, T, H, W): all that the clip's windows hold."""

    def fill(self, clips: Sequence[WindowedClip], data: DataSettings) -> int:
        """Decode the clips that are not here yet, in parallel. Returns how many those were."""
        present = self.intact(clip.key for clip in clips)
        missing = list({clip.key: clip for clip in clips if clip.key not in present}.values())
        if not missing:
            return 0
        threads = min(cores(), 16, len(missing))
        largest = max(clip.size[0] * clip.size[1] * clip.frames * len(clip.starts) for clip in missing)
        check_fits(
            largest * data.channels * threads, "Decoding", "Lower --size, --frames or data.max_windows."
        )

        def decode(clip: WindowedClip) -> None:
            self.write(clip.key, {"frames": torch.from_numpy(clip.read(clip.indices(), data)).movedim(-1, 0)})

        with bar("Decoding") as advance:
            for done, _ in enumerate(prefetch(decode, missing, threads), start=1):
                advance(done, len(missing))
        return len(missing)

    def read(self, clip: WindowedClip, start: int = 0, frames: int | None = None) -> Tensor:
        with self.open(clip.key) as file:
            return file.get_slice("frames")[:, start : None if frames is None else start + frames]

    def window(self, clip: WindowedClip, window: int = 0) -> Tensor:
        return self.read(clip, clip.offset(window), clip.frames)
