"""The playground's uploads: which of them are kept, and how they are read."""

import logging
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from logging.handlers import BufferingHandler
from pathlib import Path, PurePath

import numpy as np

from onetake.config.sample_options import SampleOptions
from onetake.errors import ConfigError, DataError, OnetakeError
from onetake.media import fit_frames
from onetake.media.reading import stream_frames
from onetake.pipeline import VideoPipeline
from onetake.workflows.sampling.given import BOX, Given, Recording, read_given

MAX_UPLOAD, MAX_EDITED = 100 * 2**20, 1000  # bytes, frames
KEPT_UPLOADS = 16  # that tabs are using, and as many that none is
PREVIEW_SIDE, THUMBNAIL = 512, (16, 16)
COMPARED_CLIPS, UNLIKE = 12, 2  # an upload is unlike the model's clips at this many times their own distance


class Uploads:
    """Gradio gives each upload a folder in `root`. One tab's uploads never push out another's."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._used: dict[str, set[Path]] = {}  # by tab, the latest last
        self._lock = threading.Lock()

    def find(self, sent: PurePath) -> Path:
        """Only the last two names count, so no other file can be named."""
        return self.root.joinpath(
            *("_" if name in ("", "..") else name for name in (sent.parent.name, sent.name))
        )

    def use(self, tab: str, files: list[Path]) -> None:
        """Keep `files` for this tab, and remove those that it used before and no tab uses now."""
        with self._lock:
            before = self._used.pop(tab, set())
            if files:
                self._used[tab] = {file.parent for file in files}
            self._used = dict(list(self._used.items())[-KEPT_UPLOADS:])
            for folder in before.intersection(self._unused()):
                shutil.rmtree(folder, ignore_errors=True)

    def make_room(self) -> None:
        """For one more."""
        with self._lock:
            newest_first = sorted(self._unused(), key=lambda each: each.stat().st_mtime_ns, reverse=True)
            for folder in newest_first[KEPT_UPLOADS - 1 :]:
                shutil.rmtree(folder, ignore_errors=True)

    def _unused(self) -> set[Path]:
        return set(self.root.glob("*/")).difference(*self._used.values())


class UploadReader:
    """It keeps the last results, so that a slider does not wait for decoding."""

    def __init__(self, pipe: VideoPipeline) -> None:
        self.pipe = pipe
        self._opened, self._read = lru_cache(1)(self._open), lru_cache(1)(self._read_now)
        self.preview = lru_cache(1)(_preview_of)

    def given(
        self,
        clip: Path | None,
        mask: Path | None,
        frames: int | None,
        keep: str | None = None,
        region: str | None = None,
    ) -> tuple[Given, list[str]]:
        """With the warnings, and errors, in the page's words and without the server's paths.

        A clip is completed from the frames to `keep`, or else edited.
        """
        files = [file for file in (clip, mask) if file]
        if gone := next((file for file in files if not file.is_file()), None):
            raise DataError(f"{gone.name} is no longer here. Remove it, and upload it again.")
        if region and not BOX.fullmatch(region):
            raise ConfigError(
                "A region is x,y,width,height in pixels. Drag over your clip, or empty the box."
            )

        def plain(text: str) -> str:
            return re.sub("|".join(re.escape(f"{file.parent}/") for file in files), "", text)

        try:
            given, notes = self._read(clip, mask, frames, keep, region or None)
        except DataError as error:
            raise DataError(
                f"{plain(str(error)).rstrip('.')}. Remove the upload, or choose another."
            ) from None
        except OnetakeError as error:
            if not str(error).startswith("--keep"):
                raise ConfigError(plain(str(error))) from None
            cure = "Type the numbers of frames that it has, counting from 0."
            raise ConfigError(f"Cannot keep '{keep}' of {files[0].name}. {cure}") from None
        if (last := max(given.keywords.get("observed", [0]))) >= (given.keywords["frames"] or 1):
            raise ConfigError(
                f"Those frames need a length of {last + 1} or more. Raise it, or keep fewer frames."
            )
        return given, [plain(note) for note in notes]

    def _read_now(
        self, clip: Path | None, mask: Path | None, frames: int | None, keep: str | None, region: str | None
    ) -> tuple[Given, list[str]]:
        recording, notes = self._opened(clip) if clip else (None, [])
        if recording and keep is None and recording.info.frames > MAX_EDITED:
            raise DataError(
                f"A clip to edit may have {MAX_EDITED:,} frames here, and any number in `onetake sample`"
            )
        options = SampleOptions(mask=mask, frames=frames, keep=keep, region=region)
        with noted() as more:
            given = read_given(
                replace(options, strength=1) if clip and keep is None else options, self.pipe, recording
            )
        return given, notes + more

    def _open(self, clip: Path) -> tuple[Recording, list[str]]:
        with noted() as notes:
            recording = Recording.find(clip, SampleOptions(), self.pipe.spec)
        if self.pipe.spec.observe.share < 1:  # or the model makes no clips of its own
            own = self._thumbnails
            first = fit_frames(recording.read([0], THUMBNAIL), THUMBNAIL, own.shape[3])
            variance = own.var(0) + 0.1 * own.var(0).mean() + 1
            distances = np.sqrt(
                ((np.concatenate([first, own]) - own.mean(0)) ** 2 / variance).mean((1, 2, 3))
            )
            if distances[0] > UNLIKE * distances[1:].max():
                notes.append(
                    f"{clip.name} looks unlike the clips that this model makes, so expect a poor result."
                )
        return recording, notes

    @cached_property
    def _thumbnails(self) -> np.ndarray:
        frames = self.pipe(COMPARED_CLIPS, frames=1).frames
        assert frames is not None
        return fit_frames(frames[:, 0], THUMBNAIL, frames.shape[4])


def preview(frames: Iterable[np.ndarray]) -> np.ndarray:
    """Small enough to send at each move of a control."""

    def small(frame: np.ndarray) -> np.ndarray:
        height, width, channels = frame.shape
        scale = min(PREVIEW_SIDE / max(height, width), 1)
        return fit_frames(frame[None], (round(height * scale) or 1, round(width * scale) or 1), channels)

    return np.concatenate([*map(small, frames)])


def _preview_of(recording: Recording, frames: int) -> np.ndarray:
    return preview(islice(stream_frames(recording.source, recording.whole), frames))


@contextmanager
def noted() -> Iterator[list[str]]:
    """The warnings that the block gave, once it has ended."""
    handler, logger, notes = BufferingHandler(1000), logging.getLogger("onetake"), list[str]()
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield notes
    finally:
        logger.removeHandler(handler)
        notes += dict.fromkeys(record.getMessage() for record in handler.buffer)
