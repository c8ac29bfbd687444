"""Show what training would see in a folder, before any time is spent on it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from onetake.config.layers import data_settings
from onetake.config.options import DataOptions
from onetake.config.schema import DataSettings
from onetake.data.batches import spread_evenly
from onetake.data.catalog import Catalog, build_catalog
from onetake.data.catalog.contact_sheet import write_contact_sheet
from onetake.data.catalog.describing import text_found
from onetake.data.masks.checks import MaskFacts, MaskReview, read_pair, review_masks, shown
from onetake.data.names import is_patient_column
from onetake.data.windows import WindowedClip, common_rate, plan_windows, resampling_notes
from onetake.data.wording import skipped_lines
from onetake.errors import ConfigError, DataError
from onetake.media import tile, write_picture
from onetake.media.masks import IGNORED
from onetake.media.overlay import overlay
from onetake.system.progress import bar
from onetake.system.terminal import columns, printable

_LISTED = 6  # the commonest values shown of a size, a rate or a category
_LETTERS = 40  # of each
_SHEET_CLIPS = 64
_SHEET_SIDE = 160


@dataclass(frozen=True)
class Inspection:
    catalog: Catalog
    clips: list[WindowedClip]
    data: DataSettings

    def to_json(self) -> dict[str, Any]:
        clips = [
            {
                "path": entry.name,
                "frames": entry.info.frames,
                "height": entry.info.height,
                "width": entry.info.width,
                "channels": entry.info.channels,
                "fps": entry.info.fps,
                "labels": dict(entry.labels),
                "split": entry.split,
                "group": entry.group,
                "mask": entry.mask,
                "caption": entry.caption,
                "blanked": [list(box) for box in entry.info.blanked],
            }
            for entry in self.catalog.entries
        ]
        skipped = [{"path": file.path, "reason": file.reason} for file in self.catalog.skipped]
        return {
            "clips": clips,
            "skipped": skipped,
            "notes": [*self.catalog.explanations, *self.catalog.notes],
        }

    def summary(self) -> str:
        entries = self.catalog.entries
        infos = [entry.info for entry in entries]
        rows = {
            "Clips": f"{len(entries):,} usable, {len(self.catalog.skipped):,} skipped",
            "Colour": _commonest("grey" if info.channels == 1 else "colour" for info in infos),
            "Size (HxW)": _commonest(f"{info.height}x{info.width}" for info in infos),
            "Rate": _commonest(f"{info.fps:.4g} fps" if info.fps else "none" for info in infos),
            "Frames": _span([info.frames for info in infos]),
        }
        if seconds := [round(info.duration, 2) for info in infos if info.duration]:
            rows["Seconds"] = _span(seconds)
        rows[f"Buckets at --size {self.data.size}"] = _commonest(
            "{}x{}".format(*clip.size) for clip in self.clips
        )
        rows["Burned-in text"] = text_found(infos, self.data).removeprefix("is ")
        rows["Splits"] = _commonest(entry.split for entry in entries)
        if (groups := len({entry.group for entry in entries})) < len(entries):
            rows["Groups"] = f"{groups:,}"
        for column in dict.fromkeys(column for entry in entries for column in entry.labels):
            values = [entry.labels.get(column) for entry in entries]
            is_id = column == self.data.group or is_patient_column(column)
            rows[f"Label {column}"] = (
                f"{len(set(values) - {None}):,} names" if is_id else _describe_label(values)
            )
        table = columns([(printable(title), text) for title, text in rows.items()])
        lines = [table, "", *self.catalog.explanations]
        lines += [f"Note: {note}" for note in self.catalog.notes]
        lines += skipped_lines(self.catalog.skipped)
        return printable("\n".join(lines))


def inspect(
    data: Path | str,
    options: DataOptions | None = None,
    *,
    size: int = 64,
    contact_sheet: Path | str | None = None,
    out: Path | str | None = None,
) -> Inspection:
    """Catalogue `data`. `contact_sheet` names a new picture that shows a frame of up to 64 clips.

    `out` is a folder for that picture, `clips.png`, and for `masks.png`, which shows clips under their masks.
    """
    sheet = Path(contact_sheet) if contact_sheet else Path(out, "clips.png") if out else None
    mask_sheet = Path(out, "masks.png") if out else None
    for path in filter(None, (sheet, mask_sheet)):
        if path.exists() or path.is_symlink():
            raise ConfigError(f"{path} exists already. Give the contact sheet another name, or remove it.")
    settings = data_settings(data, options or DataOptions(), size)
    with bar("Reading") as advance:
        catalog = build_catalog(**settings.model_dump(), on_progress=advance)
    clips = plan_windows(catalog.entries, settings, space_factor=8)
    catalog = _as_trained(catalog, settings)
    catalog = _with_checked_masks(catalog, clips, settings, mask_sheet)
    if sheet is not None:
        write_contact_sheet(sheet, catalog.entries)
    return Inspection(catalog, clips, settings)


def _as_trained(catalog: Catalog, data: DataSettings) -> Catalog:
    """With the crop that training would apply, and with what its choice of a rate would do."""
    entries = catalog.entries
    if data.crop:
        entries = [replace(entry, info=entry.info.cropped(data.crop)) for entry in entries]
    rate = common_rate([entry.info for entry in entries], data.frames)
    return replace(
        catalog, entries=entries, notes=catalog.notes + resampling_notes(entries, rate, data.frames)
    )


def _with_checked_masks(
    catalog: Catalog, clips: Sequence[WindowedClip], data: DataSettings, sheet: Path | None
) -> Catalog:
    """Read every pair as training would."""
    if not (paired := [clip for clip in clips if clip.entry.mask_file]):
        return catalog
    pairs: dict[str, MaskFacts | str] = {}
    with bar("Reading masks") as advance:
        for done, clip in enumerate(paired, start=1):
            try:
                pairs[clip.entry.name] = read_pair(clip, data)[0]
            except DataError as error:
                pairs[clip.entry.name] = str(error)
            advance(done, len(paired))
    review = review_masks(paired, pairs)
    count = f"{len(review.usable):,} of {len(clips):,} clips have a mask that can be used."
    classes = f" The classes are {', '.join(shown(review.values))}." * bool(review.values)
    if sheet and review.usable:
        _write_mask_sheet(sheet, review, data)
    return replace(
        catalog,
        explanations=[*catalog.explanations, count + classes, *review.explanations],
        notes=[
            *catalog.notes,
            *(f"Training would stop. {fault}" for fault in review.faults),
            *review.notes,
        ],
    )


def _write_mask_sheet(path: Path, review: MaskReview, data: DataSettings) -> None:
    """An outlined frame of clips spread over the catalog, cropped as in training, each class in a colour."""
    pictures = []
    for clip in spread_evenly(review.usable, _SHEET_CLIPS):
        height, width = (round(side * _SHEET_SIDE / max(clip.size)) for side in clip.size)
        enlarged = replace(clip, size=(height, width))
        facts, places = read_pair(enlarged, data)
        at = len(places) // 2
        with suppress(DataError):  # a speck of another class may show only at this size
            classes = facts.classes(review.values, "")[places[at]]
            frame = enlarged.read([facts.frames[at]], data, resampled=False)
            pictures.append(overlay(frame, np.where(classes == IGNORED, 0, classes)[None]))
    write_picture(path, tile(pictures, math.ceil(math.sqrt(len(pictures))))[0])


def _commonest(values: Iterable[str]) -> str:
    counts = Counter(values)
    text = ", ".join(
        f"{value[:_LETTERS]}{'...' * (len(value) > _LETTERS)} ({count:,})"
        for value, count in counts.most_common(_LISTED)
    )
    return text if len(counts) <= _LISTED else f"{text} and {len(counts) - _LISTED:,} more"


def _span(numbers: Sequence[float]) -> str:
    low, high = min(numbers), max(numbers)
    return f"{low:g}" if low == high else f"{low:g} to {high:g}, median {median(numbers):g}"


def _describe_label(values: list[float | str | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return "unknown for every clip"
    numbers = [value for value in known if not isinstance(value, str)]
    text = _span(numbers) if len(numbers) == len(known) else _commonest(map(str, known))
    return text if len(known) == len(values) else f"{text}; unknown for {len(values) - len(known):,}"
