"""Match every source of labels to the clips: tables, paths, `key: value` files and folders."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onetake.data.labels.cells import filled_cells, group_key
from onetake.data.labels.columns import Column, Columns, Sheet
from onetake.data.labels.finding import Link, Tables
from onetake.data.labels.paths import PathPattern
from onetake.data.labels.rows import Indexes, match_rows
from onetake.data.labels.sidecars import Sidecar, match_sidecars
from onetake.data.labels.splits import split_of_folder
from onetake.data.labels.tables import LabelTable, Row, header_key, plain_text
from onetake.data.names import file_of
from onetake.data.wording import counted, listed
from onetake.errors import DataError

FOLDER, DICOM_PATIENT = "folder", "dicom_patient"
# Who wins where they disagree.
_GIVEN, _FROM_PATH, _FOUND, _SIDECAR, _FOLDERS = range(5)


@dataclass(frozen=True)
class Sources:
    tables: Tables
    sidecars: Sequence[Sidecar] = ()
    from_path: str | None = None
    patients: Mapping[str, str] = field(default_factory=dict)  # from the headers, by the clip's name
    use_layout: bool = True
    of_frames: Collection[str] = ()  # the clips that are folders with a file per frame
    skipped: Sequence[str] = ()  # the files that are there, and are not taken


@dataclass
class Joined:
    sheets: list[Sheet] = field(default_factory=list)
    masks: Column = field(default_factory=list)
    explanations: list[str] = field(default_factory=list)  # how the sources were understood
    unused: list[str] = field(default_factory=list)  # sentences on the tables that are not used
    notes: list[str] = field(default_factory=list)


def join(names: Sequence[str], sources: Sources, *, strict: bool) -> Joined:
    """Unless `strict`, a row that could mean several files is passed over."""
    joined, links = Joined(unused=list(sources.tables.unused)), sources.tables.links
    indexes = Indexes(names, sources.patients, sources.skipped)
    if sources.from_path:
        _add_paths(joined, names, sources.from_path)
    _add_sidecars(joined, sources.sidecars, indexes)
    offered = {header_key(name) for sheet in joined.sheets for name in sheet.table.columns}
    for link in links:
        table = link.table
        offered |= {header_key(name) for at, name in enumerate(table.columns) if at != table.file_column}

    def shares_its_key(table: LabelTable) -> bool:
        # Patients 1, 2, 3 also fit the files 1.mp4, 2.mp4, 3.mp4, but a column of the same name is surer.
        column = table.file_column
        return column is None or (not table.names_its_files and header_key(table.columns[column]) in offered)

    by_file = [link for link in links if not shares_its_key(link.table)]
    _add_tables(joined, by_file, indexes, sources.use_layout, strict)
    joined.sheets.append(_folder_sheet(names, sources, joined.sheets))
    waiting = [link for link in links if shares_its_key(link.table)]
    # One table may bring the column that the next is joined by.
    while waiting:
        left = [link for link in waiting if not _add_by_shared_column(joined, link, names)]
        if len(left) == len(waiting):
            if not (with_files := [link for link in left if link.table.file_column is not None]):
                break
            _add_tables(joined, with_files[:1], indexes, sources.use_layout, strict)
            left = [link for link in left if link is not with_files[0]]
        waiting = left
    _refuse_unjoined(joined, waiting)
    return joined


def _add_paths(joined: Joined, names: Sequence[str], text: str) -> None:
    pattern = PathPattern(text)
    rows = {clip: Row(clip, cells) for clip, name in enumerate(names) if (cells := pattern.cells(name))}
    if not rows:
        raise DataError(
            f"--from-path '{text}' fits none of the paths, such as {names[0]}. It must fit whole names of "
            "files or folders; write * for a part that is no column."
        )
    if unfit := [name for clip, name in enumerate(names) if clip not in rows]:
        joined.notes.append(counted("clip", f"whose path --from-path '{text}' does not fit", unfit))
    table = LabelTable(Path("--from-path"), pattern.columns, None, list(rows.values()))
    by_clip = {clip: [row] for clip, row in rows.items()}
    joined.sheets.append(Sheet(table, "--from-path", by_clip, (_FROM_PATH,), places=names))
    clip, row = next(iter(rows.items()))
    example = ", ".join(f"{name} {cell}" for name, cell in zip(pattern.columns, row.cells, strict=True))
    joined.explanations.append(f"The paths give columns: {names[clip]} has {example}.")


def _add_sidecars(joined: Joined, sidecars: Sequence[Sidecar], indexes: Indexes) -> None:
    used = []
    for (name, table), clips, closeness in match_sidecars(sidecars, indexes):
        if clips:
            rows = dict.fromkeys(clips, table.rows)
            joined.sheets.append(Sheet(table, name, rows, (_SIDECAR, -closeness), places=[str(table.path)]))
            used.append(name)
    if used:
        joined.explanations.append(f"Labels come from the `key: value` lines of {listed(used, 3)}.")


def _add_tables(
    joined: Joined, links: Sequence[Link], indexes: Indexes, use_layout: bool, strict: bool
) -> None:
    read_by, unfit, with_rows = defaultdict(list), [], set[int]()
    for link in links:
        table, column = link.table, link.table.file_column or 0
        try:
            matching = match_rows(
                table, column, indexes[link.folder], indexes.skipped, files_only=not use_layout, strict=strict
            )
        except DataError as error:
            if not link.optional:
                raise
            joined.unused.append(f"A table is not used. {error}")
            continue
        if link.optional and strict and not matching.rows:
            unfit.append(link.name)
            continue
        hidden = frozenset({column} if link.mask_column is None else {column, link.mask_column})
        sheet = Sheet(table, link.name, matching.rows, _rank(link), hidden, matching.groups, link.optional)
        joined.sheets.append(sheet)
        joined.notes += [*table.notes, *matching.notes]
        if link.mask_column is not None:
            joined.masks.append((sheet, link.mask_column))
        read_by[table.columns[column], bool(matching.groups)].append(link.name)
        with_rows.update(matching.rows)
    for (name, is_shared), tables in read_by.items():
        named = "folders or patients, each kept on one side of the split" if is_shared else "the clips"
        joined.explanations.append(f"Labels come from {listed(tables, 3)}, where '{name}' names {named}.")
    used = [name for tables in read_by.values() for name in tables]
    if used and (bare := [name for clip, name in enumerate(indexes.names) if clip not in with_rows]):
        joined.notes.append(counted("file", f"without a row in {listed(used, 3)}", bare))
    if unfit:
        joined.unused.append(counted("table", "not used, since no row names a clip", unfit))


def _rank(link: Link) -> tuple[int, ...]:
    return (_FOUND,) if link.optional else (_GIVEN,)


def _add_by_shared_column(joined: Joined, link: Link, names: Sequence[str]) -> bool:
    table, known = link.table, Columns(joined.sheets, names, lenient=True)
    options = []
    for at, name in enumerate(table.columns):
        keys = [group_key(cell) for cell in filled_cells(table, at)]
        if name and header_key(name) != "split" and keys and (column := known.look_for(name)):
            clips, distinct = known.keys(column), set(keys)
            # It must tell the table's rows apart, which a shared column such as sex does not.
            if len(distinct) > len(keys) / 1.5 and distinct.intersection(clips):
                options.append((len(distinct.intersection(clips)), -at, clips))
    if not options:
        return False
    _, at, clips = max(options)
    at, by_key = -at, defaultdict(list)
    for row in table.rows:
        by_key[group_key(row.cells[at])].append(row)
    rows = {clip: by_key[key] for clip, key in enumerate(clips) if key is not None and key in by_key}
    joined.sheets.append(Sheet(table, link.name, rows, _rank(link), joined_by=at, optional=link.optional))
    joined.explanations.append(f"Labels come from {link.name}, joined by '{table.columns[at]}'.")
    joined.notes += table.notes
    if bare := [name for clip, name in enumerate(names) if clip not in rows]:
        joined.notes.append(counted("file", f"without a row in {link.name}", bare))
    wanted = set(clips)
    if spare := [
        f"{row.cells[at]} (row {row.number})" for key in by_key if key not in wanted for row in by_key[key]
    ]:
        joined.notes.append(counted("row", f"of {link.name} without a clip that is used", spare))
    return True


def _refuse_unjoined(joined: Joined, links: Sequence[Link]) -> None:
    cure = "Name that column with --file-column, or take one of its columns from the paths with --from-path."
    for link in links:
        if not (link.optional or link.table.rows):
            raise DataError(f"{link.table.path} has no rows below its header.")
        if not link.optional:
            columns = listed([name[:40] for name in link.table.columns if name])
            raise DataError(
                f"{link.table.path} has no file column: the cells of none name the clips, and it shares none "
                f"with another table. Its columns are {columns}. {cure}"
            )
    if unused := [link.name for link in links if not link.name.lower().endswith(".txt")]:
        joined.unused.append(
            f"{counted('table', 'not used, since no column names the clips', unused)} {cure}"
        )


def _folder_sheet(names: Sequence[str], sources: Sources, others: Sequence[Sheet]) -> Sheet:
    """The columns that are always there. A table's own column of such a name takes their place."""
    cells: dict[str, list[str]] = {FOLDER: [], "split": [], DICOM_PATIENT: []}
    first_clips: dict[str, str] = {}
    for name in names:
        *parents, own = file_of(name).removeprefix("./").split("/")
        # A clip that is a folder of frames is in the folder above, unless its own is all that there is.
        folders = [*parents, own] if name in sources.of_frames else parents
        splits = [split_of_folder(part) for part in folders]
        plain = [part for part in (*folders[len(parents) :], *parents) if not split_of_folder(part)]
        cells[FOLDER].append(plain_text(plain[-1]) if plain else "")
        cells["split"].append(next(filter(None, splits), "") if sources.use_layout else "")
        # A patient goes by the name of their first clip, so that nothing from the header is shown.
        patient = sources.patients.get(name)
        cells[DICOM_PATIENT].append(first_clips.setdefault(patient, name) if patient else "")
    taken = {header_key(name) for sheet in others for name in sheet.table.columns} - {"split"}
    columns = [
        name for name in cells if header_key(name) not in taken and (name == FOLDER or any(cells[name]))
    ]
    rows = [Row(clip, [cells[name][clip] for name in columns]) for clip in range(len(names))]
    is_telling = len(set(cells[FOLDER]) - {""}) > 1
    return Sheet(
        LabelTable(Path("the folders"), columns, None, rows),
        "the folders' names",
        {row.number: [row] for row in rows},
        (_FOLDERS,),
        hidden=frozenset(at for at, name in enumerate(columns) if name != FOLDER or not is_telling),
        is_text=True,
        places=names,
    )
