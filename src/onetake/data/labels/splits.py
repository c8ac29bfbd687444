"""Which clips train, validate and test."""

import hashlib
import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from onetake.data.labels import Label, Labels
from onetake.errors import ConfigError

Split = Literal["train", "val", "test"]

USUAL_FRACTION, LARGEST_FRACTION = 0.1, 0.2
FEWEST_HELD_OUT = 20  # with fewer, chance would choose the weights, and no 95th percentile exists
MOST_LEVELS, BINS = 16, 4  # a number with more values is stratified by its quantiles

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


def assign_splits(
    groups: Sequence[str],
    given: Sequence[Split | None],
    val_fraction: float | None,
    earlier: Sequence[Split | None] | None = None,
    labels: Sequence[Labels] = (),
) -> list[Split]:
    """A split for each clip: the `given` one, else its `earlier` one, else its group's, else a drawn one.

    If no clip is given to validation, those given to training may be drawn. The draw is stratified by
    `labels`. Without `earlier` it goes by each group's hash alone, as in the runs of earlier releases.
    """
    if val_fraction is not None and not 0 <= val_fraction < 1:
        raise ConfigError(f"The validation fraction is {val_fraction}. Give at least 0 and less than 1.")
    splits = _with_groups(groups, given)
    if "val" not in splits:
        splits = [None if split == "train" else split for split in splits]
    if earlier is not None:
        sides = zip(splits, earlier, given, strict=True)
        splits = _with_groups(
            groups, [now or (asked if then == "test" and asked else then) for now, then, asked in sides]
        )
    free = sorted({group for group, split in zip(groups, splits, strict=True) if split is None}, key=_draw)
    if earlier is None:
        held_out = {g for g in free if _draw(g) < (USUAL_FRACTION if val_fraction is None else val_fraction)}
    else:
        held_out = _stratified(groups, splits, free, labels, val_fraction)
    # An empty side borrows the group that came nearest to it.
    if free and val_fraction != 0 and not held_out and "val" not in splits:
        held_out.add(free[0])
    if free and len(held_out) == len(free) and "train" not in splits:
        held_out.remove(free[-1])
    return [
        split or ("val" if group in held_out else "train")
        for group, split in zip(groups, splits, strict=True)
    ]


def _with_groups(groups: Sequence[str], splits: Sequence[Split | None]) -> list[Split | None]:
    """In a divided group a clip takes the most held-out side, so that nothing more leaks into training."""
    sides = _sides(groups, splits)
    follows = {group: min(found, key=("test", "val", "train").index) for group, found in sides.items()}
    return [split or follows.get(group) for group, split in zip(groups, splits, strict=True)]


def _stratified(
    groups: Sequence[str],
    splits: Sequence[Split | None],
    free: Sequence[str],
    labels: Sequence[Labels],
    fraction: float | None,
) -> set[str]:
    """Take each free group that brings the strata nearer to their share, and then fill up to the total.

    scikit-learn's StratifiedGroupKFold takes one column, and may leave a class nothing to train on.
    """
    counts: dict[Split | None, Counter[object]] = defaultdict(Counter)
    of_group: dict[str, Counter[object]] = defaultdict(Counter)
    for group, split, cells in zip(groups, splits, _cells(labels, len(groups)), strict=True):
        counts[split].update(cells)
        of_group[group].update(cells if split is None else ())
    held, total = counts["val"], counts["val"] + counts["train"] + counts[None]
    if fraction is None:
        fraction = min(max(USUAL_FRACTION, FEWEST_HELD_OUT / max(total["all"], 1)), LARGEST_FRACTION)

    def gain(cells: Mapping[object, int]) -> float:
        """By how much the chi-squared distance from the wanted counts would fall."""
        return sum(n * (2 * (fraction * total[c] - held[c]) - n) / total[c] for c, n in cells.items())

    chosen: set[str] = set()
    spare = [g for g in free if all(held[c] + n < total[c] for c, n in of_group[g].items())]
    for fills_up in (False, True):
        for group in spare:
            own = of_group[group]
            judged = {cell: n for cell, n in own.items() if (cell == "all") == fills_up}
            leaves_some = all(held[cell] + n < total[cell] for cell, n in own.items())
            if group not in chosen and leaves_some and gain(judged) > 0:
                chosen.add(group)
                held.update(own)
    if fraction and spare and not held["all"]:
        return {min(spare, key=lambda group: of_group[group]["all"])}
    return chosen


def with_fold(
    fold: str, groups: Sequence[str], earlier: Sequence[Split | None] | None, labels: Sequence[Labels]
) -> list[Split | None]:
    """`earlier`, in which the free groups of the fold `K/N` are put to the test.

    The largest groups are dealt first, each to the fold that has the least of its strata so far.
    """
    number, count = map(int, fold.split("/"))
    of_group: dict[str, Counter[object]] = defaultdict(Counter)
    total: Counter[object] = Counter()
    for group, cells in zip(groups, _cells(labels, len(groups)), strict=True):
        of_group[group].update(cells)
        total.update(cells)
    if len(of_group) < count:
        raise ConfigError(
            f"--fold {fold} needs {count} patients, and there are {len(of_group)}. Give fewer folds."
        )
    folds: list[Counter[object]] = [Counter() for _ in range(count)]
    tested = set()
    for group in sorted(of_group, key=lambda group: (-of_group[group]["all"], _draw(group))):
        own = of_group[group]
        crowding = [sum(n * held[cell] / total[cell] for cell, n in own.items()) for held in folds]
        folds[place := crowding.index(min(crowding))].update(own)
        tested |= {group} if place == number - 1 else set()
    kept = _with_groups(groups, earlier or [None] * len(groups))
    return [split or ("test" if group in tested else None) for group, split in zip(groups, kept, strict=True)]


def _cells(labels: Sequence[Labels], clips: int) -> list[list[object]]:
    """For each clip, the strata that it counts in."""
    columns = [strata([row[name] for row in labels]) for name in (labels[0] if labels else ())]
    return [["all", *((at, column[clip]) for at, column in enumerate(columns))] for clip in range(clips)]


def strata(values: Sequence[Label]) -> Sequence[Label]:
    """Each value itself, or the quantile that it falls in if it is one of many numbers."""
    numbers = sorted(value for value in values if isinstance(value, float))
    if len(set(numbers)) <= min(MOST_LEVELS, max(2, len(numbers) // BINS)):
        return values
    edges = [numbers[len(numbers) * part // BINS] for part in range(BINS)]
    names = [f"from {edge:.4g}" for edge in edges]
    return [names[bisect(edges, value) - 1] if isinstance(value, float) else value for value in values]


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
