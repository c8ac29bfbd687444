"""The folder that `sample` writes. A file that is there is kept, unless it is an unedited table or card."""

import logging
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.torch import save

from onetake.data.labels.tables import unused_name, write_table
from onetake.errors import ConfigError
from onetake.media import tile, write_video
from onetake.media.writers import subject_of
from onetake.media.writing import VIDEO_FORMATS, as_stored
from onetake.pipeline import ModelSpec, VideoOutput
from onetake.system.hub import CARD
from onetake.system.leftovers import clear_leftovers
from onetake.system.ownership import RUN_MARKER, OwnFiles, holding
from onetake.system.storage import atomic_file, check_destination
from onetake.workflows.sample_edits import EDITS
from onetake.workflows.sample_journal import Journal, Row

logger = logging.getLogger(__name__)

TABLE, SWEEPS, MASKS = "labels.csv", "sweeps", "masks"


class SampleFolder(ExitStack):
    """It is made and locked at the first write, so a request that fails leaves nothing behind."""

    def __init__(
        self,
        out: Path,
        fingerprint: str,
        spec: ModelSpec,
        suffix: str,
        total: int,
        siblings: int,
        is_real: bool = False,
    ) -> None:
        """`is_real` if the clips are made from a recording, whose pixel size is not the model's."""
        super().__init__()
        check_destination(out)
        self.out, self.fingerprint, self.is_real = out, fingerprint, is_real
        self.pixel_size = None if is_real else spec.pixel_size
        self.suffix, self.total, self.siblings = suffix, total, siblings
        # A label that is called as one of the table's own columns gets another name there.
        own, names = ("path", "mask")[: 1 + bool(spec.masks)], spec.labels.names
        self.renamed = {name: unused_name(name, names) for name in names if name.casefold() in own}
        self.own, self.is_locked = OwnFiles(out), False
        self.journal = self._checked_journal()

    def name(self, number: int) -> str:
        return f"{number:04}.{self.suffix}"

    def has(self, numbers: range) -> bool:
        sweep = self._sweep(numbers)
        return all(self.journal.has(self.name(n)) for n in numbers) and (sweep is None or sweep.exists())

    def write(self, numbers: range, made: VideoOutput, rows: Sequence[Row], fps: float | None) -> None:
        """`rows` hold each clip's other columns."""
        self._lock()
        if (sweep := self._sweep(numbers)) and made.frames is not None and not sweep.exists():
            _write_sweep(sweep, made.frames, made.fps)
        for place, number in enumerate(numbers):
            if not self.journal.has(self.name(number)):
                self._write_clip(number, made, place, rows[place], fps)

    def rows(self) -> list[Row]:
        self._lock()
        return [row for row in self.journal.rows() if (self.out / row["path"]).exists()]

    def labels_of(self, rows: Sequence[Row]) -> list[Row]:
        return [row | {name: row.get(column) for name, column in self.renamed.items()} for row in rows]

    def finish(self, rows: Sequence[Row], card: str) -> None:
        self._check_table(self.journal)
        with self.own.writing(TABLE) as partial:
            write_table(partial, rows)
        if self.own.may_replace(CARD):
            with self.own.writing(CARD) as partial:
                partial.write_text(card, encoding="utf-8")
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
        self._check_table(journal)
        return journal

    def _check_absent(self, name: str) -> None:
        if os.path.lexists(self.out / name):
            raise ConfigError(
                f"{self.out / name} is not on record as one of these samples, and is never replaced. "
                "Move it away, or give another --out."
            )

    def _check_table(self, journal: Journal) -> None:
        is_of_first_release = not (self.out / OwnFiles.LIST).exists()
        if is_of_first_release and _is_table_of(self.out / TABLE, journal.rows()):
            self.own.adopt(TABLE, self.out / TABLE)
        if not self.own.may_replace(TABLE):
            raise ConfigError(
                f"{self.out / TABLE} was edited, and is never replaced. Rename it, or give another --out."
            )

    def _sweep(self, numbers: range) -> Path | None:
        if self.siblings == 1 or self.suffix == "safetensors":
            return None
        suffix = self.suffix if self.suffix in VIDEO_FORMATS else "mp4"
        return self.out / SWEEPS / f"sweep-{numbers.start // self.siblings:04}.{suffix}"

    def _write_clip(self, number: int, made: VideoOutput, place: int, row: Row, fps: float | None) -> None:
        contents = dict(self._contents(number, made, place))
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
                partial = files.enter_context(atomic_file(self.out / file))
                if isinstance(content, bytes):
                    partial.write_bytes(content)
                else:
                    write_video(
                        partial,
                        content,
                        fps,
                        pixel_size=self.pixel_size,
                        subject=subject,
                        is_real=self.is_real,
                    )
            # Before the files get their names, or a kill would leave them looking like the user's.
            row = {self.renamed.get(column, column): cell for column, cell in row.items()}
            self.journal.add({"path": name, **row} | ({"mask": masks[0]} if masks else {}))

    def _contents(
        self, number: int, made: VideoOutput, place: int
    ) -> Iterator[tuple[str, np.ndarray | bytes]]:
        if made.frames is not None:
            yield self.name(number), made.frames[place]
        elif made.latents is not None:
            yield self.name(number), save({"latents": made.latents[place].contiguous()})
        if made.masks is not None:
            # A lossy codec would blend classes, and mkv's is lossless.
            suffix = "mkv" if self.suffix in (*VIDEO_FORMATS, "safetensors") else self.suffix
            yield f"{MASKS}/{number:04}.{suffix}", as_stored(made.masks[place, ..., None], self.suffix)


def _is_table_of(path: Path, rows: Sequence[Row]) -> bool:
    """The first release noted no digests. Its table is the journal as it was when a command last ended."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    with TemporaryDirectory() as folder:
        write_table(whole := Path(folder, TABLE), rows)
        mark = b"\xef\xbb\xbf"  # a later row with an accent adds it
        expected = whole.read_bytes().removeprefix(mark)
        return content.endswith(b"\n") and expected.startswith(content.removeprefix(mark))


def _write_sweep(path: Path, clips: np.ndarray, fps: float | None) -> None:
    path.parent.mkdir(exist_ok=True)
    (path.parent / RUN_MARKER).touch()  # so that it is not taken for a clip when the output is used as DATA
    write_video(path, tile(list(clips), len(clips)), fps)
