"""What `sample` starts from: nothing, one clip, or each clip of a folder with its labels and masks."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from onetake.conditioning.labels import LabelSchema
from onetake.config.sample_options import SampleOptions
from onetake.data.catalog import Entry, build_catalog
from onetake.data.catalog.gathering import PAIRED
from onetake.data.labels import Label
from onetake.data.labels.tables import unused_name
from onetake.data.names import is_patient_column
from onetake.errors import ConfigError, DataError
from onetake.media import discover
from onetake.pipeline import VideoPipeline
from onetake.pipeline.edits import DEFAULT_STRENGTH
from onetake.workflows.sampling.given import Given, Recording, read_given, read_region
from onetake.workflows.sampling.journal import Row

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    read: Callable[[], Given]  # later, so that one clip of a folder is in memory at a time
    labels: dict[str, Label] = field(default_factory=dict)  # they steer its edits, unless others are asked
    columns: Row = field(default_factory=dict)  # for the table alone
    key: object = None  # of a folder's clip: it changes with all that its edits depend on


def find_starts(options: SampleOptions, pipe: VideoPipeline, size: tuple[int, int] | None) -> list[Start]:
    path = options.from_
    if not (path and _is_folder_of_clips(path, options)):
        if options.labels or options.masks:
            raise ConfigError(
                "--labels and --masks are those of a --from folder. For one file of masks, give --mask."
            )
        given = read_given(options, pipe, Recording.find(path, options, pipe.spec) if path else None, size)
        return [Start(lambda: given)]
    if options.strength is None and not (options.keep or options.region):
        options = replace(options, strength=DEFAULT_STRENGTH)
    history = pipe.history()
    catalog = build_catalog(
        path, labels=options.labels, masks=options.masks, unknown=history.unknown, keep_text=True
    )
    skipped = [f"Skipped {each.path}: {each.reason}." for each in catalog.skipped if each.reason != PAIRED]
    for note in [*catalog.notes, *skipped]:
        logger.warning("%s", note)
    if options.region:  # now, and not after an hour
        for entry in {(each.info.height, each.info.width): each for each in catalog.entries}.values():
            read_region(options.region, Recording(entry.source, entry.info, entry.info))

    def read(entry: Entry) -> Given:
        recording = Recording.as_trained(entry.source, entry.info, options, pipe.spec)
        given = read_given(options, pipe, recording, size)
        if not (given.region and entry.mask_file):
            return given
        try:
            return replace(given, own_masks=recording.outlined(entry.mask_file))
        except DataError as error:
            logger.warning("The mask %s is left out: %s.", entry.mask, error)
            return given

    starts, subjects, schema = [], dict[object, int](), pipe.spec.labels
    private = {name.casefold() for name in (*schema.private_names, history.group or "")}
    for entry in catalog.entries:
        names = [name for name in entry.labels if is_patient_column(name) or name.casefold() in private]
        patient = tuple(filter(None, map(entry.labels.get, names))) or entry.group
        own: Row = {"source": entry.name, "patient": subjects.setdefault(patient, len(subjects) + 1)}
        own |= {"split": entry.split} | {f"source_{k}": v for k, v in entry.labels.items() if k not in names}
        columns = {unused_name(name, schema.names): cell for name, cell in own.items()}
        # A prompt or a mask could contradict them.
        labels = {} if options.prompt or options.mask else _known_labels(entry, schema)
        key = (entry.digest, entry.mask_file and entry.mask_file.digest, labels, columns)
        starts.append(Start(partial(read, entry), labels, columns, key))
    return starts


def _known_labels(entry: Entry, schema: LabelSchema) -> dict[str, Label]:
    labels = {}
    for name, label in entry.labels.items():
        if column := schema.find(name):
            is_word = column.categories and isinstance(label, float)  # this table holds only its numbers
            try:
                labels[column.name] = column.parse(f"{label:g}" if is_word else label)
            except ConfigError as error:
                logger.warning("%s That label is left unknown.", error)
    return labels


def _is_folder_of_clips(path: Path, options: SampleOptions) -> bool:
    """A folder may also be one clip: its frames, or a DICOM series."""
    paths = {source.path for source in discover(path)[0]} if path.is_dir() else set()
    return len(paths) > 1 or bool(paths - {path} and (options.region or options.strength is not None))
