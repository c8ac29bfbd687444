"""Warn of a patient who is on both sides of the split. No value from a header leaves memory."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from onetake.data.labels.cells import group_key
from onetake.data.labels.joining import DICOM_PATIENT
from onetake.data.labels.matching import Labelling
from onetake.data.labels.paths import PathPattern
from onetake.data.names import PATIENT_IN_NAME, without_extension
from onetake.data.wording import listed
from onetake.errors import DataError
from onetake.media import Source
from onetake.media.readers import module_of_clip


def header_patients(named: Mapping[str, Source]) -> dict[str, str]:
    """By clip. They are read anew each time, since even a digest of a short number gives it away."""
    files = {
        name: source.path / source.files[0] if source.files else source.path for name, source in named.items()
    }
    files = {name: path for name, path in files.items() if module_of_clip(path.name) == "dicom"}
    if not files:
        return {}
    from onetake.media.readers.dicom_headers import patient_of

    found = {}
    for name, path in files.items():
        with suppress(DataError, OSError):  # the probe gives the reason
            found[name] = patient_of(path)
    return found


def leak_notes(names: Sequence[str], labelling: Labelling, in_headers: Mapping[str, str]) -> list[str]:
    """At most one, from the source that the simplest option settles."""
    numbers = [(found := PATIENT_IN_NAME.search(name)) and found[2] for name in names]
    sources: list[tuple[str, Sequence[str | None], str]] = [
        *(
            (f"the column '{name}'", cells, f"--group {shlex.quote(name)}")
            for name, cells in labelling.patient_columns.items()
        ),
        ("the paths", numbers, ""),
        ("the DICOM headers", [in_headers.get(name) for name in names], f"--group {DICOM_PATIENT}"),
    ]
    for where, patients, option in sources:
        sides: dict[str, dict[bool, int]] = defaultdict(dict)
        for clip, (patient, split) in enumerate(zip(patients, labelling.splits, strict=True)):
            if patient:
                sides[group_key(patient)].setdefault(split == "train", clip)
        divided = [sorted(clips.values()) for clips in sides.values() if len(clips) > 1]
        if not divided:
            continue
        if len(sides) == 1 and all(patients):
            if labelling.is_grouped:  # an anonymiser gave everybody one name, and the user knows better
                continue
            return [
                f"By {where}, all clips are of one patient, so the held-out ones flatter the scores. "
                "If they are of several, give --group with a column that tells them apart."
            ]
        cure = f"Give {option or _path_option(names, numbers)}."
        if any(labelling.is_given[one] and labelling.is_given[other] for one, other in divided):
            cure = "The split was given, so mend it in its table or folders."
        pairs = listed([f"{names[one]} with {names[other]}" for one, other in divided], 3)
        count = "1 patient is" if len(divided) == 1 else f"{len(divided):,} patients are"
        return [f"By {where}, {count} on both sides of the split, which flatters the scores: {pairs}. {cure}"]
    return []


def _path_option(names: Sequence[str], numbers: Sequence[str | None]) -> str:
    """A pattern that is tried on every name before it is recommended."""
    example = without_extension(next(name for name, number in zip(names, numbers, strict=True) if number))
    parts = example.split("/")
    for depth, part in enumerate(parts):
        if found := PATIENT_IN_NAME.search(part):
            before, after = part[: found.start()], part[found.end() :]
            field = "{patient:d}*" if after[:1].isalnum() else "{patient}" + (after and f"{after[0]}*")
            text = "*" * bool(before) + found[1] + field + "/*" * (depth < len(parts) - 1)
            cells = map(PathPattern(text).cells, names)
            if all(own == [number] for own, number in zip(cells, numbers, strict=True) if number):
                return f"--from-path {shlex.quote(text)} --group patient"
    return "--group with a column for the patient, from a table or from the paths with --from-path"
