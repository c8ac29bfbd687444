"""Which clips train, validate and test."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from onetake.errors import ConfigError

Split = Literal["train", "val", "test"]

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SPLIT = "|".join(SPLIT_NAMES)
_CONTENT = "set|data|dataset|split|images|videos|clips"
_SPLIT_FOLDER = re.compile(rf"(?:(?:{_CONTENT})[-_ ]?)?({_SPLIT})(?:[-_ ]?(?:{_CONTENT}))?")
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z])({_SPLIT})(?:list|set)?(?![a-z])")


def split_of_folder(name: str) -> Split | None:
    """As in train, Testing or val_set. test2 or stress_test could be any experiment."""
    found = _SPLIT_FOLDER.fullmatch(name.lower())
    return SPLIT_NAMES[found[1]] if found else None


def split_in_name(stem: str) -> Split | None:
    """Of a table, as in train_labels or subgroup_testing."""
    found = {SPLIT_NAMES[word] for word in _SPLIT_IN_NAME.findall(stem.lower())}
    return found.pop() if len(found) == 1 else None


def assign_splits(groups: Sequence[str], given: Sequence[Split | None], val_fraction: float) -> list[Split]:
    """A split for each clip, from its group and the split that the table gives it, if any.

    A clip without one follows its group. Groups without one are divided by their hash, and so are
    the training groups when no clip is given to validation.
    """
    if not 0 <= val_fraction < 1:
        raise ConfigError(f"The validation fraction is {val_fraction}. Give at least 0 and less than 1.")
    sides = _sides(groups, given)
    # In a divided group it takes the most held-out side, so that nothing more leaks into training.
    follows = {group: min(found, key=("test", "val", "train").index) for group, found in sides.items()}
    splits = [split or follows.get(group) for group, split in zip(groups, given, strict=True)]
    if "val" not in splits:
        splits = [None if split == "train" else split for split in splits]
    draws = {group: _draw(group) for group, split in zip(groups, splits, strict=True) if split is None}
    held_out = {group for group, draw in draws.items() if draw < val_fraction}
    # The one exception to stability: an empty side borrows the group that came nearest to it.
    if draws and val_fraction > 0 and not held_out and "val" not in splits:
        held_out.add(min(draws, key=draws.__getitem__))
    if draws and len(held_out) == len(draws) and "train" not in splits:
        held_out.remove(max(draws, key=draws.__getitem__))
    return [
        split or ("val" if group in held_out else "train")
        for group, split in zip(groups, splits, strict=True)
    ]


def divided_groups(groups: Sequence[str], given: Sequence[Split | None]) -> list[str]:
    """The groups that the table puts in more than one split."""
    return [group for group, found in _sides(groups, given).items() if len(found) > 1]


def _sides(groups: Sequence[str], given: Sequence[Split | None]) -> dict[str, set[Split]]:
    sides: dict[str, set[Split]] = defaultdict(set)
    for group, split in zip(groups, given, strict=True):
        if split:
            sides[group].add(split)
    return sides


def _draw(group: str) -> float:
    """Uniform in [0, 1), and a function of the group's name alone."""
    digest = hashlib.sha256(group.encode("utf-8", "surrogatepass")).digest()
    return int.from_bytes(digest[:6], "big") / 2**48
