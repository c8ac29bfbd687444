"""Read each pair of a clip and its mask, and check the masks together. `inspect` and training share this."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np
from pydantic import BaseModel

from onetake.config.schema import DataSettings
from onetake.data.batches import spread_evenly
from onetake.data.catalog.building import Entry
from onetake.data.windows import WindowedClip
from onetake.data.wording import about_clips, counted, listed
from onetake.errors import DataError
from onetake.media import read_frames
from onetake.media.finding.sequences import natural_key
from onetake.media.masks import CODEC_BLUR, IGNORED, fit_masks, read_outlined, to_classes
from onetake.media.masks.alignment import better_turn
from onetake.media.masks.classes import GREY, IGNORE_VALUES, SMALL, WHITE, colours_of, distances, numbers_of
from onetake.media.masks.placing import ELSEWHERE

MOST_CLASSES = 32
MOST_FRAMES = 32  # of one clip
_MOST_CODES = 256
_JUDGED_SIDE = 96
_RAREST = 0.02  # of the largest class's area; a rarer shade in a blurred mask is a remnant of an edge
_APART = 40  # levels
_TURNED_SHARE = 0.25  # edges give away only about half of the masks that lie wrongly
_OWNS_BORDER = 0.8  # the share of a mask's border that shows which value is its background
_TOO_MANY = "Give each class one value, and not one to each object."


class MaskFacts(BaseModel):
    """What the checks need to know of one mask."""

    frames: list[int]  # those of the clip that are used
    codes: list[int]  # all that it holds: see `media.masks.classes`
    areas: list[int]  # of each code, in pixels
    borders: list[int]  # of each code, the pixels along the frame's edges
    is_blurred: bool
    rules: list[str]
    turn: str  # the flip or turn after which it would fit its picture far better
    is_assumed: bool

    def classes(self, values: Sequence[int], name: str) -> np.ndarray:
        """Each code's place in `values`, or IGNORED."""
        return to_classes(np.array(self.codes), values, name, self.is_blurred, IGNORED)


def read_pair(clip: WindowedClip, data: DataSettings) -> tuple[MaskFacts, np.ndarray]:
    """The outlined frames at the training size, uint8 (N, H, W), as places in the facts' codes."""
    entry = clip.entry
    assert entry.mask_file is not None
    try:
        found = read_outlined(
            entry.mask_file, entry.source, entry.info, lambda at: spread_evenly(at, MOST_FRAMES)
        )
    except DataError as error:
        reason = getattr(error, "reason", error)
        raise DataError(f"The mask {entry.mask} cannot be used for {entry.name}: {reason}.") from error
    frames, whole = list(found.frames), list(found.frames.values())
    fitted = np.array([fit_masks(each, clip.size, entry.info, data.crop) for each in whole], np.int64)
    codes, places, areas = np.unique(fitted, return_inverse=True, return_counts=True)
    if len(codes) > _MOST_CODES:
        raise DataError(f"The mask {entry.mask} holds over {MOST_CLASSES} values. {_TOO_MANY}")
    edges = np.array([np.r_[each[0], each[-1], each[:, 0], each[:, -1]] for each in whole])
    facts = MaskFacts(
        frames=frames,
        codes=codes.tolist(),
        areas=areas.tolist(),
        borders=[int(np.count_nonzero(edges == code)) for code in codes],
        is_blurred=found.is_blurred,
        rules=sorted(found.rules),
        turn=_turn(entry, frames[len(frames) // 2], whole[len(frames) // 2]) if frames else "",
        is_assumed=found.is_assumed,
    )
    return facts, places.astype(np.uint8).reshape(-1, *clip.size)


def _turn(entry: Entry, frame: int, mask: np.ndarray) -> str:
    whole, _ = replace(entry.info, blanked=()).uncropped()
    size = whole.scaled_to(_JUDGED_SIDE)
    picture = read_frames(entry.source, whole, [frame], fps=None, size=size, channels=1)
    return better_turn(picture[0, ..., 0], fit_masks(mask, size, whole))


@dataclass
class MaskReview:
    values: list[int] = field(default_factory=list)  # what is stored for each class, the background first
    usable: list[WindowedClip] = field(default_factory=list)
    explanations: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # each stops a new run


def review_masks(
    clips: Sequence[WindowedClip], pairs: Mapping[str, MaskFacts | str], values: Sequence[int] = ()
) -> MaskReview:
    """`pairs` has each clip's facts, or why it has none. `values` are those of a model that exists."""
    found = MaskReview(
        list(values), faults=list(dict.fromkeys(p for p in pairs.values() if isinstance(p, str)))
    )
    read = {clip.entry.name: pair for clip in clips if isinstance(pair := pairs[clip.entry.name], MaskFacts)}
    names = {clip.entry.name: str(clip.entry.mask) for clip in clips}
    facts = {name: each for name, each in read.items() if each.frames}
    if blank := [names[name] for name in read if name not in facts]:
        found.notes.append(counted("mask", "with nothing drawn, and so not used", blank))
    training = {clip.entry.name for clip in clips if clip.entry.split == "train"}
    try:
        found.values = found.values or _find_values({n: f for n, f in facts.items() if n in training}, names)
    except DataError as error:
        found.faults += [str(error)] * (not found.faults)
        return found

    classes = {}
    for name, each in facts.items():
        try:
            classes[name] = each.classes(found.values, names[name])
        except DataError as error:
            found.faults.append(str(error))
    borders = {name: _border_shares(facts[name], own) for name, own in classes.items()}
    is_framed = bool(borders) and median(shares[0] for shares in borders.values()) >= 0.5
    filled = [name for name in borders if borders[name][1:].max() > _OWNS_BORDER and 0 in classes[name]]
    inverted = filled if is_framed else []
    if filled and not is_framed:
        doubt = (
            f"A class lies all round the border, and {shown(found.values)[0]} is taken for the background."
        )
        found.notes.append(
            about_clips([names[name] for name in filled], f"{doubt} If it is not, store that as 0.")
        )
    if inverted:
        state = "inverted against the rest, with a class all round the border, and so not used"
        found.notes.append(counted("mask", state, [names[name] for name in inverted]))
    used = {name: facts[name] for name in sorted(classes.keys() - inverted, key=natural_key)}
    found.usable = [clip for clip in clips if clip.entry.name in used]
    _note_turns(found, used, names)

    by_rule: dict[str, dict[str, None]] = defaultdict(dict)
    for name, each in used.items():
        for rule in each.rules:
            by_rule[rule][names[name]] = None
    for rule, masks in by_rule.items():
        lines = found.notes if rule == ELSEWHERE else found.explanations
        lines.append(f"Masks, {rule}: {listed(list(masks), 5)}.")
    if ignoring := [names[name] for name in used if IGNORED in classes[name]]:
        state = "with a value such as 255 beside small class numbers, whose pixels are not learned from"
        found.explanations.append(counted("mask", state, ignoring))
    if found.values[0] != min(found.values):
        found.explanations.append(
            f"The background is {shown(found.values)[0]}, which lies round the masks' borders."
        )
    return found


def shown(values: Sequence[int]) -> list[str]:
    return [f"#{value:06x}" if max(values) > 255 else str(value) for value in values]


def _find_values(masks: Mapping[str, MaskFacts], names: Mapping[str, str]) -> list[int]:
    if not masks:
        raise DataError(
            "No training clip has a mask with anything drawn in it. Store small class numbers as mkv, PNG or "
            "NIfTI, which a lossy video loses. Or start a run without masks: --set masks.time_share=0."
        )
    codes = _distinct_codes(list(masks.values()))
    numbers, colours = numbers_of(codes), colours_of(codes)
    # Numbers name the classes, unless a colour has several, as where each file has a palette of its own.
    if len(set(colours[numbers >= 0].tolist())) < np.count_nonzero(numbers >= 0):
        numbers = colours if (colours % GREY).any() else colours // GREY
    values = sorted(set(numbers.tolist()) - {-1})
    small = [value for value in values if value not in IGNORE_VALUES]
    borders = _borders(masks.values(), values)
    around = int(borders.argmax()) if borders.max() > borders.sum() / 2 else 0
    has_ignored = len(small) < len(values) and any(small) and max(small) < SMALL
    if has_ignored and (0 in small or values[around] in small):
        _check_one_code({names[name]: each for name, each in masks.items()}, small)
        values = small
    elif values[around] in (255, WHITE) or values[0]:
        values.insert(0, values.pop(around))
    if len(values) > MOST_CLASSES:
        most = names[max(masks, key=lambda name: len(masks[name].codes))]
        raise DataError(f"The masks, such as {most}, hold over {MOST_CLASSES} values. {_TOO_MANY}")
    if len(values) < 2:
        raise DataError(
            "The training clips' masks show no class besides the background. Check that they are the right "
            "files, and store them as mkv, PNG or NIfTI. Or train without them: --set masks.time_share=0."
        )
    return values


def _distinct_codes(masks: Collection[MaskFacts]) -> np.ndarray:
    """Blurred shades that lie near a sharp one, or near a commoner one, are that one."""
    codes = sorted({code for each in masks if not each.is_blurred for code in each.codes})
    blurred = Counter[int]()
    for each in masks:
        blurred.update(dict(zip(each.codes, each.areas, strict=True)) if each.is_blurred else {})
    largest = max(sorted(blurred.values())[-2:-1], default=0)  # of those that are not the background
    for code, area in blurred.most_common():
        if area >= _RAREST * largest and _gaps([code], codes).min(initial=255) > CODEC_BLUR:
            codes.append(code)
    gaps = _gaps(shades := [code for code in codes if code in blurred], shades)
    if np.count_nonzero((gaps < _APART).sum(1) > 1) > 2:
        raise DataError(
            "The masks' shades run into each other, as a picture's do. Check that they are the right files, "
            "and store them without lossy compression or smoothing."
        )
    return np.array(codes)


def _gaps(codes: Sequence[int], others: Sequence[int]) -> np.ndarray:
    return distances(colours_of(np.array(codes, np.int64)), colours_of(np.array(others, np.int64)))


def _borders(masks: Collection[MaskFacts], values: Sequence[int]) -> np.ndarray:
    """For each value, the pixels that it has along the masks' edges."""
    total = np.zeros(IGNORED + 1)
    for each in masks if 1 < len(values) <= MOST_CLASSES + 1 else ():
        np.add.at(total, each.classes(values, ""), each.borders)
    return total[: max(1, len(values))]


def _check_one_code(masks: Mapping[str, MaskFacts], small: Sequence[int]) -> None:
    """255 marks what to ignore only where it lies beside classes. In other masks it is a class."""
    held = {name: set(numbers_of(np.array(each.codes)).tolist()) - {0} for name, each in masks.items()}
    if not any(own - set(small) and own & set(small) for own in held.values()):
        apart = [name for name, own in held.items() if own - set(small)]
        raise DataError(
            f"{counted('mask', 'drawn in 255 alone', apart)} The others hold "
            f"{listed([str(value) for value in small])}. Store each class as one number in all masks."
        )


def _border_shares(facts: MaskFacts, classes: np.ndarray) -> np.ndarray:
    """Each class's share of the pixels along the mask's edges that are not ignored."""
    counts = np.bincount(classes, facts.borders, IGNORED + 1)[:IGNORED]
    return counts / max(1, counts.sum())


def _note_turns(found: MaskReview, used: Mapping[str, MaskFacts], names: Mapping[str, str]) -> None:
    """Edges are weak evidence, so they only stop a run where no header proves how the masks lie."""
    if not (turned := {name: each.turn for name, each in used.items() if each.turn}):
        return
    assumed = [name for name, each in used.items() if each.is_assumed]
    turn = Counter(turned.values()).most_common(1)[0][0]
    doubt = f"These masks would fit the edges in their pictures far better another way round, such as {turn}."
    if len(turned.keys() & assumed) > _TURNED_SHARE * len(assumed):
        cure = "No header says how they lie. Save them in their clips' format, with the clips' geometry."
        found.faults.append(about_clips([names[name] for name in turned], f"{doubt} {cure}"))
    else:
        found.notes.append(about_clips([names[name] for name in turned], f"{doubt} Check them."))
