"""Sentences about how the files were read, and what is doubtful in that."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from onetake.config.schema import DataSettings
from onetake.data.names import file_of
from onetake.data.wording import about_clips, listed, plural
from onetake.media import ClipInfo, Source
from onetake.media.clip import AROUND_SCAN, BURNED_IN, MaskLike

_TITLES = {title.lower(): title for title in ("DICOM", "NIfTI", "MetaImage", "NRRD", "TIFF", "HDF5")}
_VOLUME = (
    "The third axis is played as time, and no rate shows that it is. If it holds slices, use --exclude; "
    "if it is time, a column named fps gives the rate."
)
_MASK = "The pixels look like a mask's, but fit no other clip. If it is one, use --exclude."
_STILL = "Stills are trained on with the clips. Use --exclude if they do not belong."


def explanations(infos: Mapping[str, ClipInfo], sources: Mapping[str, Source]) -> list[str]:
    """Nothing for files that are each one clip, read as they are stored."""
    joined, divided, by_rule = Counter[str](), defaultdict(set), defaultdict(list)
    for name, info in infos.items():
        source = sources[name]
        title = _TITLES.get(source.format, source.format)
        if source.files:
            joined[title] += 1
        elif source.index is not None:
            divided[title].add(name)
        for rule in info.decoding_rules:
            by_rule[rule].append(name)
    return [
        *(f"A {kind} file for each frame gives {plural(count, 'clip')}." for kind, count in joined.items()),
        *(
            f"The slices, channels or positions in {plural(len(set(map(file_of, names))), f'{kind} file')} "
            f"give {plural(len(names), 'clip')}."
            for kind, names in divided.items()
        ),
        *(f"{rule[0].upper()}{rule[1:]}: {listed(names, 5)}." for rule, names in by_rule.items()),
    ]


def doubts(infos: Mapping[str, ClipInfo], sources: Mapping[str, Source], is_cropped: bool) -> list[str]:
    has_cines = any(info.frames > 1 for info in infos.values())
    found = defaultdict(list)
    for name, info in infos.items():
        own = {
            _VOLUME: info.volume and not info.fps,
            _MASK: info.mask_like == MaskLike.CLASSES,
            _STILL: has_cines and info.frames == 1,
        }
        for doubt in (sources[name].doubt, *info.doubts, *(doubt for doubt, holds in own.items() if holds)):
            if doubt and not (is_cropped and doubt in (BURNED_IN, AROUND_SCAN)):
                found[doubt].append(name)
    return [about_clips(names, doubt) for doubt, names in found.items()]


def text_found(infos: Sequence[ClipInfo], data: DataSettings) -> str:
    """What becomes of burned-in text, for `inspect` and the plan."""
    if data.keep_text is None:
        return "stays in the frames, as when this run began; a new run would blank it"
    if data.keep_text:
        return "stays in the frames (--keep-text), and a model can draw it again"
    count = sum(bool(info.blanked) for info in infos)
    return f"is blanked in {count:,} of {plural(len(infos), 'clip')}" if count else "is found in no clip"
