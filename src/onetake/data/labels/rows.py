"""Match a table's rows to clips. A row names a file, a folder or a patient."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from onetake.data.labels.cells import group_key
from onetake.data.labels.tables import LabelTable, Row
from onetake.data.names import (
    PATIENT_IN_NAME,
    file_of,
    is_called_mask,
    path_parts,
    stem_of,
    without_extension,
)
from onetake.data.wording import counted
from onetake.errors import DataError

_WORD_END = re.compile(r"(?<=[^-_. ])[-_. ]")


class RowMatch(NamedTuple):
    kind: Literal["file", "folder", "patient"]
    length: int  # how many parts of the path match
    loose_ends: int  # how many of the two paths go on beyond those
    candidates: dict[str, list[int]]  # each name that may be meant, and its clips

    @property
    def clips(self) -> set[int]:
        return {clip for clips in self.candidates.values() for clip in clips}

    def meant(self, *, masks: bool = False) -> list[str]:
        """A bare name that fits images/a.png and masks/a.png means the first, but in a column of masks."""
        if len(self.candidates) == 1:
            return list(self.candidates)
        return [name for name in self.candidates if is_called_mask(name) == masks] or list(self.candidates)


class _Endings:
    """From the end of a path to the names that it may stand for, and their clips."""

    def __init__(self, kind: Literal["file", "folder"]) -> None:
        self._kind = kind
        self._whole: dict[tuple[str, ...], dict[str, list[int]]] = {}
        self._tails: dict[tuple[str, ...], dict[str, list[int]]] = {}

    def add(self, parts: tuple[str, ...], meant: str, clip: int) -> None:
        for start in range(len(parts)):
            found = self._tails if start else self._whole
            found.setdefault(parts[start:], {}).setdefault(meant, []).append(clip)

    def longest(self, parts: tuple[str, ...]) -> RowMatch | None:
        for start in range(len(parts)):
            for clip_goes_on, found in enumerate((self._whole, self._tails)):
                if parts[start:] in found:
                    return RowMatch(
                        self._kind, len(parts) - start, bool(start) + clip_goes_on, found[parts[start:]]
                    )
        return None


class ClipIndex:
    """Finds the clips below a folder by the end of their path, with or without extension, in any case.

    `clips` gives each clip's name by its number, and `patients` the patient in its header by its name.
    """

    def __init__(self, clips: Mapping[int, str], folder: str, patients: Mapping[str, str]) -> None:
        self.clips, self._patients = clips, patients
        self._files, self._folders, self._padded = _Endings("file"), _Endings("folder"), _Endings("folder")
        top = folder.count("/") + 1 if folder else 0
        for clip, name in clips.items():
            *folders, last = path_parts(name.lower())[top:] or ("",)
            file = file_of(name)
            for end, meant in {last: name, file_of(last): file, without_extension(last): file}.items():
                self._files.add((*folders, end), meant, clip)
            parts, own = (*folders, file_of(last)), file.removeprefix("./").split("/")
            may_be_folder = without_extension(last) == file_of(last)  # of frames
            for depth in range(1, len(parts) + may_be_folder):
                meant = "/".join(own[: top + depth])
                self._folders.add(parts[:depth], meant, clip)
                if parts[depth - 1].startswith("0"):
                    self._padded.add((group_key(parts[depth - 1]),), meant, clip)

    def file(self, text: str) -> RowMatch | None:
        return self._files.longest(path_parts(text.lower()))

    def file_or_folder(self, text: str) -> RowMatch | None:
        parts = path_parts(text.lower())
        file, folder = self._files.longest(parts), self._folders.longest(parts)
        if folder is None or folder.loose_ends == 2:
            # A spreadsheet turns the patient 007 into 7.
            return file or (self._padded.longest(parts) if len(parts) == 1 else None)
        if file is None:
            return folder
        # "1" means the folder 1 rather than the file 2/1.mp4.
        ranks = [(match.length, -match.loose_ends) for match in (folder, file)]
        is_wider = ranks[0] >= ranks[1] and not folder.clips <= file.clips
        return folder if is_wider or (ranks[0] > ranks[1] and len(file.candidates) > 1) else file

    def patient(self, text: str) -> RowMatch | None:
        """The clips whose names start with this word, hold this patient's number, or whose headers do."""
        for found in self._by_patient:
            if clips := found.get(group_key(text)):
                return RowMatch("patient", 0, 0, {self.clips[clips[0]]: clips})
        return None

    @cached_property
    def _by_patient(self) -> list[dict[str, list[int]]]:
        in_headers, starts, numbers = defaultdict(list), defaultdict(list), defaultdict(list)
        for clip, name in self.clips.items():
            if patient := self._patients.get(name):
                in_headers[group_key(patient)].append(clip)
            stem = stem_of(name)
            for end in _WORD_END.finditer(stem):
                starts[group_key(stem[: end.start()])].append(clip)
            if named := PATIENT_IN_NAME.search(name):
                for key in {group_key(named[0]), group_key(named[2])}:
                    numbers[key].append(clip)
        return [in_headers, starts, numbers]

    def matches(self, cells: set[str], *, files_only: bool = False) -> dict[str, RowMatch]:
        """The cells of one column. They name patients only if none of them names a file or a folder."""
        for find in [self.file] if files_only else [self.file_or_folder, self.patient]:
            if found := {text: match for text in cells if (match := find(text))}:
                return found
        return {}


@dataclass
class Matching:
    rows: dict[int, list[Row]] = field(default_factory=dict)  # by clip, those that fit it best
    groups: dict[int, str] = field(default_factory=dict)  # the folder or patient that a clip's row names
    notes: list[str] = field(default_factory=list)


def match_rows(
    table: LabelTable,
    column: int,
    index: ClipIndex,
    skipped: ClipIndex | None,
    *,
    files_only: bool,
    strict: bool,
) -> Matching:
    """Unless `strict`, a row that could mean several files is passed over. So is one of a `skipped` file."""
    matches = index.matches({row.cells[column] for row in table.rows}, files_only=files_only)
    # Paths that part ways (old/a.mp4, new/a.mp4) mean a renamed folder, unless other rows' folders fit.
    folders_fit = any(match.length > 1 and match.loose_ends < 2 for match in matches.values())
    found, spread = Matching(), []
    best: dict[int, tuple[bool, int, int]] = {}
    for row in table.rows:
        match = matches.get(text := row.cells[column])
        if match is None or (match.loose_ends == 2 and folders_fit):
            continue
        if match.kind == "file":
            clips, group = _only_candidate(table, row, text, match, strict), None
            rank = (True, match.length, -match.loose_ends)
        else:
            clips, group = sorted(match.clips), next(iter(match.candidates))
            rank = (False, group.count("/") if match.kind == "folder" else len(text), 0)
            spread += [text] * (len(match.candidates) > 1)
        for clip in clips:
            if clip not in best or rank > best[clip]:
                best[clip], found.rows[clip] = rank, []
            if rank == best[clip]:
                found.rows[clip].append(row)
            if group:
                found.groups.setdefault(clip, group)

    used = {row.number for rows in found.rows.values() for row in rows}
    spare = [row for row in table.rows if row.number not in used]
    left_out = skipped.matches({row.cells[column] for row in spare}) if skipped else {}
    if spare := [row for row in spare if row.cells[column] not in left_out]:
        listed = [f"{row.cells[column] or 'no name'} (row {row.number})" for row in spare]
        found.notes.append(counted("row", f"of {table.path.name} without a file", listed))
    if moved := [index.clips[clip] for clip, rank in sorted(best.items()) if rank[2] == -2]:
        found.notes.append(counted("file", "matched to a row that names another folder", moved))
    if spread:
        state = f"of {table.path.name} for all folders of one name (write more of the path to mean one)"
        found.notes.append(counted("row", state, spread))
    return found


def _only_candidate(table: LabelTable, row: Row, text: str, match: RowMatch, strict: bool) -> list[int]:
    candidates = {name: match.candidates[name] for name in match.meant()}
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    parts = path_parts(text)
    literal = [
        name
        for name in candidates
        if all(a == b for a, b in zip(reversed(path_parts(name)), reversed(parts), strict=False))
    ]
    if len(literal) == 1:
        return candidates[literal[0]]
    if not strict:
        return []
    listed = counted("clip", f"could be meant by '{text}'", list(candidates))
    raise DataError(f"{table.path}, row {row.number}: {listed} Write its folder and extension.")


class Indexes:
    """An index of the clips below each folder that holds a table, made when it is first asked for."""

    def __init__(
        self, names: Sequence[str], patients: Mapping[str, str], skipped: Sequence[str] = ()
    ) -> None:
        self.names, self._patients = names, patients
        self.skipped = ClipIndex(dict(enumerate(skipped)), "", {})
        self._made: dict[str, ClipIndex] = {}
        self.below: dict[str, dict[int, str]] = {}
        for clip, name in enumerate(names):
            parts = name.split("/")
            for depth in range(len(parts)):
                self.below.setdefault("/".join(parts[:depth]), {})[clip] = name

    def __getitem__(self, folder: str) -> ClipIndex:
        """A table in a folder without clips, such as annotations/, describes the clips around that folder."""
        while folder and folder not in self.below:
            folder = folder.rpartition("/")[0]
        if folder not in self._made:
            self._made[folder] = ClipIndex(self.below.get(folder, {}), folder, self._patients)
        return self._made[folder]
