"""The study's key, and the answers that its page saves."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from onetake.errors import ConfigError, DataError
from onetake.evaluation.report.table import one_line
from onetake.system.storage import check_version

PAGE_FILE, KEY_FILE = "study.html", "key.json"
STUDY_FORMAT_VERSION = 1
LARGEST_FILE = 2**24  # bytes; far more than any key or answers, and less than a video given by mistake

Answer = Literal["real", "generated"]


class Origin(BaseModel):
    truth: Answer
    source: str | int  # a real clip's name, or a generated one's index under the seed
    patient: str | None = None


class _Stored(BaseModel):
    format_version: int = STUDY_FORMAT_VERSION


class Key(_Stored):
    # Drawn, and no digest of the order, which a reader could then search for.
    study: str = Field(default_factory=lambda: secrets.token_hex(8))
    model_digest: str
    seed: int
    notes: list[str]  # what limits the study
    clips: list[Origin] = Field(min_length=2)  # in the page's order


class Answers(_Stored):
    study: str
    reader: str = Field(min_length=1)
    answers: list[Answer | None]  # in the page's order


Stored = TypeVar("Stored", bound=_Stored)


def read_key(folder: Path) -> Key:
    if not (folder / KEY_FILE).is_file():
        raise ConfigError(
            f"{folder} holds no {KEY_FILE}. Give the folder that `onetake study RUN --out` wrote."
        )
    key = _read(folder / KEY_FILE, Key, "a study's key")
    if len({clip.truth for clip in key.clips}) < 2:
        raise DataError(f"{folder / KEY_FILE} is damaged: it lists only {key.clips[0].truth} clips.")
    return key


def read_answers(files: Sequence[Path], key: Key) -> list[Answers]:
    """Each must be complete, of this very study, and by a reader of its own."""
    if not files:
        raise ConfigError("--answers needs the files that readers saved from the page.")
    found: dict[str, tuple[Path, Answers]] = {}
    for file in files:
        each = _read(file, Answers, "a file of answers saved by a study's page")
        if each.study != key.study:
            raise DataError(
                f"{file} answers another study. Score it with the folder that its page came from."
            )
        if len(each.answers) != len(key.clips) or None in each.answers:
            given = sum(answer is not None for answer in each.answers)
            raise DataError(
                f"{file} holds {given} answers, and the study has {len(key.clips)} clips. "
                "Ask its reader to finish the page and save it again."
            )
        if (name := each.reader.strip().casefold()) in found:
            raise DataError(
                f"{found[name][0]} and {file} are both by '{one_line(each.reader)}'. Give one file for each "
                "reader. If they are two people, change `reader` in one."
            )
        found[name] = file, each
    return [each for _, each in found.values()]


def _read(path: Path, kind: type[Stored], what: str) -> Stored:
    if not path.is_file():
        raise DataError(f"There is no file {path}. Give {what}.")
    if path.stat().st_size > LARGEST_FILE:
        raise DataError(f"{path} is far too large to be {what}.")
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")  # Notepad's byte-order mark
    try:
        check_version(_Stored.model_validate_json(content).format_version, STUDY_FORMAT_VERSION, str(path))
        return kind.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise DataError(f"{path} is damaged, or is not {what} ({cause}).") from None
