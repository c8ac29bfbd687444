"""Small files of `key: value` lines beside the clips, each read as a table of one row."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from onetake.data.labels.cells import holds_numbers
from onetake.data.labels.rows import Indexes
from onetake.data.labels.tables import LabelTable, Row, decoded, header_key, plain_text
from onetake.data.names import file_of, folder_of, stem_of, without_extension, words_of

_SUFFIXES = (".cfg", ".ini", ".txt", ".yaml", ".yml", ".json")
_MAX_BYTES = 2**16
_LINE = re.compile(r"(\w[^:=]{0,39}?)\s*[:=](?!//)\s*(.*?)(?:\s+#\s.*)?")  # without a closing comment
_KEY = re.compile(r"[^\s,(]+(?: [^\s,(]+){0,2}(?: ?\([^)]*\))?")  # up to three words, and a unit
_FEW_WORDS = 3
_PAPERWORK = {"readme", "license", "licence", "citation", "requirements"}
_HEADER_COPY = "ConversionSoftware"  # marks the JSON into which converters copy a DICOM header


class Sidecar(NamedTuple):
    name: str  # relative to DATA
    table: LabelTable


def is_paperwork(name: str) -> bool:
    return bool(_PAPERWORK & set(words_of(stem_of(name))))


def read_sidecars(
    root: Path, texts: Sequence[str], clips: Sequence[str], known: Sequence[str]
) -> list[Sidecar]:
    """`known` are the columns that were asked for."""
    found = []
    for name in texts:
        if name.lower().endswith(_SUFFIXES) and not is_paperwork(name) and (pairs := _pairs(root / name)):
            row = Row(0, [plain_text(value.strip()) for value in pairs.values()])
            found.append(Sidecar(name, LabelTable(root / name, list(pairs), None, [row])))
    own = {f"{stem}.txt".lower() for clip in clips for stem in (without_extension(clip), file_of(clip))}
    tables = [table for name, table in found if name.lower() in own]
    labels = _label_keys(tables, sum(name.lower() in own for name in texts)) | set(map(header_key, known))
    return [
        sidecar
        for sidecar in found
        if sidecar.name.lower() not in own or labels.intersection(map(header_key, sidecar.table.columns))
    ]


def _label_keys(tables: Sequence[LabelTable], files: int) -> set[str]:
    """A caption may have a colon too. A label has a short name, and a number or a few words in most files."""
    values = defaultdict(list)
    for table in tables:
        row = table.rows[0].cells
        is_prose = 2 * sum(len(cell.split()) > _FEW_WORDS for cell in row) > len(row)
        for key, cell in zip(table.columns, row, strict=True):
            if all(map(_KEY.fullmatch, table.columns)):
                values[header_key(key)].append(None if is_prose else cell)
    return {
        key
        for key, cells in values.items()
        if 2 * len(short := [cell for cell in cells if cell is not None]) > len(cells)
        and (2 * len(cells) >= files or holds_numbers(short))
    }


def _pairs(path: Path) -> dict[str, str]:
    """Empty unless the file is of this form, by its suffix or by all of its lines."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            return {}
        text = decoded(path.read_bytes())[0]
        if path.suffix.lower() == ".json":
            record = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
            if not isinstance(record, dict) or _HEADER_COPY in record:
                return {}
            plain = {key: str(value) for key, value in record.items() if isinstance(value, str | bool)}
            lists = (key for key, value in record.items() if isinstance(value, list))
            return plain | {key: json.dumps(record[key]) for key in lists if "caption" in key.lower()}
    except (OSError, ValueError, RecursionError):
        return {}
    lines = [line.rstrip() for line in text.splitlines()]  # an indented line is nested, and does not fit
    pairs = [_LINE.fullmatch(line) for line in lines if line and not line.startswith(("#", ";", "[", "---"))]
    if all(pairs) or path.suffix.lower() in (".cfg", ".ini"):
        return {pair[1]: pair[2].strip("\"'") for pair in pairs if pair}
    return {}


def match_sidecars(sidecars: Sequence[Sidecar], indexes: Indexes) -> Iterator[tuple[Sidecar, list[int], int]]:
    """Each file, its clips, and how closely it fits them.

    It describes the clip of its name. Else it describes the clips below its folder that have the words that
    single it out, as 2CH does in Info_2CH.cfg.
    """
    by_stem, by_folder = defaultdict(list), defaultdict(list)
    for clip, name in enumerate(indexes.names):
        for key in {without_extension(name).lower(), file_of(name).lower()}:
            by_stem[key].append(clip)
    for sidecar in sidecars:
        by_folder[folder_of(sidecar.name)].append(sidecar)

    @cache
    def by_word(folder: str) -> dict[str, set[int]]:
        found = defaultdict(set)
        for clip, name in indexes.below[folder].items():
            for word in words_of(without_extension(name)[len(folder) :]):
                found[word].add(clip)
        return found

    for folder, siblings in by_folder.items():
        words = {sidecar.name: set(words_of(stem_of(sidecar.name))) for sidecar in siblings}
        shared = set.intersection(*words.values()) if len(siblings) > 1 else set()
        depth = 100 * len(folder.split("/") if folder else ())
        for sidecar in siblings:
            if own := by_stem.get(without_extension(sidecar.name).lower()):
                yield sidecar, own, depth + 99
            elif sidecar.name.lower().endswith(".json"):  # under another name, JSON is some program's
                continue
            elif folder in indexes.below:
                found = by_word(folder)
                telling = {word for word in words[sidecar.name] if word in found or re.search("[0-9]", word)}
                telling |= words[sidecar.name] - shared if shared else set()
                telling -= set(words_of(folder))  # patient01/patient01.cfg is about the whole folder
                fitting = sorted((found.get(word, set()) for word in telling), key=len)
                clips = fitting[0].intersection(*fitting[1:]) if fitting else indexes.below[folder]
                yield sidecar, sorted(clips), depth + len(telling)
            elif folder:  # among the frames of a clip
                yield sidecar, by_stem.get(folder.lower(), []), depth
