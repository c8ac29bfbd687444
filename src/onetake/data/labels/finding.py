"""Which of a folder's tables label its clips, and by which column. No clip is decoded for this."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onetake.data.labels.cells import filled_cells
from onetake.data.labels.file_column import with_file_column
from onetake.data.labels.records import with_records
from onetake.data.labels.rows import ClipIndex, Indexes
from onetake.data.labels.splits import split_in_name
from onetake.data.labels.tables import TABLE_SUFFIXES, LabelTable, Row, header_key, read_table
from onetake.data.names import folder_of, is_called_mask, path_parts, stem_of
from onetake.data.wording import counted
from onetake.errors import DataError, known_names

USUAL_NAMES = [stem + suffix for stem in ("labels", "metadata") for suffix in TABLE_SUFFIXES]


@dataclass(frozen=True)
class Link:
    """A table that is used."""

    table: LabelTable
    name: str  # its path relative to DATA, or else its file name
    folder: str = ""  # it describes the clips below this
    optional: bool = False  # it was only found, so it is left out, with a note, if it does not fit
    mask_column: int | None = None  # its cells are by now the masks' paths relative to DATA


@dataclass
class Tables:
    links: list[Link] = field(default_factory=list)
    listed: set[str] = field(default_factory=set)  # the files that a row names, and no other with it
    masks: set[str] = field(default_factory=set)  # the files that a mask column names
    unused: list[str] = field(default_factory=list)  # sentences on the tables that are not used


def read_given(paths: Sequence[Path], known: Sequence[str]) -> Tables:
    """Wherever they lie, their rows may name any clip."""
    return Tables([Link(read_table(path, known), path.name) for path in paths])


def read_tables(root: Path, given: Sequence[Path], texts: Sequence[str], known: Sequence[str]) -> Tables:
    """The tables that are `given`, or else those among `texts`. `known` columns help to find a header."""
    if given:
        shown = [
            path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name for path in given
        ]
        return Tables([Link(read_table(path, known), name) for path, name in zip(given, shown, strict=True)])
    found, passed_over = Tables(), []
    by_folder = defaultdict(list)
    for name in texts:
        if name.lower().endswith((*TABLE_SUFFIXES, ".xls")):
            by_folder[folder_of(name)].append(name)
    usual = {folder: _usual(names) for folder, names in by_folder.items()}
    for folder, names in by_folder.items():
        # Beside a labels.csv, other tables are as often its old versions or somebody's results.
        chosen = usual[folder][:1] or ([] if usual.get("") else names)
        passed_over += [name for name in names if name not in chosen and not _may_be_prose(name)]
        for name in chosen:
            is_optional = bool(folder) or not usual[folder]
            try:
                found.links.append(Link(read_table(root / name, known), name, folder, is_optional))
            except DataError as error:
                if not is_optional:
                    raise
                found.unused += [f"A table is not used. {error}"] * (not _may_be_prose(name))
    if passed_over:
        unused = counted("table", "not used beside one named labels or metadata", passed_over)
        found.unused.append(f"{unused} To join tables, give each with --labels.")
    return found


def _usual(names: list[str]) -> list[str]:
    by_name = {name.rpartition("/")[2].lower(): name for name in names}
    return [by_name[name] for name in USUAL_NAMES if name in by_name]


def _may_be_prose(name: str) -> bool:
    return name.lower().endswith(".txt")


def link_tables(
    found: Tables, clips: Sequence[str], files: Sequence[str], patients: Mapping[str, str], asked: str | None
) -> Tables:
    """Find each table's file column and mask column. `files` are other files that a cell may name."""
    if asked and not any(header_key(asked) in map(header_key, link.table.columns) for link in found.links):
        columns = dict.fromkeys(name for link in found.links for name in link.table.columns if name)
        raise DataError(f"No label table has the --file-column '{asked}'. {known_names(asked, columns)}")
    if not found.links:
        return found
    # A folder of frames may hold millions, of which a table names few or none.
    cells = (
        {cell for link in found.links for row in link.table.rows for cell in row.cells} if files else set()
    )
    named = {stem_of(part) for cell in cells for part in path_parts(cell.lower())[-1:]}
    others = [name for name in files if stem_of(path_parts(name.lower())[-1]) in named]
    indexes, linked, repeating = Indexes([*clips, *others], patients), Tables(unused=list(found.unused)), []
    for link in found.links:
        index = indexes[link.folder]
        try:
            table = with_file_column(link.table, index, asked)
        except DataError as error:
            if not link.optional:
                raise
            linked.unused.append(f"A table is not used. {error}")
            continue
        if (column := table.file_column) is None:  # it may still share a column with another table
            linked.links += [replace(link, table=table)] * (len(table.columns) > 1 or not link.optional)
            continue
        table = with_records(table)
        cells_of_files = filled_cells(table, column)
        if link.folder != folder_of(link.name) and _is_ambiguous(index, cells_of_files):
            # train/metadata.csv was given, and test/ has files of the same names.
            link = replace(link, folder=folder_of(link.name))
            index = indexes[link.folder]
        if link.optional and _repeats_clips(cells_of_files):
            repeating.append(link.name)
            linked.links += _split_alone(replace(link, table=table), column)
            continue
        # In a table that was only found, bare numbers more likely count frames than name pictures.
        own = _files(index, [cell for cell in cells_of_files if not (link.optional and cell.isdigit())])
        linked.listed.update(own.values())
        linked.links.append(_with_masks(replace(link, table=table), index, set(own.values()), linked.masks))
    if repeating:
        linked.unused.append(
            counted("table", "not used for labels, with several rows for each clip", repeating)
        )
    linked.links = _with_splits_from_names(linked.links)
    return linked


def _is_ambiguous(index: ClipIndex, cells: list[str]) -> bool:
    return any(len(match.meant()) > 1 for match in index.matches(set(cells)).values())


def _repeats_clips(cells: list[str]) -> bool:
    """Whether most clips have several rows, as in a table of tracings."""
    return len(cells) >= 1.5 * len(set(cells)) > 0


def _split_alone(link: Link, column: int) -> list[Link]:
    table, keys = link.table, [header_key(name) for name in link.table.columns]
    if "split" not in keys:
        return []
    kept = [column, keys.index("split")]
    rows = [Row(row.number, [row.cells[at] for at in kept]) for row in table.rows]
    narrowed = replace(table, columns=[table.columns[at] for at in kept], file_column=0, rows=rows)
    return [replace(link, table=narrowed)]


def _files(index: ClipIndex, cells: Sequence[str], *, masks: bool = False) -> dict[str, str]:
    """By cell, the file that it names, if that is one."""
    matches = index.matches(set(cells)).items()
    meant = {text: match.meant(masks=masks) for text, match in matches if match.kind == "file"}
    return {text: names[0] for text, names in meant.items() if len(names) == 1}


def _with_masks(link: Link, index: ClipIndex, own: set[str], masks: set[str]) -> Link:
    table = link.table
    for at, name in enumerate(table.columns):
        if at == table.file_column or not is_called_mask(name):
            continue
        # Every row has a mask of its own. A class such as "normal" may be a file's name by chance.
        filled = filled_cells(table, at)
        named = _files(index, [cell for cell in filled if not cell.isdigit()], masks=True)
        paths = {text: path for text, path in named.items() if path not in own}
        if 2 * len(paths) > len(filled):
            masks.update(paths.values())
            rows = [
                Row(number, [*cells[:at], paths.get(cells[at], ""), *cells[at + 1 :]])
                for number, cells in table.rows
            ]
            return replace(link, table=replace(table, rows=rows), mask_column=at)
    return link


def _with_splits_from_names(links: list[Link]) -> list[Link]:
    """train.csv and test.csv give the split by their names. One such name alone may be chance."""
    splits = [split_in_name(stem_of(link.name)) for link in links]
    if len(set(splits) - {None}) < 2:
        return links
    named = []
    for link, split in zip(links, splits, strict=True):
        table, width = link.table, len(link.table.columns)
        if split and "split" not in map(header_key, table.columns):
            rows = [Row(number, [*cells[:width], split, *cells[width:]]) for number, cells in table.rows]
            link = replace(link, table=replace(table, columns=[*table.columns, "split"], rows=rows))
        named.append(link)
    return named
