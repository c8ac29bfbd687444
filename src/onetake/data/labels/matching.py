"""Each clip's labels, group and split."""

import logging
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onetake.data.labels import Label
from onetake.data.labels.cells import UNKNOWN, filled_cells
from onetake.data.labels.columns import Column, Columns
from onetake.data.labels.finding import USUAL_NAMES, link_tables, read_given
from onetake.data.labels.joining import Sources, join
from onetake.data.labels.patients import by_patient, known_patients, leak_notes
from onetake.data.labels.splits import SPLIT_NAMES, Split, assign_splits, divided_groups, with_fold
from onetake.data.labels.tables import header_key, plain_text
from onetake.data.names import file_of, is_patient_column
from onetake.data.wording import counted, listed

logger = logging.getLogger(__name__)

_RATE_COLUMNS = ("fps", "framerate", "framespersecond")
_CAPTION_COLUMNS = ("caption", "captions", "text", "prompt", "prompts", "description")
_RATE = re.compile(r"([0-9]+(?:[.,][0-9]+)?) ?(?:fps|hz)?", re.IGNORECASE)


@dataclass(frozen=True)
class Labelling:
    """Each list has an item for each clip, in which None is unknown."""

    labels: list[dict[str, Label]]
    splits: list[Split]
    groups: list[str]  # the clips of one stay on one side, unless their splits are given
    rates: list[float | None]
    masks: list[str | None]
    captions: list[str | None]
    explanations: list[str]  # how the sources of labels were understood
    notes: list[str]  # what the user should know, though it stops nothing


def find_table(data: Path) -> Path | None:
    """The `labels.*` or else `metadata.*` table in a folder, or beside a single file."""
    folder = data.parent if data.is_file() else data
    files = {file.name.lower(): file for file in folder.glob("*") if file.name.lower() in USUAL_NAMES}
    found = [files[name] for name in USUAL_NAMES if name in files and files[name].is_file()]
    if len(found) > 1:
        logger.warning("Reading %s and not %s. Choose another table with --labels.", found[0], found[1].name)
    return found[0] if found else None


def label_clips(
    names: Sequence[str], table: Path | None, *, columns: Sequence[str] | None, group: str | None, **rest: Any
) -> Labelling:
    """`label_from` for one table whose rows name files."""
    tables = read_given([table] if table else [], [*(columns or ()), *filter(None, [group])])
    sources = Sources(link_tables(tables, names, [], {}, None), use_layout=False)
    return label_from(names, sources, columns=columns, group=group, **rest)


def label_from(
    names: Sequence[str],
    sources: Sources,
    *,
    columns: Sequence[str] | None,
    group: str | None,
    val_fraction: float | None,
    fold: str | None = None,
    caption: str | None = None,
    unknown: Sequence[str] = (),
    strict: bool = True,
    earlier: Sequence[Split | None] | None = None,
) -> Labelling:
    """The labels and splits of the clips `names`, which are posix paths relative to the data folder.

    `columns=None` gives every label column, and turns unusable cells into notes instead of errors.
    `earlier` is as for `assign_splits`.
    """
    joined = join(names, sources, strict=strict)
    found = Columns(joined.sheets, names, lenient=columns is None, unused=joined.unused, unknown=unknown)
    labels: list[dict[str, Label]] = [{} for _ in names]
    for name, column in (found.shown() if columns is None else {n: found.find(n) for n in columns}).items():
        for clip, value in zip(labels, found.labels(column), strict=True):
            clip[name] = value

    groups, split_columns = _groups(found, group), _split_columns(found, sources.use_layout)
    given = found.splits(split_columns)
    conditions = labels if columns else []
    is_grouped = bool(group) or any(sheet.groups for sheet in found.sheets)
    in_columns = _columns_where(found, is_patient_column).items()
    patients = known_patients(
        names, {k: _first_cells(each, len(names)) for k, each in in_columns}, sources.patients
    )
    drawn_by = groups
    if not group:
        groups, used = by_patient(groups, patients)
        joined.explanations += [f"Clips are grouped by the patients in {listed(used)}."] * bool(used)
    if earlier is not None:  # a run of an earlier release keeps the split that it drew without them
        drawn_by = groups
    if fold:
        if any(given):
            joined.explanations.append("The given split is ignored, since --fold deals the patients anew.")
        given, earlier = [None] * len(names), with_fold(fold, groups, earlier, conditions)
    splits = assign_splits(drawn_by, given, val_fraction, earlier, conditions)
    origins = listed([sheet.name for sheet, _ in split_columns], 3)
    if names and "train" not in splits and not fold:
        found.notes.append(f"The split in {origins} leaves no clip to train on, so it is ignored.")
        given = [None] * len(names)
        splits = assign_splits(drawn_by, given, val_fraction, earlier and given, conditions)
    elif any(given):
        drawn = "" if "val" in given else " Validation clips are drawn from the training ones."
        joined.explanations.append(f"The split comes from {origins}.{drawn}")
        if divided := divided_groups(drawn_by, given):
            fate = "which flatters the scores" if divided_groups(drawn_by, splits) else "and now held out"
            found.notes.append(counted("group", f"in more than one split, {fate}", divided))

    # Nobody asked for these columns, so nothing that is wrong with them may stop the work.
    rates = _rates(found, _RATE_COLUMNS if sources.use_layout else ())
    masks = _first_cells(joined.masks, len(names))
    found.notes += leak_notes(names, patients, splits, given, is_grouped)
    for name in () if caption else _columns_where(found, lambda name: header_key(name) in _CAPTION_COLUMNS):
        if name not in (columns or ()):
            joined.explanations.append(
                f"The column '{name}' is used for captions only with --caption {shlex.quote(name)}."
            )
    if group:  # as the table spells them
        spellings: dict[str, str] = {}
        cells = _first_cells(found.find(group), len(names))
        groups = [spellings.setdefault(key, cell or key) for key, cell in zip(groups, cells, strict=True)]
    return Labelling(
        labels,
        splits,
        groups,
        rates,
        masks,
        found.texts(found.find(caption) if caption else []),
        joined.explanations,
        joined.unused + joined.notes + found.notes,
    )


def _groups(found: Columns, group: str | None) -> list[str]:
    # The slices of one file show one subject, so they stay on one side.
    groups = [plain_text(file_of(name)) for name in found.names]
    for sheet in reversed(found.sheets):
        for clip, shared in sheet.groups.items():
            groups[clip] = plain_text(shared)
    if not group:
        return groups
    keys = found.keys(found.find(group))
    if alone := [name for name, key in zip(found.names, keys, strict=True) if key is None]:
        found.notes.append(counted("clip", f"without a '{group}', split alone", alone))
    return [key or own for key, own in zip(keys, groups, strict=True)]


def _split_columns(found: Columns, under_any_name: bool) -> Column:
    columns, is_ignored = [], False
    for sheet in found.sheets:
        table = sheet.table
        if (at := sheet.find("split")) is not None:
            is_split = any(row.cells[at].lower() in SPLIT_NAMES for row in table.rows)
            columns += [(sheet, at)] * is_split
            is_ignored |= not is_split
        elif under_any_name and not sheet.is_text:
            for at in range(len(table.columns)):
                splits = {SPLIT_NAMES.get(cell.lower()) for cell in filled_cells(table, at)}
                if None not in splits and len(splits) > 1 and at != table.file_column:
                    columns.append((sheet, at))
                    break
    if is_ignored:
        found.notes.append("The split column holds no train, val or test, so it is ignored.")
    return columns


def _columns_where(found: Columns, fits: Callable[[str], bool]) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for sheet in found.sheets:
        for at, name in enumerate(sheet.table.columns):
            if fits(name):
                columns.setdefault(name, []).append((sheet, at))
    return columns


def _first_cells(column: Column, clips: int) -> list[str | None]:
    cells: list[str | None] = [None] * clips
    for sheet, at in reversed(column):
        for clip, rows in sheet.rows.items():
            if rows[0].cells[at].lower() not in UNKNOWN:
                cells[clip] = rows[0].cells[at]
    return cells


def _rates(found: Columns, keys: Sequence[str]) -> list[float | None]:
    rates: list[float | None] = [None] * len(found.names)
    for column in _columns_where(found, lambda name: header_key(name) in keys).values():
        for clip, cell in enumerate(_first_cells(column, len(rates))):
            if cell and (stated := _RATE.fullmatch(cell)):
                rates[clip] = rates[clip] or float(stated[1].replace(",", ".")) or None
    return rates
