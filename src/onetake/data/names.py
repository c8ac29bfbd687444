"""The parts of a clip's name, which is its posix path relative to DATA, and `#2` for one of several."""

import re

from onetake.data.labels.tables import header_key, plain_text

_SLICE = re.compile(r"#[0-9]+$")
_EXTENSION = re.compile(r"(?<=[^/])\.(?:nii\.gz|(?![0-9]+$)[a-z0-9]{1,5})$", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")  # starts a word in SegmentationClass

_MASK_NOUNS = ("mask", "seg", "segmentation", "label", "annotation", "contour")
_MASK_WORDS = {*_MASK_NOUNS, *(f"{noun}s" for noun in _MASK_NOUNS)}
_MASK_WORDS |= {"gt", "groundtruth", "truth", "roi", "labelmap", "labelstr", "labelsts"}
_PERSON = "patient|subject|participant|case|subj|pat|sub|pid|pt"
PATIENT_IN_NAME = re.compile(rf"(?<![a-z0-9])((?:{_PERSON}|p)[-_ ]?)([0-9]+)", re.IGNORECASE)
_PATIENT_COLUMN = re.compile(rf"(?:{_PERSON})(?:id|no|nr|num|number|name|code)?|mrn")


def file_of(name: str) -> str:
    return _SLICE.sub("", name)


def without_extension(name: str) -> str:
    return _EXTENSION.sub("", file_of(name))


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def stem_of(name: str) -> str:
    return without_extension(name).rpartition("/")[2]


def words_of(text: str) -> list[str]:
    return _WORD.findall(plain_text(text).lower())


def is_called_mask(name: str) -> bool:
    """Of a path or of a column."""
    text = without_extension(name)
    return not _MASK_WORDS.isdisjoint(words_of(f"{text} {_CAPITAL.sub(' ', text)}"))


def path_parts(name: str) -> tuple[str, ...]:
    """Of a path as anyone may have typed it."""
    parts = (part.strip() for part in plain_text(name).replace("\\", "/").split("/"))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def is_patient_column(name: str) -> bool:
    return bool(_PATIENT_COLUMN.fullmatch(header_key(name)))
