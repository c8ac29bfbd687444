"""The folder that `sample` writes. A file that is there is kept, unless it is an unedited table or card."""

import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.torch import save

from onetake.data.labels.tables import unused_name, write_table
from onetake.errors import ConfigError
from onetake.media import fit_frames, tile, write_video
from onetake.media.clip import Stream
from onetake.media.writers import subject_of
from onetake.media.writing import LOSSY_FORMATS, VIDEO_FORMATS, as_stored
from onetake.pipeline import ModelSpec, VideoOutput
from onetake.system.hub import CARD
from onetake.system.leftovers import clear_leftovers
from onetake.system.ownership import RUN_MARKER, OwnFiles, holding
from onetake.system.storage import atomic_file, check_destination
from onetake.workflows.sampling.given import Given
from onetake.workflows.sampling.journal import Journal, Row

logger = logging.getLogger(__name__)

TABLE, SWEEPS, MASKS, EDITS = "labels.csv", "sweeps", "masks", "edits"

Content = np.ndarray | Stream | bytes


class SampleFolder(ExitStack):
    """It is made and locked at the first write, so a request that fails leaves nothing behind."""

    def __init__(
        self, out: Path, fingerprint: str, spec: ModelSpec, suffix: str, total: int, siblings: int
    ) -> None:
        super().__init__()
        check_destination(out)
        self.out, self.fingerprint, self.spec, self.pixel_size = out, fingerprint, spec, spec.pixel_size
        self.suffix, self.total, self.siblings = suffix, total, siblings
        # A label that is called as one of the table's own columns gets another name there.
        own, names = ("path", "mask")[: 1 + bool(spec.masks)], spec.labels.names
        self.renamed = {name: unused_name(name, names) for name in names if name.casefold() in own}
        self.own, self.is_locked = OwnFiles(out), False
        self.journal = self._checked_journal()

    def name(self, number: int) -> str:
        return f"{number:04}.{self.suffix}"

    def has(self, numbers: range, is_edit: bool = False) -> bool:
        videos = [self._sweep(numbers), *(self._comparison(n) for n in numbers if is_edit)]
        return all(self.journal.has(self.name(n)) for n in numbers) and all(v.exists() for v in videos if v)

    def write(
        self,
        numbers: range,
        made: VideoOutput,
        rows: Sequence[Row],
        fps: float | None,
        given: Given,
    ) -> None:
        """`rows` hold each clip's other columns."""
        self._lock()
        is_real = bool(made.call and made.call.real != "none")
        lossless = bool(made.call and made.call.request["Region"])
        if is_real:  # a recording's pixel size is not the model's
            self.pixel_size = None
        if lossless and self.suffix in LOSSY_FORMATS:
            logger.warning(
                "%s also changes the pixels outside the region. mp4 and mkv keep them.", self.suffix
            )
        write = partial(write_video, fps=fps, lossless=lossless, pixel_size=self.pixel_size, is_real=is_real)
        if (sweep := self._sweep(numbers)) and made.frames is not None:
            _write_side_by_side(sweep, list(made.frames), fps)
        for place, number in enumerate(numbers):
            if not self.journal.has(self.name(number)):
                self._write_clip(dict(self._contents(number, made, place, given)), rows[place], write)
            if "source" in given.keywords and made.frames is not None:
                edit = made.frames[place]
                before = fit_frames(given.keywords["source"], edit.shape[1:3], edit.shape[3])
                _write_side_by_side(self._comparison(number), [before, edit], fps)

    def rows(self) -> list[Row]:
        self._lock()
        return [row for row in self.journal.rows() if (self.out / row["path"]).exists()]

    def labels_of(self, rows: Sequence[Row]) -> list[Row]:
        return [row | {name: row.get(column) for name, column in self.renamed.items()} for row in rows]

    def finish(self, rows: Sequence[Row], card: str) -> None:
        self._check_table()
        with self.own.writing(TABLE) as path:
            write_table(path, rows)
        if self.own.may_replace(CARD):
            with self.own.writing(CARD) as path:
                path.write_text(card, encoding="utf-8")
        else:
            logger.warning(
                "%s is yours, so it is kept. Move it, and run this again for a card.", self.out / CARD
            )

    def _lock(self) -> None:
        if not self.is_locked:
            self.enter_context(holding(self.out / ".onetake-lock", "writing clips to"))
            for inner in (SWEEPS, MASKS, EDITS):
                clear_leftovers(self.out / inner, is_locked=True)
            self.journal = self._checked_journal()  # another command may have come and gone
            self.journal.begin()
            self.is_locked = True

    def _checked_journal(self) -> Journal:
        journal = Journal(self.out, self.fingerprint)
        for path in self.out.glob(f"*.{self.suffix}"):
            is_asked = path.stem.isdecimal() and int(path.stem) < self.total
            if is_asked and path.name == self.name(int(path.stem)) and path.name not in journal.done:
                self._check_absent(path.name)
        self._check_table()
        return journal

    def _check_absent(self, name: str) -> None:
        if os.path.lexists(self.out / name):
            raise ConfigError(
                f"{self.out / name} is not on record as one of these samples, and is never replaced. "
                "Move it away, or give another --out."
            )

    def _check_table(self) -> None:
        if not self.own.may_replace(TABLE):
            raise ConfigError(
                f"{self.out / TABLE} was edited, and is never replaced. Rename it, or give another --out."
            )

    def _sweep(self, numbers: range) -> Path | None:
        if self.siblings == 1 or self.suffix == "safetensors":
            return None
        suffix = self.suffix if self.suffix in VIDEO_FORMATS else "mp4"
        return self.out / SWEEPS / f"sweep-{numbers.start // self.siblings:04}.{suffix}"

    def _comparison(self, number: int) -> Path:
        return self.out / EDITS / f"edit-{number:04}.mp4"

    def _write_clip(self, contents: dict[str, Content], row: Row, write: Callable[..., None]) -> None:
        name, *masks = contents
        is_known, subject = name in self.journal.done, uuid.uuid4().int
        if self.suffix == "dcm" and is_known:  # a file that is made again joins the study of its partner
            partners = [self.out / file for file in contents if (self.out / file).exists()]
            subject = next(filter(None, map(subject_of, partners)), subject)
        with ExitStack() as files:
            for file, content in contents.items():
                if not is_known:
                    self._check_absent(file)
                elif (self.out / file).exists():
                    continue
                path = files.enter_context(atomic_file(self.out / file))
                if isinstance(content, bytes):
                    path.write_bytes(content)
                else:
                    write(path, content, subject=subject)
            # Before the files get their names, or a kill would leave them looking like the user's.
            row = {self.renamed.get(column, column): cell for column, cell in row.items()}
            self.journal.add({"path": name, **row} | ({"mask": masks[0]} if masks else {}))

    def _contents(
        self, number: int, made: VideoOutput, place: int, given: Given
    ) -> Iterator[tuple[str, Content]]:
        if made.frames is not None:
            clip = made.frames[place]
            yield self.name(number), given.at_own_size(clip) if given.region else clip
        elif made.latents is not None:
            yield self.name(number), save({"latents": made.latents[place].contiguous()})
        # A lossy codec would blend classes, and mkv's is lossless.
        suffix = "mkv" if self.suffix in (*VIDEO_FORMATS, "safetensors") else self.suffix
        name = f"{MASKS}/{number:04}.{suffix}"
        drawn = None if made.masks is None else made.masks[place]
        if given.region:
            if masks := given.masks_at_own_size(drawn, self.spec):
                yield name, masks
        elif drawn is not None:
            is_padded = not (made.call and made.call.request["Region"])
            yield name, as_stored(drawn[..., None], self.suffix) if is_padded else drawn[..., None]


def _write_side_by_side(path: Path, clips: Sequence[np.ndarray], fps: float | None) -> None:
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        (path.parent / RUN_MARKER).touch()  # so that it is not taken for a clip when the output is DATA
        write_video(path, tile(clips, len(clips)), fps)
