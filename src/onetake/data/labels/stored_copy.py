"""What a run keeps of its label tables, so that it outlives them."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from onetake.data.labels import Label
from onetake.data.labels.finding import Link, Tables
from onetake.data.labels.splits import Split
from onetake.data.labels.tables import LabelTable, Row

COPY = "the run's own copy"


class CopiedRow(BaseModel):
    split: Split
    group: str
    labels: dict[str, Label] = {}  # only the conditions
    caption: str | None = None
    fps: float | None = None
    mask: str | None = None


class LabelCopy(BaseModel):
    tables: list[str] = []  # relative to DATA, or else the file's name
    rows: dict[str, CopiedRow] = {}  # by clip

    def lost(self, root: Path, given: Sequence[Path]) -> list[str]:
        """The run's tables that are gone. A missing table of another name is a slip, and not among them."""
        if not given:
            return [name for name in self.tables if not (root / name).exists()]
        missing = [path.name for path in given if not path.exists()]
        return missing if set(missing) <= {Path(name).name for name in self.tables} else []

    def as_tables(self) -> Tables:
        """The columns that decide how the folder is read. Labels never pass through text again."""
        cells = ([name, row.split, str(row.fps or ""), row.mask or ""] for name, row in self.rows.items())
        rows = [Row(number, each) for number, each in enumerate(cells, start=1)]
        return Tables([Link(LabelTable(Path(COPY), ["path", "split", "fps", "mask"], 0, rows), COPY)])
