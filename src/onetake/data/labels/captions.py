"""Captions from text files: one for each clip, or a list of them beside a list of clips."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from onetake.data.labels.rows import Indexes
from onetake.data.labels.sidecars import is_paperwork
from onetake.data.labels.tables import MAX_TABLE_BYTES, decoded, encoding_note
from onetake.data.names import file_of, folder_of, stem_of, without_extension, words_of
from onetake.data.wording import counted, listed

_MAX_BYTES = 2**13
_WORD = re.compile(r"[^\W\d_]{2}")  # a file of numbers, such as boxes or times, is no caption
_FIELD_MARK = re.compile("[:=]")

# Rules that release 0.1.0 lacked. A stored run names the clips whose captions they change.
_WITH_COLON = "its caption is a text with a colon"
_BY_LINE = "its caption is a line of a list"
FIRST_OF_LIST = "its caption is the first of a list"


@dataclass
class Captions:
    texts: dict[str, str] = field(default_factory=dict)  # by clip
    rules: dict[str, str] = field(default_factory=dict)  # by clip
    files: set[str] = field(default_factory=set)  # those that were used
    explanations: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_captions(root: Path, clips: Sequence[str], texts: Sequence[str]) -> Captions:
    """`texts` are the files that hold no labels."""
    found, foreign = Captions(), defaultdict(list)
    files = {name.lower(): name for name in texts if name.lower().endswith(".txt")}
    beside = {}
    for clip in clips:
        found_names = (files.get(f"{stem}.txt".lower()) for stem in (without_extension(clip), file_of(clip)))
        if name := next(filter(None, found_names), None):
            beside[clip] = name
    for clip, name in beside.items():
        lines, encoding = _lines(root / name, _MAX_BYTES)
        if _WORD.search(text := " ".join(" ".join(lines).split())):
            found.texts[clip] = text
            found.files.add(name)
            foreign[encoding].append(name)
            if all(_FIELD_MARK.search(line) for line in lines if line):
                found.rules[clip] = _WITH_COLON
    if found.texts:
        found.explanations.append(
            f"{len(found.texts):,} clips have a caption in the .txt file of their name."
        )
    others = {
        name: _lines(root / name, MAX_TABLE_BYTES) for name in sorted({*files.values()} - {*beside.values()})
    }
    for name in _add_lists(found, clips, {name: lines for name, (lines, _) in others.items()}):
        foreign[others[name][1]].append(name)
    for encoding, names in foreign.items():
        found.notes += encoding_note(listed(list(dict.fromkeys(names))), encoding)
    return found


def _lines(path: Path, most: int) -> tuple[list[str], str]:
    """With the encoding. A file that is too large or cannot be read has none."""
    with suppress(OSError, ValueError):
        if path.stat().st_size <= most:
            text, encoding = decoded(path.read_bytes())
            return [line.strip() for line in re.split("\r\n?|\n", text.rstrip())], encoding
    return [], "utf-8"


def _add_lists(found: Captions, clips: Sequence[str], files: dict[str, list[str]]) -> list[str]:
    """Pair each list of clips with the list of as many sentences in its folder. Returns the latter."""
    prose = [name for name, lines in files.items() if _is_prose(lines) and not is_paperwork(name)]
    by_size, indexes, used = defaultdict(list), Indexes(clips, {}), []
    for name in prose:
        by_size[folder_of(name), len(files[name])].append(name)
    for name, lines in files.items():
        if not (alike := by_size.get((folder_of(name), len(lines)))):
            continue
        matches = [indexes[folder_of(name)].file(line) for line in lines]
        others = [each for each in alike if each != name]
        if 2 * sum(map(bool, matches)) <= len(lines) or not others:
            continue
        # As in train_videos.txt and train_prompts.txt.
        shared = [len(set(words_of(stem_of(name))) & set(words_of(stem_of(each)))) for each in others]
        if shared.count(max(shared)) > 1:
            continue
        used.append(partner := others[shared.index(max(shared))])
        for match, text in zip(matches, files[partner], strict=True):
            is_certain = match and text and len(match.meant()) == 1
            for clip in match.candidates[match.meant()[0]] if match and is_certain else ():
                if clips[clip] not in found.texts:
                    found.texts[clips[clip]], found.rules[clips[clip]] = " ".join(text.split()), _BY_LINE
        found.files |= {name, partner}
        found.explanations.append(
            f"Each line of {partner} is the caption of the clip on that line of {name}."
        )
    return used


def _is_prose(lines: Sequence[str]) -> bool:
    """Of sentences, in a script with spaces or without."""
    sentences = [line for line in lines if _WORD.search(line) and (" " in line or not line.isascii())]
    return 2 * len(sentences) > len(lines)


def unused_note(root: Path, texts: Sequence[str], used: Collection[str]) -> list[str]:
    names = [name for name in texts if name.lower().endswith(".txt") and name not in used]
    names = [name for name in names if not is_paperwork(name) and _is_prose(_lines(root / name, 2**24)[0])]
    cure = (
        "Without --caption, a clip's caption is the .txt file of its name in its folder, of up to 8 kB, or "
        "its line in a list that lies beside a list of as many clips."
    )
    return [f"{counted('text file', 'not used for captions', names)} {cure}"] * bool(names)


def first_of_list(cell: str) -> str | None:
    """A cell may hold several captions, as JSON or Python writes a list."""
    for parse in (json.loads, ast.literal_eval) if cell.startswith("[") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if all(isinstance(item, str) for item in parse(cell)):
                return next(filter(None, map(str.strip, parse(cell))), None)
    return cell
