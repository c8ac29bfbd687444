"""Probe many clips on a pool of threads, and only those that the index does not remember."""

import hashlib
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from onetake.config.schema import DataSettings
from onetake.data.catalog.probe_index import Probed, ProbeIndex
from onetake.media import Skipped, Source, probe
from onetake.media.clip import UnreadableError
from onetake.media.failures import reading
from onetake.media.text.blanking import text_in
from onetake.media.text.sampled_frames import HeldFrames
from onetake.media.text.scan_region import cut_to_scan
from onetake.system.processors import cores
from onetake.system.storage import file_digest, stamp

_MAX_THREADS = 16
_DIGITS = re.compile(r"\d+")
_QUEUED = 512  # clips handed to the pool at a time, since each waiting one costs memory


def probe_clips(
    named: Mapping[str, Source],
    memory: ProbeIndex,
    data: DataSettings,
    on_progress: Callable[[int, int], None] | None,
    seconds: float = math.inf,
) -> tuple[dict[str, Probed], list[Skipped]]:
    """Those that decode, in the order given, and the others.

    What is not reached in `seconds` borrows the probe of a clip with a like name, and has no stamp.
    """
    probed, skipped, deadline = {}, [], time.monotonic() + seconds
    order = named if seconds == math.inf else {name: named[name] for name in sorted(named, key=_shuffled)}
    try:
        for done, (name, result) in enumerate(_probe_all(order, memory, data), start=1):
            if isinstance(result, Skipped):
                skipped.append(result)
            else:
                probed[name] = result
            if on_progress:
                on_progress(done, len(named))
            if probed and time.monotonic() > deadline:
                break
    finally:
        memory.save()  # also after Ctrl-C, so that the next call goes on from here
    alike = {_DIGITS.sub("", name): each for name, each in probed.items()}
    for name in named.keys() - probed.keys() - {file.path for file in skipped}:
        like = alike.get(_DIGITS.sub("", name)) or next(iter(alike.values()))
        probed[name] = like._replace(stamp="", digest=name)
    return {name: probed[name] for name in named if name in probed}, skipped


def _shuffled(name: str) -> bytes:
    return hashlib.sha256(ascii(name).encode()).digest()


def _probe_all(
    named: Mapping[str, Source], memory: ProbeIndex, data: DataSettings
) -> Iterator[tuple[str, Probed | Skipped]]:
    """The remembered clips, then the others as the pool probes them."""
    unknown = []
    for name, source in named.items():
        try:
            known = memory.recall(name, _stamp(source))
        except OSError:
            known = None  # the probe gives the reason
        if known and (known.scan or not data.auto_crop) and (known.text is not None or not data.blanks_text):
            yield name, known
        else:
            unknown.append(name)
    pool = ThreadPoolExecutor(min(cores(), _MAX_THREADS))
    try:
        for start in range(0, len(unknown), _QUEUED):
            names = unknown[start : start + _QUEUED]
            results = pool.map(lambda name: _probe_one(name, named[name], data), names)
            for name, result in zip(names, results, strict=True):
                if isinstance(result, Probed):
                    memory.remember(name, result)
                yield name, result
    finally:
        pool.shutdown(cancel_futures=True)


def _probe_one(name: str, source: Source, data: DataSettings) -> Probed | Skipped:
    try:
        with reading(source.path):
            # Stamped first, so that a file which changes while it is read is read again next time.
            before, digest = _stamp(source), _digest(source)
        held = HeldFrames() if data.blanks_text else None
        info = probe(source, held)
        scan = cut_to_scan(source, info) if data.auto_crop else None
        return Probed(before, digest, info, scan, text_in(source, info, held) if held else None)
    except UnreadableError as error:
        return Skipped(name, error.reason)


def _stamp(source: Source) -> str:
    # A folder's clips are numbered anew when one is added, so the same name may come to mean another slice.
    return stamp(source.paths) + str(source.plane or "")


def _digest(source: Source) -> str:
    # The clips of one file differ by their index. Those of a folder differ by their files, or by their plane.
    content = hashlib.sha256(str(source.plane or "" if source.files else source.index).encode())
    for path in source.paths:
        is_shared = source.plane or (source.index is not None and not source.files)
        content.update(_shared_digest(path, stamp([path])) if is_shared else file_digest(path))
    return content.hexdigest()[:32]


@lru_cache(maxsize=4096)
def _shared_digest(path: Path, _stamp: str) -> bytes:
    """Remembered, since every slice of a large file asks for it."""
    return file_digest(path)
