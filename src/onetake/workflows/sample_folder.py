"""The folder that `sample` writes. A file that is there is kept, unless it is an unedited table or card."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.torch import save

from onetake.data.labels.tables import write_table
from onetake.errors import ConfigError
from onetake.media import tile, write_video
from onetake.pipeline import ModelSpec, VideoOutput
from onetake.pipeline.card import CARD
from onetake.system.leftovers import clear_leftovers
from onetake.system.ownership import RUN_MARKER, OwnFiles, holding
from onetake.system.storage import atomic_file, check_destination
from onetake.workflows.sample_journal import Journal, Row

logger = logging.getLogger(__name__)

TABLE, SWEEPS = "labels.csv", "sweeps"
PLAYABLE = ("mp4", "webm", "avi", "mkv", "gif")


class SampleFolder(ExitStack):
    """It is made and locked at the first write, so a request that fails leaves nothing behind."""

    def __init__(
        self, out: Path, fingerprint: str, spec: ModelSpec, suffix: str, total: int, siblings: int
    ) -> None:
        super().__init__()
        check_destination(out)
        self.out, self.fingerprint, self.spec = out, fingerprint, spec
        self.suffix, self.total, self.siblings = suffix, total, siblings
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
            if not self.journal.has(name := self.name(number)):
                with atomic_file(self.out / name) as partial:
                    self._write_clip(partial, made, place, fps)
                    self._check_absent(name)
                    self.journal.add({"path": name, **rows[place]})  # first, or it would seem the user's

    def rows(self) -> list[Row]:
        self._lock()
        return [row for row in self.journal.rows() if self.journal.has(row["path"])]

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
            clear_leftovers(self.out / SWEEPS, is_locked=True)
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
        suffix = self.suffix if self.suffix in PLAYABLE else "mp4"
        return self.out / SWEEPS / f"sweep-{numbers.start // self.siblings:04}.{suffix}"

    def _write_clip(self, path: Path, made: VideoOutput, place: int, fps: float | None) -> None:
        if made.frames is not None:
            write_video(path, made.frames[place], fps)
        elif made.latents is not None:
            path.write_bytes(save({"latents": made.latents[place].contiguous()}))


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
