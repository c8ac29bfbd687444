"""All that is known of a folder before a clip is decoded: its candidates, tables and masks."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from onetake.config.schema import DataSettings
from onetake.data.catalog.not_clips import are_unrelated
from onetake.data.labels.captions import Captions, read_captions, unused_note
from onetake.data.labels.finding import Tables, link_tables, read_given, read_tables
from onetake.data.labels.joining import Sources
from onetake.data.labels.matching import find_table
from onetake.data.labels.patients import header_patients
from onetake.data.labels.sidecars import read_sidecars
from onetake.data.labels.splits import split_of_folder
from onetake.data.labels.tables import TABLE_SUFFIXES
from onetake.data.masks.pairing import Pairing, frame_files, is_table
from onetake.data.names import file_of, stem_of
from onetake.data.wording import about_clips, counted
from onetake.errors import DataError
from onetake.media import Skipped, Source
from onetake.media.finding.discovery import Peek, survey
from onetake.media.finding.selection import Selection
from onetake.system.ownership import is_run

AS_RELEASED = "data.use_layout is off, as in the first release"
PAIRED = "masks are paired with their clips, and not trained on"
_LISTED = "read as stills, since a table lists them"
_UNRELATED = "read as stills, since each is unlike the next (names such as frame1.png make a clip)"
_NAMED_IN_ERROR = 5


@dataclass(frozen=True)
class Gathered:
    named: dict[str, Source]  # what may be a clip
    skipped: list[Skipped]
    sources: Sources  # of labels
    pairing: Pairing
    captions: Captions  # from text files
    explanations: list[str]
    notes: list[str]


def gather(
    path: Path, data: DataSettings, columns: Sequence[str] | None, peek: Peek, copy: Tables | None = None
) -> Gathered:
    """`copy` takes the place of the tables."""
    if is_run(path):
        raise DataError(f"{path} is a run, and no folder of clips. `onetake status {path}` describes it.")
    root = path if path.is_dir() else path.parent
    selection, explanations = Selection(data.include, data.exclude, samples=not data.use_layout), list[str]()
    found = survey(path, selection, peek)
    named = _by_name(found.sources, root)
    for name in list(named):  # such as a.nii#2; whole files were chosen before they were opened
        if name != file_of(name) and (reason := selection.excluded(name)):
            found.skipped.append(Skipped(name, reason))
            del named[name]
    if not named:
        raise no_clip(path, found.skipped)

    patients = header_patients(named)
    frames = {name: frame_files(source, root) for name, source in named.items() if source.separable}
    # These are no clips by themselves, but a table or a pattern may name them.
    files = [*chain(*frames.values()), *(file.path for file in found.skipped)]
    outlines = Path(data.masks).name if data.masks and is_table(data.masks) else None
    texts = [name for name in found.texts if Path(name).name != outlines] if data.use_layout else []
    known = [*(columns or ()), *filter(None, (data.group, data.file_column, data.caption))]
    sidecars = read_sidecars(root, texts, list(named), known)
    of_labels = {sidecar.name for sidecar in sidecars}
    captions = read_captions(
        root, list(named), [] if data.caption else [n for n in texts if n not in of_labels]
    )
    given = [Path(table) for table in (data.labels, *data.joined_labels) if table]
    given = [table for table in given if table not in {root / name for name in captions.files}]
    if copy:
        tables = link_tables(copy, list(named), files, {}, None)
    else:
        offered = texts if data.use_layout else found.texts
        tables = _find_tables(data, path, given, known, offered, list(named), files, patients)
    # Pictures that a table lists one by one are stills, though their names count up.
    listed = {name: own for name, own in frames.items() if sum(frame in tables.listed for frame in own) > 1}
    if data.use_layout and listed:
        named = _with_stills(named, listed, root)
        explanations.append(counted("numbered picture", _LISTED, list(chain(*listed.values()))))
    pairing = Pairing(root, named, found.skipped, selection, data.masks)
    if data.use_layout and (unrelated := _unrelated_stills(pairing)):
        named = _with_stills(named, unrelated, root)
        pairing = Pairing(root, named, found.skipped, selection, data.masks)
        explanations.append(counted("numbered picture", _UNRELATED, list(chain(*unrelated.values()))))
    in_tables = (pairing.listing.named(name) for name in tables.masks)
    masks = {file for mask in (*pairing.masks.values(), *in_tables) for file in mask.files}
    named, paired = _without_masks(named, masks, root)
    skipped = [
        Skipped(file.path, PAIRED) if file.path in masks and not selection.excluded(file.path) else file
        for file in found.skipped
    ]
    skipped += [Skipped(name, PAIRED) for name in paired]
    of_frames = {name for name, source in named.items() if source.files and source.path != root}
    left_out = [file.path for file in skipped]
    sources = Sources(tables, sidecars, data.from_path, patients, data.use_layout, of_frames, left_out)
    notes = [f"No file fits the glob '{glob}'." for glob in selection.unused()]
    of_labels |= {link.name for link in tables.links if link.table.file_column is not None}
    notes += [*pairing.notes, *captions.notes, *unused_note(root, texts, of_labels | captions.files)]
    explanations += [*pairing.explanations, *captions.explanations]
    notes += [f"{folder} holds generated clips, which are taken as real ones." for folder in found.samples]
    return Gathered(named, skipped, sources, pairing, captions, explanations, notes)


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


def _find_tables(
    data: DataSettings,
    path: Path,
    given: list[Path],
    known: Sequence[str],
    texts: Sequence[str],
    names: Sequence[str],
    files: Sequence[str],
    patients: Mapping[str, str],
) -> Tables:
    root = path if path.is_dir() else path.parent
    if not given and not (data.use_layout and path.is_dir()):
        given = list(filter(None, [find_table(path)]))
    if data.use_layout:
        return link_tables(read_tables(root, given, texts, known), names, files, patients, data.file_column)
    tables = link_tables(read_given(given, known), names, [], {}, data.file_column)
    return Tables(tables.links, unused=_unused_layout(names, [] if given else texts))


def _unused_layout(names: Sequence[str], texts: Sequence[str]) -> list[str]:
    unused = [f"{part}/" for name in names for part in name.split("/")[:-1] if split_of_folder(part)]
    unused += [name for name in texts if name.lower().endswith(TABLE_SUFFIXES)]
    doubt = f"A new run would look here for its labels and split. This one does not, since {AS_RELEASED}."
    return [about_clips(list(dict.fromkeys(unused)), doubt)] if unused else []


def _with_stills(named: dict[str, Source], frames: Mapping[str, list[str]], root: Path) -> dict[str, Source]:
    """Each of these `frames` as a clip of its own, in the place of the clip that they made."""
    result: dict[str, Source] = {}
    for name, source in named.items():
        result |= {file: Source(root / file) for file in frames[name]} if name in frames else {name: source}
    return result


def _unrelated_stills(pairing: Pairing) -> dict[str, list[str]]:
    """Numbered pictures may be stills if each has a mask, or is numbered as in `a (2).png`."""
    stills = {}
    for clip, source in pairing.sources.items():
        frames = pairing.masks[clip].files.values() if clip in pairing.masks else ()
        has_masks = any(isinstance(frame, str) for frame in frames)
        is_doubtful = source.separable and (has_masks or stem_of(source.files[0]).endswith(")"))
        if is_doubtful and are_unrelated(source):
            stills[clip] = pairing.frames[clip]
    return stills


def _without_masks(
    named: dict[str, Source], masks: set[str], root: Path
) -> tuple[dict[str, Source], list[str]]:
    """What is left, and the masks' names. They have a reader of their own, and are not probed as clips."""
    rest, paired = {}, dict[str, None]()
    for name, source in named.items():
        frames = frame_files(source, root)
        if name in masks:
            paired[name] = None
        elif file_of(name) in masks:
            paired[file_of(name)] = None
        elif masks.isdisjoint(frames):
            rest[name] = source
        else:
            is_whole = source.index is None and masks.issuperset(frames)
            rest |= {frame: Source(root / frame) for frame in frames if frame not in masks}
            paired |= dict.fromkeys([name] if is_whole else filter(masks.__contains__, frames))
    return rest, list(paired)


def no_clip(data: Path, skipped: list[Skipped]) -> DataError:
    if skipped:
        lines = [f"  {file.path}: {file.reason}" for file in skipped[:_NAMED_IN_ERROR]]
        if len(skipped) > len(lines):
            lines.append(f"  and {len(skipped) - len(lines):,} more")
        return DataError("\n".join([f"No usable clip in {data}. Skipped {len(skipped):,}:", *lines]))
    files = (Path(name) for _, _, names in islice(os.walk(data), 500) for name in names)
    kinds = Counter(path.suffix.lower() or path.name for path in files)
    held = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(_NAMED_IN_ERROR))
    found = f"It holds only tables, notes, hidden files or runs ({held})." if kinds else "It is empty."
    return DataError(f"No usable clip in {data}. {found} Name a folder of videos, scans, pictures or arrays.")
