"""Tell masks, stills and volumes from the cines that they lie beside. Pixels alone never rule a file out."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np

from onetake.data.names import file_of, folder_of, is_called_mask, stem_of, without_extension, words_of
from onetake.errors import DataError
from onetake.media import ClipInfo, Source, probe, read_frames
from onetake.media.clip import MaskLike, Volume
from onetake.media.finding.sequences import counts_time

MASK = "masks are not trained on (--include overrules this)"
STILL = "stills beside cines are not trained on (--include overrules this)"
VOLUME = "volumes beside cines are not trained on (--include overrules this)"

_PREVIEW_WORDS = {"thumb", "thumbnail", "thumbnails", "preview", "poster", "cover", "screenshot", "snapshot"}
# Scanners and microscopes write stills beside their loops. Videos and photos are put together on purpose.
_INSTRUMENTS = ("dicom", "nifti", "metaimage", "nrrd", "tiff")
_COMPARED = 24  # pictures
# Neighbouring frames differ by less than these shares of the usual difference, or of a picture's contrast.
_NEARER, _ALIKE = 0.75, 0.05


def not_clips(
    infos: Mapping[str, ClipInfo], sources: Mapping[str, Source], listed: Collection[str]
) -> dict[str, str]:
    """The reason to leave each of them out, by name. `listed` are the files that a label table names."""
    reasons = dict.fromkeys(_masks(infos, sources, listed), MASK)
    rest = {name: info for name, info in infos.items() if name not in reasons}
    formats = {name: sources[name].format for name in rest}
    for reason, names in {VOLUME: _volumes(rest, formats), STILL: _stills(rest, formats)}.items():
        reasons |= {name: reason for name in names if name not in listed and file_of(name) not in listed}
    return reasons


def are_unrelated(source: Source) -> bool:
    """Whether numbered pictures are stills: a clip's frames are alike, or most like their neighbours."""
    if counts_time(source.files[0]):
        return False
    small, sizes = [], set()
    for path in source.paths[:_COMPARED]:
        with suppress(DataError):  # the probe gives the reason
            info = probe(still := Source(path))
            sizes.add((info.height, info.width))
            small.append(read_frames(still, info, [0], fps=None, size=(16, 16), channels=1).ravel())
    if len(sizes) != 1 or len(small) < 2:
        return len(sizes) > 1
    pictures = np.array(small, float)
    gaps = np.abs(pictures[:, None] - pictures).mean(2)
    near, usual = np.median(gaps.diagonal(1)), np.median(gaps[np.triu_indices(len(gaps), 1)])
    return bool(near > _NEARER * usual and near > _ALIKE * pictures.std(1).mean())


def _stems_it_extends(name: str) -> set[tuple[str, ...]]:
    """heart_ED_gt may be named for heart_ED, heart_gt, ED_gt or heart."""
    words = tuple(words_of(stem_of(name)))
    shortened = {(*words[:at], *words[at + 1 :]) for at in range(len(words))}
    return {words, *shortened, *(words[:end] for end in range(1, len(words)))} - {()}


def _masks(
    infos: Mapping[str, ClipInfo], sources: Mapping[str, Source], listed: Collection[str]
) -> Iterator[str]:
    pictures = {name: info for name, info in infos.items() if not info.mask_like}
    sizes = {(info.height, info.width) for info in pictures.values()}
    stems = {(tuple(words_of(stem_of(name))), info.height, info.width) for name, info in pictures.items()}
    # One slice of a mask may be empty, and the others show what it is.
    likeness: dict[str, MaskLike] = defaultdict(lambda: MaskLike.NO)
    for name, info in infos.items():
        likeness[file_of(name)] = max(likeness[file_of(name)], info.mask_like)
    for name, info in infos.items():
        if not (pictures and info.mask_like):
            continue
        is_called_so = any(map(is_called_mask, (name, *sources[name].files[:1])))
        if not is_called_so and (name in listed or file_of(name) in listed):
            continue
        has_twin = any((stem, info.height, info.width) in stems for stem in _stems_it_extends(name))
        # Weak evidence from the pixels needs both a mask's name and a clip of the same size.
        if {
            MaskLike.FEW_LEVELS: is_called_so and (info.height, info.width) in sizes,
            MaskLike.REGIONS: is_called_so or has_twin,
            MaskLike.CLASSES: is_called_so or (info.height, info.width) in sizes,
        }[likeness[file_of(name)]]:
            yield name


def _volumes(infos: Mapping[str, ClipInfo], formats: Mapping[str, str]) -> Iterator[str]:
    cines = {name: info for name, info in infos.items() if info.frames > 1 and not info.volume}
    places = {_place(name, formats[name]) for name in cines}
    slices = defaultdict(list)
    for name, info in cines.items():
        slices[formats[name], file_of(name)].append(info)
    grids = {(kind, len(each), each[0].height, each[0].width) for (kind, _), each in slices.items()}
    for name, info in infos.items():
        is_beside = info.volume == Volume.LIKELY and _place(name, formats[name]) in places
        # A time point that was saved on its own has the slices of the cine that it came from.
        if is_beside or (info.volume and (formats[name], info.frames, info.height, info.width) in grids):
            yield name


def _stills(infos: Mapping[str, ClipInfo], formats: Mapping[str, str]) -> Iterator[str]:
    cines = [name for name, info in infos.items() if info.frames > 1]
    places = {_place(name, formats[name]) for name in cines if formats[name] in _INSTRUMENTS}
    stems = {tuple(words_of(stem_of(name))) for name in cines}
    beside = {(folder_of(name), tuple(words_of(stem_of(name)))) for name in cines}
    for name, info in infos.items():
        if info.frames == 1 and cines:
            own = tuple(words_of(stem_of(name)))
            is_named_for_one = any((folder_of(name), stem) in beside for stem in _stems_it_extends(name))
            is_preview = not _PREVIEW_WORDS.isdisjoint(words_of(without_extension(name)))
            is_copy = own in stems and not "".join(own).isdigit()
            if _place(name, formats[name]) in places or is_named_for_one or is_preview or is_copy:
                yield name


def _place(name: str, kind: str) -> tuple[str, str]:
    """Files of one place lie beside each other. DICOM ignores folders, since each series has its own."""
    return kind, "" if kind == "dicom" else folder_of(name)
