"""The catalog: every usable clip under DATA with its shape, content hash, labels and split."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from onetake.data.labels.matching import find_table, label_clips
from onetake.data.probe_index import Probed, ProbeIndex, stamp
from onetake.errors import DataError
from onetake.media import ClipInfo, Skipped, Source, discover, probe
from onetake.media.clip import UnreadableError
from onetake.media.failures import reading
from onetake.system.processors import cores

__all__ = ["Catalog", "Entry", "Skipped", "build_catalog"]

_MAX_THREADS = 16
_QUEUED = 512  # clips handed to the pool at a time, since each waiting one costs memory
_NAMED_IN_ERROR = 5


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # posix, relative to DATA, unique; `file.nii#0` for one of several clips in a file
    source: Source
    info: ClipInfo
    digest: str  # of the content, so a renamed clip keeps it
    labels: dict[str, float | str | None]
    split: str  # "train", "val" or "test"


@dataclass(frozen=True)
class Catalog:
    entries: list[Entry]
    skipped: list[Skipped]
    notes: list[str]


def build_catalog(
    data: Path,
    *,
    labels: Path | None = None,
    columns: Sequence[str] | None = None,
    group: str | None = None,
    val_fraction: float = 0.1,
    index: Path | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Catalog:
    """Find, probe and label the clips. `index` is a file in which probes are kept for the next call."""
    data = Path(data).absolute()
    root = data if data.is_dir() else data.parent
    memory = ProbeIndex(index, root)
    sources, skipped = discover(data, peek=memory.peek)
    named = _by_name(sources, root)
    probed: dict[str, Probed] = {}
    try:
        for done, (name, result) in enumerate(_probe_all(named, memory), start=1):
            if isinstance(result, Skipped):
                skipped.append(result)
            else:
                probed[name] = result
            if on_progress:
                on_progress(done, len(named))
    finally:
        memory.save()  # also after Ctrl-C, so that the next call goes on from here
    skipped.sort(key=lambda file: file.path)
    if not probed:
        raise DataError(f"No usable clip in {data}. {_what_was_found(data, skipped)}")

    names = [name for name in named if name in probed]
    table = find_table(data) if labels is None else Path(labels)
    labelling = label_clips(names, table, columns=columns, group=group, val_fraction=val_fraction)
    entries = [
        Entry(name, named[name], probed[name].info, probed[name].digest, clip_labels, split)
        for name, clip_labels, split in zip(names, labelling.labels, labelling.splits, strict=True)
    ]
    return Catalog(entries, skipped, list(labelling.notes))


def _by_name(sources: list[Source], root: Path) -> dict[str, Source]:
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


def _probe_all(named: dict[str, Source], memory: ProbeIndex) -> Iterator[tuple[str, Probed | Skipped]]:
    """The remembered clips, then the others as a pool of threads probes them."""
    unknown = []
    for name, source in named.items():
        try:
            known = memory.recall(name, stamp(source.paths))
        except OSError:
            known = None  # the probe gives the reason
        if known:
            yield name, known
        else:
            unknown.append(name)
    pool = ThreadPoolExecutor(min(cores(), _MAX_THREADS))
    try:
        for start in range(0, len(unknown), _QUEUED):
            names = unknown[start : start + _QUEUED]
            results = pool.map(lambda name: _probe_one(name, named[name]), names)
            for name, result in zip(names, results, strict=True):
                if isinstance(result, Probed):
                    memory.remember(name, result)
                yield name, result
    finally:
        pool.shutdown(cancel_futures=True)


def _probe_one(name: str, source: Source) -> Probed | Skipped:
    try:
        with reading(source.path):
            # Stamped first, so that a file which changes while it is read is read again next time.
            before, digest = stamp(source.paths), _digest(source)
        return Probed(before, digest, probe(source))
    except UnreadableError as error:
        return Skipped(name, error.reason)


def _digest(source: Source) -> str:
    # The clips of one file differ by their index. Those of a folder differ by their files.
    content = hashlib.sha256(b"" if source.files else str(source.index).encode())
    for path in source.paths:
        with path.open("rb") as file:
            content.update(hashlib.file_digest(file, "sha256").digest())
    return content.hexdigest()[:32]


def _what_was_found(data: Path, skipped: list[Skipped]) -> str:
    if skipped:
        lines = [f"  {file.path}: {file.reason}" for file in skipped[:_NAMED_IN_ERROR]]
        if len(skipped) > len(lines):
            lines.append(f"  and {len(skipped) - len(lines):,} more")
        return "\n".join([f"Skipped {len(skipped):,}:", *lines])
    files = (path for path in islice(data.rglob("*"), 10_000) if path.is_file())
    kinds = Counter(path.suffix.lower() or path.name for path in files)
    listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(_NAMED_IN_ERROR))
    found = f"It holds only tables, notes, hidden files or runs ({listed})." if kinds else "It is empty."
    return f"{found} Name a folder of videos, DICOM, NIfTI, TIFF, pictures or npy files."
