"""The catalog: every usable clip under DATA with its shape, content hash, labels and split."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from onetake.config.schema import DataSettings
from onetake.data import describing
from onetake.data.company import MASK, not_clips
from onetake.data.labels.finding import Tables, link_tables, read_given, read_tables
from onetake.data.labels.joining import Sources
from onetake.data.labels.matching import find_table, label_from
from onetake.data.labels.sidecars import read_sidecars
from onetake.data.labels.splits import split_of_folder
from onetake.data.labels.tables import TABLE_SUFFIXES
from onetake.data.masks import check_pattern, masks_by_pattern, pair_masks
from onetake.data.names import file_of
from onetake.data.patients import header_patients, leak_notes
from onetake.data.probe_index import ProbeIndex
from onetake.data.probing import probe_clips
from onetake.data.wording import about_clips, counted
from onetake.errors import DataError
from onetake.media import ClipInfo, Skipped, Source
from onetake.media.discovery import Found, survey
from onetake.media.selection import Selection

__all__ = ["Catalog", "Entry", "Skipped", "build_catalog", "catalog_of"]

_NAMED_IN_ERROR = 5
_PAIRED = "masks are paired with their clips, and not trained on"
_AS_RELEASED = "data.use_layout is off, as in the first release"
_RATE_FROM_LABELS = "timed by the rate among the labels"


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # posix, relative to DATA, unique; `file.nii#0` for one of several clips in a file
    source: Source
    info: ClipInfo
    digest: str  # of the content, so a renamed clip keeps it
    labels: dict[str, float | str | None]
    split: str  # "train", "val" or "test"
    group: str = ""  # the clips of one stay on one side of a split that is drawn
    mask: str | None = None  # named like a clip


@dataclass(frozen=True)
class Catalog:
    entries: list[Entry]
    skipped: list[Skipped]
    notes: list[str]  # what the user should look into
    readings: list[str] = field(default_factory=list)  # how the folder was understood


def build_catalog(
    data: Path,
    *,
    columns: Sequence[str] | None = None,
    index: Path | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    labels: Path | None = None,
    **settings: Any,
) -> Catalog:
    """`catalog_of`, with the fields of `DataSettings` as keywords."""
    given = DataSettings(path=str(data), labels=str(labels) if labels else None, **settings)
    return catalog_of(given, columns=columns, index=index, on_progress=on_progress)


def catalog_of(
    data: DataSettings,
    *,
    columns: Sequence[str] | None,
    index: Path | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Catalog:
    """Find, probe and label the clips. `index` is a file in which probes are kept for the next call."""
    path = Path(data.path).absolute()
    root = path if path.is_dir() else path.parent
    if data.masks:
        check_pattern(data.masks)
    memory, selection = ProbeIndex(index, root), Selection(data.include, data.exclude)
    found = survey(path, selection, memory.peek)
    named = _by_name(found.sources, root)
    if not named:
        raise _no_clip(path, found.skipped)

    # The tables come before any decoding, so that a slip in them does not cost an hour.
    patients = header_patients(named)
    tables = _find_tables(data, path, columns, found, named, patients)
    readings, notes = list[str](), tables.notes
    if data.use_layout:
        named = _with_listed_stills(named, tables.listed | tables.masks, root, readings)
    named = _without_excluded(named, selection, found.skipped)
    if not named:
        raise _no_clip(path, found.skipped)
    sidecars = read_sidecars(root, found.texts) if data.use_layout else []
    of_frames = {name for name, source in named.items() if source.files and source.path != root}
    sources = Sources(tables.links, sidecars, data.from_path, patients, data.use_layout, of_frames)
    label = partial(
        label_from, sources=sources, columns=columns, group=data.group, val_fraction=data.val_fraction
    )
    if data.use_layout:
        label(list(named), strict=False)
    by_pattern = _masks_by_pattern(data.masks, list(named), found.skipped)

    probed, unreadable = probe_clips(named, memory, data.auto_crop, on_progress)
    whole = {name: each.info for name, each in probed.items()}
    left_out = _left_out(data, whole, named, tables, set(by_pattern.values()), notes)
    skipped = sorted([*found.skipped, *unreadable, *_by_file(left_out, whole)], key=lambda file: file.path)
    if not (names := [name for name in probed if name not in left_out]):
        raise _no_clip(path, skipped)

    labelling = label(names)
    mask_files = {name: by_pattern.get(name, own) for name, own in zip(names, labelling.masks, strict=True)}
    masks, mask_notes = pair_masks(mask_files, whole)
    entries = []
    for name, labels, split, group, rate in zip(
        names, labelling.labels, labelling.splits, labelling.groups, labelling.rates, strict=True
    ):
        info = (data.auto_crop and probed[name].scan) or probed[name].info
        if rate and not info.fps and info.frames > 1:
            info = replace(info, fps=rate, treatments=(*info.treatments, _RATE_FROM_LABELS))
        entries.append(
            Entry(name, named[name], info, probed[name].digest, labels, split, group, masks.get(name))
        )

    infos = {entry.name: entry.info for entry in entries}
    readings += [*describing.readings(infos, named), *labelling.readings]
    readings += [f"{len(masks):,} of {len(entries):,} clips have a mask."] * bool(masks)
    notes += [f"No file fits the glob '{glob}'." for glob in selection.unused()]
    notes += [*labelling.notes, *mask_notes, *leak_notes(names, labelling, patients)]
    notes += describing.doubts(infos, named, is_cropped=bool(data.crop or data.auto_crop))
    return Catalog(entries, skipped, notes, readings)


def _by_name(sources: Sequence[Source], root: Path) -> dict[str, Source]:
    named: dict[str, Source] = {}
    depth = len(root.parts)
    for source in sources:
        name = "/".join(source.path.parts[depth:]) or root.resolve().name  # DATA may be a folder of frames
        if source.index is not None:
            name = f"{name}#{source.index}"
        while name in named:
            name = f"./{name}"
        named[name] = source
    return named


def _frame_names(source: Source, root: Path) -> list[str]:
    folder = source.path.parts[len(root.parts) :]
    return ["/".join((*folder, file)) for file in source.files] if source.separable else []


def _find_tables(
    data: DataSettings,
    path: Path,
    columns: Sequence[str] | None,
    found: Found,
    named: Mapping[str, Source],
    patients: Mapping[str, str],
) -> Tables:
    root = path if path.is_dir() else path.parent
    given = [Path(table) for table in (data.labels, *data.joined_labels) if table]
    if not given and not (data.use_layout and path.is_dir()):
        given = list(filter(None, [find_table(path)]))
    known = [*(columns or ()), *filter(None, (data.group, data.file_column))]
    if not data.use_layout:
        tables = link_tables(read_given(given, known), list(named), [], {}, data.file_column)
        tables.notes += _unused_layout(list(named), [] if given else found.texts)
        return tables
    tables = read_tables(root, given, found.texts, known)
    files = [name for source in named.values() for name in _frame_names(source, root)]
    files += [file.path for file in found.skipped]
    return link_tables(tables, list(named), files, patients, data.file_column)


def _unused_layout(names: Sequence[str], texts: Sequence[str]) -> list[str]:
    unused = [f"{part}/" for name in names for part in name.split("/")[:-1] if split_of_folder(part)]
    unused += [name for name in texts if name.lower().endswith(TABLE_SUFFIXES)]
    doubt = f"A new run would look here for its labels and split. This one does not, since {_AS_RELEASED}."
    return [about_clips(list(dict.fromkeys(unused)), doubt)] if unused else []


def _with_listed_stills(
    named: dict[str, Source], files: Collection[str], root: Path, readings: list[str]
) -> dict[str, Source]:
    """Pictures that a table lists one by one are stills, though their names count up."""
    result: dict[str, Source] = {}
    separated = []
    for name, source in named.items():
        frames = _frame_names(source, root)
        if sum(frame in files for frame in frames) > 1:
            result |= {frame: Source(root / frame) for frame in frames}
            separated += frames
        else:
            result[name] = source
    if separated:
        readings.append(counted("numbered picture", "read as stills, since a table lists them", separated))
    return result


def _without_excluded(
    named: dict[str, Source], selection: Selection, skipped: list[Skipped]
) -> dict[str, Source]:
    """For one of the clips in a file, such as a.nii#2. Whole files were chosen before they were opened."""
    reasons = {name: why for name in named if name != file_of(name) and (why := selection.excluded(name))}
    skipped += [Skipped(name, why) for name, why in reasons.items()]
    return {name: source for name, source in named.items() if name not in reasons}


def _masks_by_pattern(pattern: str | None, names: Sequence[str], skipped: list[Skipped]) -> dict[str, str]:
    if not pattern:
        return {}
    if not (found := masks_by_pattern(pattern, names, [*names, *(file.path for file in skipped)])):
        raise DataError(
            f"--masks '{pattern}' names no file for any clip, such as {names[0]}. {{stem}} is the "
            "clip's name without its extension, and the pattern starts at the clip's folder or one above it."
        )
    return found


def _left_out(
    data: DataSettings,
    infos: Mapping[str, ClipInfo],
    named: Mapping[str, Source],
    tables: Tables,
    by_pattern: set[str],
    notes: list[str],
) -> dict[str, str]:
    """What decodes but is no clip, with the reason."""
    masks = (by_pattern | tables.masks) if data.use_layout else by_pattern
    paired = {name: _PAIRED for name in infos if name in masks or file_of(name) in masks}
    judged = not_clips(
        {name: info for name, info in infos.items() if name not in paired}, named, tables.listed
    )
    if data.use_layout and not data.include:
        return paired | judged
    if judged:
        cause = "--include names them" if data.use_layout else _AS_RELEASED
        kinds = "masks" if set(judged.values()) == {MASK} else "masks, stills or volumes beside the cines"
        doubt = f"These look like {kinds}, and are taken since {cause}. --exclude leaves them out."
        notes.append(about_clips(list(judged), doubt))
    return paired


def _by_file(reasons: Mapping[str, str], names: Collection[str]) -> list[Skipped]:
    """A file whose clips are all left out for one reason is named once."""
    verdicts: dict[str, set[str | None]] = {}
    for name in names:
        verdicts.setdefault(file_of(name), set()).add(reasons.get(name))
    found = {
        file_of(name) if len(verdicts[file_of(name)]) == 1 else name: why for name, why in reasons.items()
    }
    return [Skipped(name, why) for name, why in found.items()]


def _no_clip(data: Path, skipped: list[Skipped]) -> DataError:
    if skipped:
        lines = [f"  {file.path}: {file.reason}" for file in skipped[:_NAMED_IN_ERROR]]
        if len(skipped) > len(lines):
            lines.append(f"  and {len(skipped) - len(lines):,} more")
        return DataError("\n".join([f"No usable clip in {data}. Skipped {len(skipped):,}:", *lines]))
    files = (path for path in islice(data.rglob("*"), 10_000) if path.is_file())
    kinds = Counter(path.suffix.lower() or path.name for path in files)
    held = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(_NAMED_IN_ERROR))
    found = f"It holds only tables, notes, hidden files or runs ({held})." if kinds else "It is empty."
    return DataError(f"No usable clip in {data}. {found} Name a folder of videos, scans, pictures or arrays.")
